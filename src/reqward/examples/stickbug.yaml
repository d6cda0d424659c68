version: 1
description: Pollinate five flowers with a brush of 15 cm, and keep the base out of the plant bed.
env:
  id: reqward/Stickbug-v0
  kwargs:
    params:
      dt: 0.25
      base: {pose: [1, -4.5, 0, 0]}
      plant: {flower: {flower: {pollination_params: {radius: 0.15}}}}
horizon: 100
variables:
  x: {fn: "obs[0]", min: -1, max: 2}
  pollinated: {fn: 'info["n_pollinated"]', min: -5, max: 5}
  gap: {fn: 'info["distance"]', min: 0, max: 2}
specs:
  - ensure x <= 1.5
  - achieve pollinated >= 5
  - encourage gap <= 0.15
train: {algorithm: ppo, steps: 60000, options: {n_steps: 128, gamma: 0.95}}
