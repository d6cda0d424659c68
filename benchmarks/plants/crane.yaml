description: A gantry crane carries an uncertain load ten metres, and leaves it hanging still.
horizon: 150
constants: {M: 1000, l: 8, g: 9.81}
plant:
  state: [x, v, sway, rate]
  action: {F: [-3000, 3000]}
  uncertain: {m: [800, 1200]}
  period: 0.2
  let:
    a: (F + m * sin(sway) * (l * rate**2 + g * cos(sway))) / (M + m * sin(sway)**2)
  ode:
    x: v
    v: a
    sway: rate
    rate: -(a * cos(sway) + g * sin(sway)) / l
specs:
  - ensure abs(sway) <= 0.1
  - ensure x <= 10.3 and abs(v) <= 2
  - conquer abs(x - 10) <= 0.05 and abs(sway) <= 0.005
prove:
  start: {x: [-0.5, 0.5], v: 0, sway: [-0.02, 0.02], rate: [-0.01, 0.01]}
