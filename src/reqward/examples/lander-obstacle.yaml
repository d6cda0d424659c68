version: 1
description: Fly round a box, land on the pad, and stay there. Needs the box2d extra.
env: reqward/LanderObstacle-v0
horizon: 600
variables:
  x: {fn: "obs[0]", min: -1, max: 1}
  y: {fn: "obs[1]", min: -0.5, max: 1.5}
  angle: {fn: "obs[4]", min: -pi, max: pi}
  spin: {fn: "obs[5]", min: -1, max: 1}
  collision: {fn: "obs[13]", min: 0, max: 1}
  # From the landing zone, which is abs(x) <= 0.15 and abs(y) <= 0.01.
  distance: {fn: "hypot(max(abs(x) - 0.15, 0), max(abs(y) - 0.01, 0))", min: 0, max: 1.5}
specs:
  - ensure collision <= 0
  - ensure abs(x) <= 1
  - conquer distance <= 0
  - encourage abs(angle) <= pi / 3
  - encourage abs(spin) <= 0.5
good_end: false  # it ends only by a crash or by leaving
train:
  steps: 700000  # at 400,000, some seeds are still learning to land
  hold: 3
  horizon: 300  # by then it only sits on the pad
  net: [64, 64]
  activation: relu
  normalize: false
  envs: 64
  evaluate_every: 66000
  options:
    n_steps: 32
    batch_size: 512
    n_epochs: 8
    learning_rate: [0.003, 0.0005]
    gamma: 0.98  # at 0.97 it often settles for hitting the box; at 0.99, for never landing
    max_grad_norm: 5
    # With less noise than these two give, it often learns to hover, and never lands.
    ent_coef: 0.01
    policy_kwargs: {log_std_init: 0.5}
