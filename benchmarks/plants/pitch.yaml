description: An airliner's autopilot raises the nose by 0.2 rad, through a lagging elevator.
horizon: 150
plant:
  state: [alpha, q, theta, elevator]
  action: {command: [-0.436, 0.436]}
  period: 0.1
  ode:
    alpha: -0.313 * alpha + 56.7 * q + 0.232 * elevator
    q: -0.0139 * alpha - 0.426 * q + 0.0203 * elevator
    theta: 56.7 * q
    elevator: (command - elevator) / 0.1
  noise: {alpha: [-0.0005, 0.0005]}
specs:
  - ensure theta <= 0.22
  - ensure abs(alpha) <= 0.25
  - ensure theta >= 0.17 during [6, 15]
  - conquer abs(theta - 0.2) <= 0.005
prove:
  start: {alpha: [-0.02, 0.02], q: [-0.0005, 0.0005], theta: [-0.02, 0.02], elevator: 0}
