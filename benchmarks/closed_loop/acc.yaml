horizon: 50
plant:
  state: [x0, x1, x2, x3, x4, x5]
  action: [u]
  period: 0.1
  ode:
    x0: x1
    x1: x2
    x2: -2*x2 - 4 - 0.0001*x1**2
    x3: x4
    x4: x5
    x5: -2*x5 + 2*u - 0.0001*x4**2
specs:
  - ensure x0 - x3 >= 10 + 1.4*x4 during [0, 5]
prove:
  start: {x0: [90, 110], x1: [32, 32.2], x2: 0, x3: [10, 11], x4: [30, 30.2], x5: 0}
