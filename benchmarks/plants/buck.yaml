description: An averaged buck converter starts up to 5 V, from an uncertain supply into an uncertain load.
horizon: 200
constants: {L: 100.0e-6, C: 100.0e-6}
plant:
  state: [i, v, z]
  action: {duty: [0, 1]}
  uncertain: {supply: [11, 13], R: [4, 6]}
  period: 10.0e-6
  ode:
    i: (duty * supply - v) / L
    v: (i - v / R) / C
    z: 5 - v
specs:
  - ensure abs(i) <= 3.5
  - ensure v <= 5.4
  - conquer abs(v - 5) <= 0.05
prove:
  start: {i: 0, v: [0, 0.5], z: 0}
