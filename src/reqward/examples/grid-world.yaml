version: 1
description: Walk to the goal of a 40 x 40 grid, on which one move in ten fails.
env: {id: reqward/GridWorld-v0, kwargs: {params: {observation: local, cell_size: 9}}}
horizon: 100
variables:
  x: {fn: "obs[0]", min: 0, max: 39}
  y: {fn: "obs[1]", min: 0, max: 39}
  distance: {fn: "obs[2]", min: 0, max: 42}
specs:
  - ensure 1 <= x <= 38 and 1 <= y <= 38
  - achieve distance <= 0
train: {algorithm: ppo, steps: 10000, options: {n_steps: 128, gamma: 0.9}}
