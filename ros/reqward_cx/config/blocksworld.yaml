cx_executive:
  ros__parameters:
    world: blocksworld
    result_timeout: 2  # its actions take no time, and each status message lists all that are kept

cx_rl_node:
  ros__parameters:
    model_name: blocksworld
    training:
      timesteps: 2000
    model:
      n_steps: 128
