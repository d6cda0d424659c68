version: 1
description: Balance a pole while bringing its cart to the centre, with a continuous force.
env: reqward/CartPole-v0
horizon: 250
constants: {limit: 2.4, gravity: 9.8, mass: 1.1, pole_mass: 0.1, length: 0.5, dt: 0.02}
variables:
  x: {fn: "obs[0]", min: -2.4, max: 2.4}
  theta: {fn: "obs[2]", min: -0.42, max: 0.42}
specs:
  - ensure abs(x) <= limit
  - ensure abs(theta) <= 0.21
  - conquer abs(x) <= 0.1
  - encourage abs(theta) <= 0.05
fallback: [0]
plant:
  state: [x, v, theta, omega]
  action: [u]
  env_state: state
  period: dt
  let:
    push: (10 * clip(u, -1, 1) + pole_mass * length * omega**2 * sin(theta)) / mass
    spin: (gravity * sin(theta) - cos(theta) * push) / (length * (4 / 3 - pole_mass * cos(theta)**2 / mass))
  next:
    x: x + dt * v
    v: v + dt * (push - pole_mass * length * spin * cos(theta) / mass)
    theta: theta + dt * omega
    omega: omega + dt * spin
prove:
  start: {x: [-0.5, 0.5], v: [-0.05, 0.05], theta: [-0.05, 0.05], omega: [-0.05, 0.05]}
