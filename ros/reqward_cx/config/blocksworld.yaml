cx_executive:
  ros__parameters:
    world: blocksworld

cx_rl_node:
  ros__parameters:
    model_name: blocksworld
    training:
      timesteps: 2000
    model:
      n_steps: 128
