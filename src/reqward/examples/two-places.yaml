version: 1
description: A robot visits a shelf and then a dock, round a pillar that stands between them.
horizon: 120
constants: {dt: 0.1}
plant:
  state: {x: [-1, 5], y: [-1, 4], vx: [-2, 2], vy: [-2, 2]}
  action: {ax: [-2, 2], ay: [-2, 2]}
  period: dt
  next: {x: x + dt * vx, y: y + dt * vy, vx: vx + dt * ax, vy: vy + dt * ay}
events:
  at_shelf: abs(x) <= 0.4 and abs(y - 3) <= 0.4
  at_dock: abs(x - 4) <= 0.4 and abs(y - 3) <= 0.4
machine:
  states:
    fetch: [{when: at_shelf, to: deliver}]
    deliver: [{when: at_dock, to: success}]
  otherwise: stay
specs:
  - ensure hypot(x - 2, y - 3) >= 0.5
  - ensure -1 <= x <= 5 and -1 <= y <= 5
prove:
  start: {x: [-0.2, 0.2], y: [-0.2, 0.2], vx: 0, vy: 0}
fallback: [0, 0]
