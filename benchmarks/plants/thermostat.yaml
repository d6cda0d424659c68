description: A heater that is either on or off warms a room, against its walls and the weather.
horizon: 120
constants: {C_air: 4.0e+5, C_wall: 5.0e+6, R_in: 0.004, R_out: 0.01}
plant:
  state: [air, wall]
  choices: {power: [0, 3000]}
  uncertain: {outside: [268, 278]}
  period: 60
  ode:
    air: (power + (wall - air) / R_in) / C_air
    wall: ((air - wall) / R_in + (outside - wall) / R_out) / C_wall
specs:
  - ensure air >= 286 and air <= 296
  - conquer abs(air - 294) <= 1
prove:
  start: {air: [288, 290], wall: [286, 288]}
