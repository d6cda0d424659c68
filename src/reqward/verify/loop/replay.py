"""Turns a failing scenario into a counterexample, if it fails too in onnxruntime."""

from __future__ import annotations

import math

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.expr.curves import Array
from reqward.plant.model import ODE_STEPS
from reqward.policy.file import Policy
from reqward.verify.loop.simulate import Loop, Runs

_FINE = 3 * ODE_STEPS  # so Runge-Kutta's error is 81 times smaller
_AGREEMENT = 1e-2


def replay(loop: Loop, policy: Policy, scenario: Array, position: int) -> Trace | None:
    """An ode must fail with two step sizes, and by more than they differ."""
    plant = loop.plant
    act = policy.choose if plant.choices else policy.run
    runs = loop.run(act, scenario[None], record=True)
    if not runs.failed[position, 0]:
        return None
    if plant.continuous:
        coarse, runs = runs, loop.run(act, scenario[None], record=True, ode_steps=_FINE)
        if not runs.failed[position, 0] or not _agree(loop, coarse, runs, position):
            return None
    moment, size = _moment(runs, position), len(plant.state)
    states = _states(loop, runs, moment, _FINE)
    steps = len(states) - 1
    actions = runs.actions[:steps]
    noise, sensor_noise = (part[0, :steps].copy() for part in loop.disturbances(scenario[None]))
    noise[math.floor(moment) :] = 0  # it comes only at the end of a period
    values = loop.values(states, actions)[..., 0]
    return Trace(
        spec=loop.task.requirements[position].text,
        step=steps,
        time=round(moment * (plant.period or 1), 12),
        states=[state[0, :size].tolist() for state in states],
        actions=[[plant.choices[a[0]]] if plant.choices else a[0].tolist() for a in actions],
        variables=dict(zip(loop.monitor.names, values.T.tolist(), strict=True)),
        parameters=dict(zip(plant.uncertain, scenario[size:].tolist(), strict=False)) or None,
        noise=noise.tolist() if np.any(plant.noise) else None,
        sensor_noise=sensor_noise.tolist() if np.any(plant.sensor_noise) else None,
    )


def _moment(runs: Runs, position: int) -> float:
    """Return the time of the failure, in steps."""
    return min(int(runs.steps[0]), float(runs.breaks[position, 0]))


def _states(loop: Loop, runs: Runs, moment: float, ode_steps: int) -> list[Array]:
    step = math.floor(moment)
    states, share = runs.states[: step + 1], moment - step
    if not share or step >= len(runs.actions):
        return states
    grid = np.linspace(0, share, math.ceil(share * ode_steps) + 1)
    return [*states, loop.simulator.path(states[-1], runs.actions[step], grid)[-1]]


def _agree(loop: Loop, coarse: Runs, fine: Runs, position: int) -> bool:
    moment, rooms = _moment(fine, position), (coarse.room[position, 0], fine.room[position, 0])
    first, second = (
        _states(loop, coarse, moment, ODE_STEPS)[-1],
        _states(loop, fine, moment, _FINE)[-1],
    )
    clear = rooms[0] == rooms[1] or abs(rooms[0] - rooms[1]) <= abs(rooms[1])
    return bool(clear and np.abs(first - second).max() <= _AGREEMENT * (1 + np.abs(second).max()))
