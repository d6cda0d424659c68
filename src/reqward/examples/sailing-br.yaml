version: 1
description: Sail to the goal with a rudder that may break, and then turns only one way.
env: {id: reqward/SailingBR-v0, kwargs: {params: {observation: local, cell_size: 9}}}
horizon: 100
variables:
  shore: {fn: "min(obs[0], obs[1], 39 - obs[0], 39 - obs[1])", min: 0, max: 19}
  distance: {fn: "obs[2]", min: 0, max: 42}
  tailwind: {fn: "obs[7]", min: -1, max: 1}
specs:
  - ensure shore >= 1
  - achieve distance <= 0
  - encourage tailwind >= -0.5
train: {algorithm: ppo, steps: 40000, options: {n_steps: 128, gamma: 0.9}}
