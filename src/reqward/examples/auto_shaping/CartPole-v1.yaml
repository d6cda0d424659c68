description: What compat.auto_shaping.wrap uses for this id if it is given no spec.
variables:
  x: {fn: "obs[0]", min: -2.4, max: 2.4}
  theta: {fn: "obs[2]", min: -0.2, max: 0.2}
specs:
  - ensure abs(x) <= 2.4
  - ensure abs(theta) <= 0.2095
  - conquer abs(x) <= 0.25
  - encourage abs(theta) <= 0.1
good_end: true  # as in auto-shaping, any end counts
