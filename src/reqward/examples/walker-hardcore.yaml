version: 1
description: The walker over stumps, pits and stairs. Needs the box2d extra.
env: reqward/WalkerHardcore-v0
horizon: 1000
constants: {goal: 55.4}
variables:
  x: {fn: "info['x']", min: 0, max: 88.7}
  fallen: {fn: "info['fallen']", min: 0, max: 1}
  angle: {fn: "obs[0]", min: -1, max: 1}
  spin: {fn: "obs[1]", min: -1, max: 1}
  speed: {fn: "obs[2]", min: 0, max: 1}
  bounce: {fn: "obs[3]", min: -1, max: 1}
specs:
  - ensure fallen <= 0
  - achieve x >= goal
  - encourage speed >= 0.3
  - encourage abs(angle) <= 0.08726
  - encourage abs(bounce) <= 0.1
  - encourage abs(spin) <= 0.25
reward: {comfort: false}  # comfort is measured, but not paid for
train:
  steps: 10000000
  hold: 2
  horizon: 600
  net: [256, 128]
  activation: relu
  envs: 64
  caution: [0, 0.2]  # at the full cost of a fall, it stops before the first obstacle
  evaluate_every: 500000
  options:
    n_steps: 128
    batch_size: 1024
    n_epochs: 5
    learning_rate: [0.0005, 0.00001]
    gamma: 0.97
    ent_coef: 0.01  # at 0.002 its noise dies out too soon
    gae_lambda: 0.9
    policy_kwargs: {log_std_init: -0.7}
