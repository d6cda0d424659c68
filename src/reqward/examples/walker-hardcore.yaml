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
train:
  steps: 1500000
  hold: 2
  horizon: 400
  net: [128, 128]
  envs: 32
  evaluate_every: 150000
  options:
    n_steps: 128
    batch_size: 512
    n_epochs: 6
    learning_rate: [0.0008, 0.0001]
    gamma: 0.96
    ent_coef: 0.002
    gae_lambda: 0.9
    policy_kwargs: {log_std_init: -0.7}
