version: 1
description: Walk a four-legged robot to a goal 10 m away. Needs the mujoco extra.
env: reqward/Ant-v0
horizon: 300
variables:
  height: {fn: "info['height']", min: 0, max: 1.5}
  distance: {fn: "info['distance']", min: 0, max: 12}
  speed: {fn: "info['speed']", min: -1, max: 5}
  heading: {fn: "info['heading']", min: -pi, max: pi}
  joints: {fn: "info['joints']", min: 0, max: 2}
  effort: {fn: "norm(action)", min: 0, max: sqrt(8)}
specs:
  - ensure height >= 0.3  # on its back, the torso is at 0.26
  - achieve distance <= 1
  - encourage speed >= 0.5
  - encourage abs(heading) <= pi / 4
  - encourage effort <= 1.5
  - encourage joints <= 0.9
train:
  steps: 160000
  hold: 2
  net: [64, 64]
  envs: 16
  evaluate_every: 32000
  options:
    n_steps: 64
    batch_size: 256
    n_epochs: 10
    learning_rate: [0.001, 0.0003]
    gamma: 0.9  # looking further ahead, it fears a fall and learns to stand
    gae_lambda: 0.8
    policy_kwargs: {log_std_init: -1}
