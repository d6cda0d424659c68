version: 1
description: Lean a pole under a box, then balance it at the centre of the track.
env: reqward/CartPoleObstacle-v0
horizon: 400
variables:
  x: {fn: "obs[0]", min: -2.5, max: 2.5}
  theta: {fn: "obs[2]", min: -pi / 2, max: pi / 2}
  collision: {fn: "obs[9]", min: 0, max: 1}
  # From the pole's tip to where that is when the pole stands upright at the centre.
  distance: {fn: "hypot(x + sin(theta), 1 - cos(theta))", min: 0, max: 2.5}
specs:
  - ensure abs(theta) <= pi / 2
  - ensure abs(x) <= 2.5
  - ensure collision <= 0
  - conquer distance <= 0.25
  - encourage abs(theta) <= radians(24)
good_end: false  # it ends only where an ensure fails
train:
  steps: 480000
  hold: 2
  envs: 128
  normalize: false
  evaluate_every: 80000
  options:
    n_steps: 32
    batch_size: 512
    n_epochs: 5
    learning_rate: [0.004, 0.0001]
    gamma: 0.98
    ent_coef: 0.015  # without it, the cart often settles for racing through the centre
