version: 1
description: The HPRS paper's comparison on four tasks, with PPO and small budgets.
tasks:  # bhnr looks back over a twentieth of the horizon, as in the paper
  - {task: cartpole-obstacle, reward: {window: 20}}
  - {task: lander-obstacle, steps: 400000, reward: {window: 30}}
  - {task: safe-driving, reward: {window: 15}}
  - {task: follow-leader, reward: {window: 15}}
methods:
  - hprs
  - {name: tltl, train: {options: {gamma: 1.0}}}
  - bhnr
  - morl-uniform
  - morl-decreasing
  - env
seeds: 3
episodes: 50
