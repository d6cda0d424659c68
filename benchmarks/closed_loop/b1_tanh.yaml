horizon: 35
plant:
  state: [x0, x1]
  action: [u]
  period: 0.2
  ode: {x0: x1, x1: u*x1**2 - x0}
specs:
  - conquer 0 <= x0 <= 0.2 and 0.05 <= x1 <= 0.3
prove:
  start: {x0: [0.8, 0.9], x1: [0.5, 0.6]}
