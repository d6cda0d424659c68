version: 1
description: Move a point to the origin and keep it there. Both example scripts train on this.
horizon: 30
plant:
  state: {x: [-2, 2]}
  action: [u]
  next: {x: "x + 0.2 * clip(u, -1, 1)"}
specs:
  - ensure abs(x) <= 2
  - conquer abs(x) <= 0.2
  - encourage abs(u) <= 0.5
prove:
  start: {x: [-1.5, 1.5]}
