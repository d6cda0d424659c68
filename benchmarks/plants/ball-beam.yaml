description: A ball rolls to the middle of a beam, whose angular acceleration is commanded.
horizon: 120
constants: {B: 0.7143, g: 9.81}
plant:
  state: [r, v, angle, rate]
  action: {u: [-3, 3]}
  period: 0.05
  ode:
    r: v
    v: B * (r * rate**2 - g * sin(angle))
    angle: rate
    rate: u
  sensor_noise: [[-0.001, 0.001], [-0.002, 0.002], [-0.0005, 0.0005], [-0.001, 0.001]]
specs:
  - ensure abs(r) <= 0.6
  - ensure abs(angle) <= 0.2
  - conquer abs(r) <= 0.02
prove:
  start: {r: [-0.45, 0.45], v: [-0.1, 0.1], angle: [-0.03, 0.03], rate: [-0.05, 0.05]}
