version: 1
description: Follow a car whose speed drifts, and brake in time whenever the gap is short.
horizon: 100
constants: {dt: 0.2, lag: 0.5}
plant:
  state: {gap: [0, 80], closing: [-10, 10], accel: [-6, 2]}
  action: {demand: [-6, 2]}
  disturbance: {lead_accel: 0.3}
  period: dt
  next:
    gap: gap - dt * closing
    closing: closing + dt * (accel - lead_accel)
    accel: accel + dt * (demand - accel) / lag
events: {short: gap < 30 and closing > 1}
specs:
  - ensure gap >= 12
  - ensure accel <= -1.5 or not short within 1 whenever short
  - conquer abs(gap - 40) <= 4
  - minimize abs(accel)
prove:
  start: {gap: [25, 35], closing: [2, 5], accel: 0}
fallback: [-3]
