description: What compat.auto_shaping.wrap uses for this id if it is given no spec.
variables:
  x: {fn: "obs[0]", min: -1.5, max: 1.5}
  crashed: {fn: env.game_over, min: -1, max: 1}
  distance: {fn: "max(abs(x) - 0.15, obs[1] - 0.05)", min: 0, max: 1.5}
  angle: {fn: "obs[4]", min: 0, max: 3.1416}
  spin: {fn: "obs[5]", min: 0, max: 1}
  thrust: {fn: norm(action), min: 0, max: 1}
specs:
  - ensure abs(x) <= 1
  - ensure crashed <= 0
  - conquer distance <= 0
  - encourage abs(angle) <= 1.0472
  - encourage abs(spin) <= 0.5
  - encourage thrust <= 0
good_end: true  # as in auto-shaping, any end counts
