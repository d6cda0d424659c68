description: Johansson's four tanks, in the setting of minimum phase, fill to new levels.
horizon: 100
constants: {A1: 28.0e-4, A2: 32.0e-4, a1: 7.1e-6, a2: 5.7e-6, k1: 3.33e-6, k2: 3.35e-6, g: 9.81}
plant:
  state: [h1, h2, h3, h4]
  action: {v1: [0, 8], v2: [0, 8]}
  period: 3
  let: {q3: a1 * sqrt(2 * g * h3), q4: a2 * sqrt(2 * g * h4)}
  ode:
    h1: (q3 - a1 * sqrt(2 * g * h1) + 0.7 * k1 * v1) / A1
    h2: (q4 - a2 * sqrt(2 * g * h2) + 0.6 * k2 * v2) / A2
    h3: (0.4 * k2 * v2 - q3) / A1
    h4: (0.3 * k1 * v1 - q4) / A2
specs:
  - ensure h1 <= 0.16 and h2 <= 0.16
  - ensure h3 <= 0.08 and h4 <= 0.08
  - conquer abs(h1 - 0.124) <= 0.003 and abs(h2 - 0.127) <= 0.003
prove:
  start: {h1: [0.05, 0.08], h2: [0.05, 0.08], h3: [0.01, 0.02], h4: [0.01, 0.02]}
