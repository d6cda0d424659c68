version: 1
description: Drive out of a valley, and never push left while speeding right through its bottom.
env: MountainCar-v0
reward: env
variables:
  position: {fn: "obs[0]", min: -1.2, max: 0.6}
specs:
  - achieve position >= 0.5
properties: [mountaincar-phi1.drlp]
train:
  algorithm: dqn
  steps: 120000
  net: [256, 256]
  activation: relu
  envs: 8
  normalize: true
  options: {n_steps: 8, buffer_size: 50000, train_freq: 4, gradient_steps: 4,
    target_update_interval: 200, exploration_fraction: 0.02, exploration_final_eps: 0.01}
