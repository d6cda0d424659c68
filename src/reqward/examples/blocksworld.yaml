version: 1
description: Stack four blocks in order, in a world of CLIPS rules with masked actions.
env: {id: reqward/Symbolic-v0, kwargs: {world: blocksworld}}
horizon: 20
variables:
  placed:
    fn: fact("on(block2#block1)") + fact("on(block3#block2)") + fact("on(block4#block3)")
    min: 0
    max: 3
specs:
  - achieve placed >= 3
reward: env
train: {algorithm: maskable-ppo, steps: 2000, options: {n_steps: 128}}
