horizon: 10
plant:
  state: [x0, x1, x2, x3]
  action: [u]
  period: 0.5
  ode: {x0: x1, x1: -x0 + 0.1*sin(x2), x2: x3, x3: u}
specs:
  - conquer -0.1 <= x0 <= 0.2 and -0.9 <= x1 <= -0.6
prove:
  start: {x0: [-0.77, -0.75], x1: [-0.45, -0.43], x2: [0.51, 0.54], x3: [-0.30, -0.28]}
