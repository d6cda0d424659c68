version: 1
description: Walk down a tunnel to its goal, away from a trap that the grid"s own reward pays for.
env: {id: reqward/GridTunnel-v0, kwargs: {params: {observation: local, cell_size: 13}}}
horizon: 100
variables:
  trap: {fn: "hypot(obs[0] - 27, obs[1] - 5)", min: 0, max: 28}
  distance: {fn: "obs[2]", min: 0, max: 25}
specs:
  - ensure trap >= 1
  - achieve distance <= 0
  - encourage trap >= 5
train: {algorithm: ppo, steps: 10000, options: {n_steps: 128, gamma: 0.9}}
