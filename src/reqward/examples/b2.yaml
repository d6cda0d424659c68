version: 1
description: Steer a system with a cubic term into a goal.
horizon: 150
reward: env
constants: {dt: 0.2}
plant:
  state: {x0: [-2, 2], x1: [-2, 2]}
  action: [u]
  period: dt
  next:
    x0: clip(x0 + dt * (x1 - x0**3), -2, 2)
    x1: clip(x1 + dt * clip(u, -1, 1), -2, 2)
  reward: -2
specs:
  - achieve -0.3 <= x0 <= 0.1 and -0.35 <= x1 <= 0.5
prove:
  start: {x0: [0.7, 0.9], x1: [0.7, 0.9]}
train:
  steps: 48000
  net: [20, 20]
  options: {n_steps: 128, batch_size: 128, learning_rate: 0.003}
