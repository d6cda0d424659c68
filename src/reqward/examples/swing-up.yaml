version: 1
description: Swing a pendulum up and hold it, with a motor too weak to lift it at once.
horizon: 120
constants: {m: 1, l: 0.5, g: 9.81, b: 0.05}
plant:
  state: {th: [-2 * pi, 2 * pi], w: [-12, 12]}
  action: {tau: [-2, 2]}
  observe: [cos(th), sin(th), w]
  period: 0.05
  ode:
    th: w
    w: g / l * sin(th) + (tau - b * w) / (m * l**2)
specs:
  - ensure abs(w) <= 12
  - conquer cos(th) >= cos(0.1) and abs(w) <= 0.5
prove:
  start: {th: [pi - 0.05, pi + 0.05], w: [-0.05, 0.05]}
