version: 1
description: Visit A until it turns into B, then visit C once for each A and once more.
env: reqward/LetterWorld-v0
horizon: 100
variables:
  switched: "obs[0]"
  row: "obs[1]"
  column: "obs[2]"
events:
  A: row == 1 and column == 1 and not switched
  B: row == 1 and column == 1 and switched
  C: row == 1 and column == 5 and switched
machine:
  counters: {owed: {start: 0, max: 5}}
  reward: -0.1
  otherwise: stay
  states:
    count:
      - {when: A, add: {owed: 1}}
      - {when: B, to: repay}
    repay:
      - {when: C and owed > 0, add: {owed: -1}}
      - {when: C, to: success, reward: 1}
train:
  algorithm: dqn
  counterfactual: true
  steps: 8000
  net: [64, 64]
  activation: relu
  options: {gamma: 0.9, batch_size: 128, target_update_interval: 200, exploration_final_eps: 0.2}
