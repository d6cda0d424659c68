version: 1
description: Swing a pendulum up, and use at most half of the torque once it is nearly upright.
env: Pendulum-v1
reward: env
variables:
  angle: {fn: "atan2(obs[1], obs[0])", min: -pi, max: pi}
specs:
  - encourage abs(angle) <= 0.2
properties: [pendulum-phi3.drlp]
train:
  algorithm: td3
  steps: 14000
  net: [300, 400]
  critic: [64, 64]
  activation: relu
  envs: 8
  options: {gamma: 0.98, n_steps: 2, batch_size: 64, tau: 0.02, gradient_steps: 6,
    action_noise: 0.2, policy_kwargs: {n_critics: 1}}
  reintrainer: {scale: 0.5}
