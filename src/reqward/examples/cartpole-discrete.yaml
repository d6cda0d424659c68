version: 1
description: Keep the pole of CartPole-v1 up for 500 steps, with its two discrete pushes.
env: CartPole-v1
horizon: 500
constants: {gravity: 9.8, mass: 1.1, pole_mass: 0.1, length: 0.5, dt: 0.02}
variables:
  x: {fn: "obs[0]", min: -2.4, max: 2.4}
  theta: {fn: "obs[2]", min: -0.21, max: 0.21}
specs:
  - ensure abs(x) <= 2.4
  - ensure abs(theta) <= radians(12)
  - conquer abs(x) <= 0.5
  - encourage abs(theta) <= 0.03
plant:
  state: [x, v, theta, omega]
  choices: {force: [-10, 10]}
  env_state: state
  period: dt
  let:
    push: (force + pole_mass * length * omega**2 * sin(theta)) / mass
    spin: (gravity * sin(theta) - cos(theta) * push) / (length * (4 / 3 - pole_mass * cos(theta)**2 / mass))
  next:
    x: x + dt * v
    v: v + dt * (push - pole_mass * length * spin * cos(theta) / mass)
    theta: theta + dt * omega
    omega: omega + dt * spin
prove:
  start: {x: [-0.05, 0.05], v: [-0.05, 0.05], theta: [-0.05, 0.05], omega: [-0.05, 0.05]}
  forever: false
