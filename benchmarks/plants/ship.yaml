description: A cargo ship (Norrbin's model) changes course by 0.5 rad, with a rudder of limited rate.
horizon: 150
constants: {K: 0.185, T: 107.3, cubic: 300}
plant:
  state: [heading, turn, rudder]
  action: {command: [-0.6, 0.6]}
  period: 2
  ode:
    heading: turn
    turn: (K * rudder - turn - cubic * turn**3) / T
    rudder: clip((command - rudder) / 2, -0.05, 0.05)
specs:
  - ensure heading <= 0.55
  - ensure abs(turn) <= 0.015
  - conquer abs(heading - 0.5) <= 0.01
prove:
  start: {heading: [-0.1, 0.1], turn: [-0.002, 0.002], rudder: 0}
