version: 1
description: Bring coffee to the office, and step on no decoration.
env: reqward/OfficeWorld-v0
horizon: 60
variables:
  x: "obs[0]"
  y: "obs[1]"
events:  # Toro Icarte's letters, so that "machine: FILE.txt" can name any of his office tasks
  e: x == 7 and y == 4  # mail
  f: (x == 8 and y == 2) or (x == 3 and y == 6)  # coffee
  g: x == 4 and y == 4  # the office
  n: ((x == 4 or x == 7) and (y == 1 or y == 7)) or ((x == 1 or x == 10) and y == 4)  # decorations
  a: x == 1 and y == 1  # the corners
  b: x == 1 and y == 7
  c: x == 10 and y == 7
  d: x == 10 and y == 1
machine:
  otherwise: stay
  states:
    fetch:
      - {when: f, to: deliver}
    deliver:
      - {when: g, to: success}
specs:
  - ensure not n
train:
  algorithm: dqn
  counterfactual: true
  steps: 80000
  envs: 8
  net: [64, 64]
  activation: relu
  evaluate_every: 8000
  options: {gamma: 0.9, batch_size: 128, train_freq: 2, target_update_interval: 600,
    learning_rate: [0.003, 0.0003], exploration_fraction: 0.2, exploration_final_eps: 0.65}
