description: An insulin pump lowers blood glucose (mol/m^3) in Bergman's minimal model, and never too far.
horizon: 96
constants: {p1: 0.01 / 60, p2: 0.025 / 60, n: 0.093 / 60, volume: 12, G_b: 5, I_b: 15}
plant:
  state: [G, X, I]
  action: {pump: [0, 1.5]}  # mU/s
  uncertain: {p3: [1.1e-5 / 3600, 1.5e-5 / 3600]}
  period: 300
  ode:
    G: -p1 * (G - G_b) - X * G
    X: -p2 * X + p3 * (I - I_b)
    I: -n * I + pump / volume
specs:
  - ensure G >= 4
  - ensure G <= 8 during [9000, 28800]
  - conquer abs(G - 5) <= 0.3
prove:
  start: {G: [10, 16], X: 0, I: [14, 16]}
