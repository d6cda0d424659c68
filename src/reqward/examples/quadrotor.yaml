version: 1
description: A quadrotor of twelve states flies to a point and hovers there.
horizon: 100
constants: {m: 1.4, g: 9.81, Jx: 0.054, Jy: 0.054, Jz: 0.104}
plant:
  state: [x, y, z, vx, vy, vz, phi, th, psi, p, q, r]
  action: {T: [0, 27], tx: [-1, 1], ty: [-1, 1], tz: [-0.3, 0.3]}
  period: 0.05
  ode:
    x: vx
    y: vy
    z: vz
    vx: T / m * (cos(phi) * sin(th) * cos(psi) + sin(phi) * sin(psi))
    vy: T / m * (cos(phi) * sin(th) * sin(psi) - sin(phi) * cos(psi))
    vz: T / m * cos(phi) * cos(th) - g
    phi: p + (q * sin(phi) + r * cos(phi)) * tan(th)
    th: q * cos(phi) - r * sin(phi)
    psi: (q * sin(phi) + r * cos(phi)) / cos(th)
    p: ((Jy - Jz) * q * r + tx) / Jx
    q: ((Jz - Jx) * p * r + ty) / Jy
    r: ((Jx - Jy) * p * q + tz) / Jz
specs:
  - ensure abs(phi) <= 0.5 and abs(th) <= 0.5
  - ensure z >= -1
  - conquer abs(x) <= 0.05 and abs(y) <= 0.05 and abs(z) <= 0.05
prove:
  start: {x: [-0.5, 0.5], y: [-0.5, 0.5], z: [-0.5, 0.5], vx: [-0.1, 0.1], vy: [-0.1, 0.1], vz: [-0.1, 0.1], phi: [-0.05, 0.05], th: [-0.05, 0.05], psi: [-0.05, 0.05], p: [-0.05, 0.05], q: [-0.05, 0.05], r: [-0.05, 0.05]}
