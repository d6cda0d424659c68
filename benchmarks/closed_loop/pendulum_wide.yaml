horizon: 20
plant:
  state: [x0, x1]
  action: [u]
  period: 0.05
  ode: {x0: x1, x1: 2*sin(x0) + 8*u}
specs:
  - ensure 0 <= x0 <= 1 during [0.5, 1]
prove:
  start: {x0: [1, 1.2], x1: [0, 0.2]}
