version: 1
description: Bring a DC motor to any speed in a range, under an unknown load.
horizon: 75
constants: {R: 1.0, L: 1.5e-3, K: 0.05, J: 1.0e-4, b: 1.0e-5}
plant:
  state: {i: [-15, 15], w: [0, 300], z: [-10, 10], r: [100, 200]}
  action: {V: [-24, 24]}
  uncertain: {load: [0, 0.1]}
  period: 0.004
  ode:
    i: (V - R * i - K * w) / L
    w: (K * i - b * w - load) / J
    z: r - w
    r: 0
specs:
  - ensure abs(i) <= 15
  - ensure w <= 1.1 * r
  - conquer abs(w - r) <= 2
prove:
  start: {i: 0, w: 0, z: 0, r: [100, 200]}
