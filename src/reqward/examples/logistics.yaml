version: 1
description: Three robots share one policy, and deliver six parcels as soon as they can.
env: {id: reqward/Symbolic-v0, kwargs: {world: logistics, globals: {robots: 3}}}
horizon: 20
variables:
  done: {fn: 'fact("all-delivered")', min: 0, max: 1}
  seconds: info["time"]
specs:
  - achieve done
reward: env
train: {algorithm: maskable-ppo, steps: 6000, net: [64], evaluate_every: 1000}
