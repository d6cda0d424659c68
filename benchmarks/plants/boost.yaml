description: An averaged boost converter, bilinear and not of minimum phase, raises 12 V to 24 V.
horizon: 250
constants: {L: 220.0e-6, C: 47.0e-6, supply: 12}
plant:
  state: [i, v]
  action: {duty: [0, 0.85]}
  uncertain: {R: [23, 25]}
  period: 20.0e-6
  ode:
    i: (supply - (1 - duty) * v) / L
    v: ((1 - duty) * i - v / R) / C
specs:
  - ensure i >= 0 and i <= 5
  - ensure v <= 26
  - conquer abs(v - 24) <= 0.5
prove:
  start: {i: [0.5, 1], v: [12, 13]}
