version: 1
description: Steer a nonlinear oscillator, which the action barely moves, into a small goal.
horizon: 150
reward: env
constants: {dt: 0.2}
plant:
  state: {x0: [-2, 2], x1: [-2, 2]}
  action: [u]
  period: dt
  next:
    x0: clip(x0 + dt * x1, -2, 2)
    x1: clip(x1 + dt * (clip(u, -1, 1) * x1**2 - x0), -2, 2)
  reward: -2
specs:
  - achieve 0 <= x0 <= 0.2 and 0.05 <= x1 <= 0.3
prove:
  start: {x0: [0.8, 0.9], x1: [0.5, 0.6]}
train:
  steps: 38000
  net: [20, 20]
  options: {n_steps: 64, batch_size: 128, learning_rate: 0.005, gae_lambda: 0.8, use_sde: true,
    sde_sample_freq: 16}
  # A step costs 2, and brings the goal's score, from 0 to 1, closer by only a few hundredths.
  reintrainer: {scale: 100, traceback: 0}
