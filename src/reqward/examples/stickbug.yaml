version: 1
description: Pollinate eight flowers with brushes of 20 cm, and keep the base out of the plant bed.
env:
  id: reqward/Stickbug-v0
  kwargs:
    params:
      dt: 0.25
      base: {pose: [0.6, -4.5, 0, 0]}
      support: {joint_rest: [-0.3, 0.3]}  # stretched out, since the joints are slow
      plant: {flower: {flower: {pollination_params: {radius: 0.2}}}}
horizon: 80
variables:
  x: {fn: "obs[0]", min: -1, max: 2}
  facing: {fn: "obs[2]", min: 0, max: 1}
  speed: {fn: "obs[5]", min: -1, max: 1}
  pollinated: {fn: 'info["n_pollinated"]', min: -4, max: 8}
  gap: {fn: 'info["distance"]', min: 0, max: 1.2}
specs:
  - ensure x <= 1.5
  - achieve pollinated >= 8
  - encourage gap <= 0.3
  - encourage facing >= 0.95
  - encourage abs(speed - 0.4) <= 0.1
train:
  algorithm: ppo
  steps: 16000
  net: [16]
  options: {n_steps: 64, gamma: 0.8, gae_lambda: 0.8, n_epochs: 5, learning_rate: 0.002}
