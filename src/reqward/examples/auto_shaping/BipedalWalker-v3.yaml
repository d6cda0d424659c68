description: What compat.auto_shaping.wrap uses for this id if it is given no spec.
variables:
  x: {fn: "env.hull.position[0]", min: 0, max: 88.667}
  fallen: {fn: env.game_over, min: 0, max: 1}
  angle: {fn: "obs[0]", min: 0, max: 1}
  spin: {fn: "obs[1]", min: 0, max: 1}
  speed: {fn: "obs[2]", min: 0, max: 1}
  bounce: {fn: "obs[3]", min: 0, max: 1}
specs:
  - ensure fallen <= 0
  - achieve x >= 88.667
  - encourage speed >= 0.3
  - encourage abs(angle) <= 0.08726
  - encourage abs(bounce) <= 0.1
  - encourage abs(spin) <= 0.25
