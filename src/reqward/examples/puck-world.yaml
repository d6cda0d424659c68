version: 1
description: Keep a puck on the first target for 11 steps, and then on the second for 11.
env: reqward/PuckWorld-v0
horizon: 100
variables:
  to_first: "norm(obs[0:2] - obs[4:6])"
  to_second: "norm(obs[0:2] - obs[6:8])"
events:
  on_first: to_first < 0.15
  on_second: to_second < 0.15
machine:
  counters: {first_left: 10, second_left: 10}
  states:
    first:
      - {when: on_first and first_left > 0, add: {first_left: -1}, reward: 10}
      - {when: on_first, to: second, reward: 10}
      - {reward: -to_first - 10}
    second:
      - {when: on_second and second_left > 0, add: {second_left: -1}, reward: 10}
      - {when: on_second, to: success, reward: 10}
      - {reward: -to_second - 5}
reward: sparse  # the machine's own rewards, which lead the way already
train:
  algorithm: sac
  counterfactual: true
  steps: 15000
  envs: 4
  net: [64, 64]
  activation: relu
  evaluate_every: 1000
  options: {gamma: 0.9, learning_rate: 0.003, tau: 0.02}
