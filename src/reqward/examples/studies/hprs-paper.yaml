version: 1
description: >-
  The HPRS paper's full protocol: 480 runs, most of them SAC for a million steps or more. It needs
  a cluster. The paper gives no budget for ant and humanoid, so theirs are our choice.
reward: {comfort: true}
train:
  {hold: 1, horizon: null, caution: null, activation: relu, net: [256, 256], evaluate_every: 10000}
tasks:
  - task: cartpole-obstacle
    steps: 1000000
    reward: {window: 20}
    train:
      algorithm: sac
      envs: 1
      options: {learning_rate: 0.0003, learning_starts: 100, buffer_size: 50000, batch_size: 64}
  - task: lander-obstacle
    steps: 1500000
    reward: {window: 30}
    train:
      algorithm: sac
      envs: 1
      net: [400, 300]
      options: {learning_rate: 0.0003, learning_starts: 10000, buffer_size: 300000, tau: 0.01}
  - task: walker
    steps: 2000000
    horizon: 500
    constants: {goal: 27.7}
    evaluation: {horizon: 1000, constants: {goal: 55.4}}
    reward: {window: 25}
    train: {algorithm: sac, envs: 1, options: {learning_rate: 0.0003, learning_starts: 100}}
  - task: walker-hardcore
    steps: 3000000
    horizon: 500
    constants: {goal: 27.7}
    evaluation: {horizon: 1000, constants: {goal: 55.4}}
    reward: {window: 25}
    train: {algorithm: sac, envs: 1, options: {learning_rate: 0.0003, learning_starts: 100}}
  - task: safe-driving
    steps: 1000000
    reward: {window: 15}
    train:
      algorithm: sac
      envs: 1
      options: {learning_rate: 0.0003, learning_starts: 100, use_sde: true}
  - task: follow-leader
    steps: 1000000
    reward: {window: 15}
    train:
      algorithm: sac
      envs: 1
      net: [64, 64]
      critic: [256, 256]
      options: {learning_rate: 0.0003, learning_starts: 100}
  - {task: ant, steps: 10000000, reward: {window: 15}, train: {evaluate_every: 200000}}
  - {task: humanoid, steps: 30000000, reward: {window: 30}, train: {evaluate_every: 600000}}
methods:
  - hprs
  - {name: tltl, train: {options: {gamma: 1.0}}}
  - bhnr
  - morl-uniform
  - morl-decreasing
  - env
seeds: 10
episodes: 50
