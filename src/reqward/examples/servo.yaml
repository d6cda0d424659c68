version: 1
description: A DC motor tracks a set point that jumps, under a load that varies, one step late.
horizon: 100
constants: {R: 1.0, L: 1.5e-3, K: 0.05, J: 1.0e-4, b: 1.0e-5}
memory: {z: z + 0.004 * (r - w)}
plant:
  state: {i: [-15, 15], w: [0, 300]}
  action: {V: [-24, 24]}
  reference: {r: {range: [100, 200], holds: 0.2}}
  disturbance: {load: [0.045, 0.055]}
  delay: 1
  period: 0.004
  ode:
    i: (V - R * i - K * w) / L
    w: (K * i - b * w - load) / J
specs:
  - ensure abs(i) <= 15
  - ensure w <= 230
  - ensure abs(w - r) <= 4 settles within 0.15 whenever r != prev(r)
prove:
  start: {i: 0, w: 0}
  forever: true
fallback: [0]
