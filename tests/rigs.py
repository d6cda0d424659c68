"""Systems that are simulated without Reqward, their tasks, and logs of them."""

import numpy as np
from scipy.linalg import expm

MOTOR = """\
# A motor on the bench.
horizon: 75
constants: {L: 1.5e-3, K: 0.05, b: 1.0e-5}
plant:
  state: {i: [-15, 15], w: [0, 300]}
  action: {V: [-24, 24]}
  uncertain:
    R: [0.9, 1.1]  # ohms
    J: [0.8e-4, 1.2e-4]
  period: 0.004
  sensor_noise: [0.02, 0.2]
  ode:
    i: (V - R * i - K * w) / L
    w: (K * i - b * w) / J
# What it must do.
specs:
  - ensure abs(i) <= 15
  - conquer abs(w - 150) <= 5
prove:
  start: {i: [-0.1, 0.1], w: [0, 10]}
fallback: [0]
"""
MOTOR_TRUTH = {"R": 1.3, "J": 1.5e-4}

PENDULUM = """\
plant:
  state: [angle, speed]
  action: {torque: [-2, 2]}
  uncertain: {g: [8, 12], damping: [0, 0.2], gain: [1, 2]}
  period: 0.05
  let: {pull: g * sin(angle)}
  ode: {angle: speed, speed: gain * torque - pull - damping * speed}
specs: [ensure abs(speed) <= 20]
prove: {start: {angle: 0, speed: 0}}
"""
PENDULUM_TRUTH = {"g": 14.0, "damping": 0.5, "gain": 3.0}

ROOM = """\
plant:
  state: {T: [10, 30]}
  action: {power: [0, 2000]}
  uncertain: {loss: [0.02, 0.08], gain: [2.0e-4, 8.0e-4]}
  period: 60
  next: {T: T + gain * power - loss * (T - 10)}
specs: [ensure T <= 40]
prove: {start: {T: [15, 18]}}
"""
ROOM_TRUTH = {"loss": 0.06, "gain": 6e-4}


def motor(R=1.3, J=1.5e-4):
    """Return its exact step, under a load."""
    rates = [[-R / 1.5e-3, -0.05 / 1.5e-3, 1 / 1.5e-3, 0], [0.05 / J, -1e-5 / J, 0, -1 / J]]
    exact = expm(0.004 * np.vstack([rates, np.zeros((2, 4))]))[:2]
    return lambda x, u, load=0.0: exact @ [*x, u, load]


def pendulum(x, u, h=0.0125):
    def rate(x):
        return np.array([x[1], 3 * u - 14 * np.sin(x[0]) - 0.5 * x[1]])

    for _ in range(4):
        a = rate(x)
        b = rate(x + h / 2 * a)
        c = rate(x + h / 2 * b)
        x = x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c))
    return x


def room(x, u):
    return x + 6e-4 * u - 0.06 * (x - 10)


def record(
    step, start, ends, rows=1500, hold=10, sensors=0, noise=0, delay=0, seed=0, control=None
):
    """Return rows of the reading and of the action that is sent in it: a random one that is held,
    plus `control` of the reading. Sensor noise is uniform, and the state's is normal."""
    rng, x, sent, table = np.random.default_rng(seed), np.array(start, float), [0.0] * delay, []
    for level in rng.uniform(*ends, rows // hold + 1).repeat(hold)[:rows]:
        reading = x + rng.uniform(-1, 1, len(x)) * sensors
        sent.append(level + (control(reading) if control else 0))
        table.append([*reading, sent[-1]])
        x = step(x, sent.pop(0)) + rng.normal(size=len(x)) * noise
    return np.array(table)


def motor_rows(step=None, **changes):
    return record(step or motor(), [0, 0], (0, 14), **{"sensors": [0.02, 0.2], **changes})


def room_rows(step=room, **changes):
    return record(step, [16], (0, 2000), **{"noise": 0.02, **changes})


def save(path, header, rows, period=None, digits="%.9g"):
    if period:
        header, rows = f"time,{header}", np.column_stack([np.arange(len(rows)) * period, rows])
    np.savetxt(path, rows, digits, ",", header=header, comments="")
    return path
