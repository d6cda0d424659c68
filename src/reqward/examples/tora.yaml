version: 1
description: Keep a cart on a spring, and the arm that turns on it, within limits for 500 steps.
horizon: 500
reward: env
constants: {dt: 0.02}
plant:
  state: {x0: [-1.5, 1.5], x1: [-2, 2], x2: [-1.5, 1.5], x3: [-2, 2]}
  action: [u]
  period: dt
  next:
    x0: x0 + dt * x1
    x1: x1 + dt * (0.1 * sin(x2) - x0)
    x2: x2 + dt * x3
    x3: x3 + dt * clip(u, -2, 2)
  reward: 1
specs:
  - ensure abs(x0) <= 1.5
  - ensure abs(x2) <= 1.5
prove:
  start: {x0: [-0.77, -0.75], x1: [-0.45, -0.43], x2: [0.51, 0.54], x3: [-0.3, -0.28]}
  forever: false
train:
  algorithm: sac
  steps: 9600
  net: [100, 100, 100]
  critic: [64, 64]
  envs: 4
  options: {n_steps: 10, batch_size: 64, tau: 0.02, learning_starts: 500}
  # A step pays 1, and changes the distance to a limit by only about a hundredth.
  reintrainer: {scale: 100}
