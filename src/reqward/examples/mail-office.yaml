version: 1
description: Collect all the letters, fetch as many coffees as there were letters, then deliver.
env: reqward/MailOffice-v0
horizon: 60
variables:
  row: "obs[0]"
  column: "obs[1]"
  empty: "obs[2]"
events:
  letter: row == 6 and column == 10 and not empty
  no_letter: row == 6 and column == 10 and empty
  coffee: row == 2 and column == 6
  people: row == 6 and column == 6
  decoration: (row == 6 and (column == 2 or column == 14)) or (row == 10 and (column == 6 or column == 10))
machine:
  counters:
    coffees: {start: 0, max: 2}
    deliveries: {start: 0, max: 2}
  reward: -0.1
  otherwise: stay
  states:
    collect:
      - {when: decoration, to: failure, reward: -100}
      - {when: letter, add: {coffees: 1, deliveries: 1}}
      - {when: no_letter, to: fetch}
    fetch:
      - {when: decoration or no_letter, to: failure, reward: -100}
      - {when: coffee and coffees > 0, add: {coffees: -1}}
      - {when: coffees == 0, to: deliver}
    deliver:
      - {when: decoration, to: failure, reward: -100}
      - {when: people and deliveries > 0, add: {deliveries: -1}}
      - {when: deliveries == 0, to: success, reward: 100}
train:
  algorithm: dqn
  counterfactual: true
  steps: 120000
  horizon: 400  # a short random walk hardly ever finds the coffee or the people
  normalize: true  # DQN is slow to fit rewards of 100
  envs: 8
  net: [64, 64]
  activation: relu
  evaluate_every: 8000
  options: {gamma: 0.9, batch_size: 256, train_freq: 1, target_update_interval: 400,
    learning_rate: [0.003, 0.0003], exploration_fraction: 0.4, exploration_final_eps: 0.5}
