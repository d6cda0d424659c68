description: An electromagnet holds a steel ball 12 mm below it.
horizon: 300
constants: {m: 0.05, g: 9.81, k: 7.06e-5, L: 0.1, R: 5}
plant:
  state: [gap, v, i]
  action: {V: [0, 24]}
  period: 0.001
  ode:
    gap: v
    v: g - k / m * (i / gap)**2
    i: (V - R * i) / L
specs:
  - ensure gap >= 0.006 and gap <= 0.018
  - ensure i <= 2
  - conquer abs(gap - 0.012) <= 1.0e-4
prove:
  start: {gap: [0.0105, 0.0135], v: [-0.01, 0.01], i: [0.9, 1.1]}
