horizon: 10
plant:
  state: [x0, x1]
  action: [u]
  period: 0.2
  ode: {x0: x1 - x0**3, x1: u}
specs:
  - conquer -0.3 <= x0 <= 0.1 and -0.35 <= x1 <= 0.5
prove:
  start: {x0: [0.7, 0.9], x1: [0.7, 0.9]}
