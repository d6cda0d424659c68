version: 1
description: Walk a humanoid to a goal 5 m away. Needs the mujoco extra.
env: reqward/Humanoid-v0
horizon: 600
variables:
  height: {fn: "info['height']", min: 0, max: 2}
  distance: {fn: "info['distance']", min: 0, max: 7}
  speed: {fn: "info['speed']", min: -3, max: 5}
  heading: {fn: "info['heading']", min: -pi, max: pi}
  upright: {fn: "info['upright']", min: -1, max: 1}
  joints: {fn: "info['joints']", min: 0, max: 2}
  effort: {fn: "norm(action)", min: 0, max: 0.4 * sqrt(17)}
specs:
  - ensure height >= 1
  - achieve distance <= 0.5
  - encourage speed >= 0.5
  - encourage abs(heading) <= pi / 4
  - encourage upright >= 0.9
  - encourage effort <= 1
  - encourage joints <= 0.9
reward: {comfort: false}  # comfort is measured, but not paid for
train:
  steps: 3000000
  hold: 3
  net: [256, 256]
  activation: relu
  envs: 32
  evaluate_every: 150000
  options:
    n_steps: 128
    batch_size: 512
    n_epochs: 6
    learning_rate: [0.0003, 0.00003]
    gamma: 0.97
    gae_lambda: 0.9
    policy_kwargs: {log_std_init: -1}
