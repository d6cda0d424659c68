version: 1
description: Keep a car in its lane, in side wind and on a road that curves, with late steering.
horizon: 80
constants: {m: 1573, Iz: 2873, lf: 1.1, lr: 1.58, Cf: 160000, Cr: 160000, speed: 22}
plant:
  state: {offset: [-1, 1], heading: [-0.1, 0.1], slide: [-2, 2], yaw_rate: [-0.5, 0.5]}
  action: {steer: [-0.1, 0.1]}
  disturbance: {wind: 600, curvature: 0.001}
  delay: 1
  period: 0.05
  let:
    front: Cf * (steer - (slide + lf * yaw_rate) / speed)
    rear: Cr * (lr * yaw_rate - slide) / speed
  ode:
    offset: slide + speed * heading
    heading: yaw_rate - speed * curvature
    slide: (front + rear + wind) / m - speed * yaw_rate
    yaw_rate: (lf * front - lr * rear) / Iz
specs:
  - ensure abs(offset) <= 0.85
  - conquer abs(offset) <= 0.2 within 2
  - minimize abs(steer - prev(steer))
prove:
  start: {offset: [-0.5, 0.5], heading: [-0.02, 0.02], slide: [-0.1, 0.1], yaw_rate: [-0.05, 0.05]}
fallback: [0]
