version: 1
description: Drive a F1TENTH car one lap behind another, at a safe and comfortable distance.
env: {id: reqward/FollowLeader-v0, kwargs: {tracks: [oval]}}
horizon: 300
variables:
  collision: {fn: "info['collision']", min: 0, max: 1}
  progress: {fn: "info['progress']", min: 0, max: 1}
  gap: {fn: "info['gap']", min: 0.75, max: 5}
  steering: {fn: "action[0]", min: -1, max: 1}
  push: {fn: "action[1]", min: -1, max: 1}
specs:
  - ensure collision <= 0
  - ensure gap >= 0.75
  - achieve progress >= 0.98
  - encourage gap >= 1.5
  - encourage gap <= 2
  - encourage abs(steering) <= 0.1
  - encourage hypot(steering - prev(steering), push - prev(push)) <= 0.25
randomize:
  parameters:
    friction: [0.9, 1.1]
    motor_gain: [1.0, 1.1]
    steering_gain: [0.5, 0.6]
    speed_noise: [0.01, 0.05]
train:
  algorithm: ppo
  steps: 600000
  net: [64, 64]
  envs: 128
  evaluate_every: 100000
  options:
    n_steps: 16
    batch_size: 1024
    n_epochs: 4
    gamma: 0.98
    gae_lambda: 0.93
    learning_rate: [0.002, 0.0]
    ent_coef: 0.01  # without it, some seeds learn to drive one way round and to stop the other
    policy_kwargs:
      log_std_init: 0  # with less exploration the car learns to stand still
      optimizer_kwargs: {weight_decay: 0.5, decoupled_weight_decay: true, eps: 1.0e-5, fused: true}
