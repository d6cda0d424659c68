cx_executive:
  ros__parameters:
    world: logistics
    globals: [robots=3, delay=2]
    speed: 20.0  # simulated seconds in each real one

cx_rl_node:
  ros__parameters:
    model_name: logistics
    training:
      timesteps: 6000
      evaluate_every: 500
    model:
      net: [64]
      n_steps: 256
      time_unit: 0.05  # so that gamma applies once in each simulated second
