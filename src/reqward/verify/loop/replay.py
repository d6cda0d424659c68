"""Turns a failing scenario into a counterexample, if it fails too in onnxruntime."""

from __future__ import annotations

import math

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.plant.model import ODE_STEPS
from reqward.policy.file import Policy
from reqward.verify.loop.confirm import confirmed
from reqward.verify.loop.simulate import Loop, Runs

_GRACE = 1.0  # seconds past the deadline, so that a failure found at the last moment still counts


def replay(
    loop: Loop, policy: Policy, scenario: Array, position: int, deadline: float
) -> Trace | None:
    """The failure of an ode must also be certain from validated bounds."""
    plant, size, deadline = loop.plant, len(loop.plant.state), deadline + _GRACE
    runs = loop.run(policy.choose if plant.choices else policy.run, scenario[None], deadline, True)
    if not runs.failed[position, 0]:
        return None
    moment = min(int(runs.steps[0]), float(runs.breaks[position, 0]))
    states = _states(loop, runs, moment)
    if plant.continuous and not confirmed(
        loop, policy.network, scenario, position, moment, states[-1][0], deadline
    ):
        return None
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


def _states(loop: Loop, runs: Runs, moment: float) -> list[Array]:
    step = math.floor(moment)
    states, share = runs.states[: step + 1], moment - step
    if not share:
        return states
    grid = np.linspace(0, share, 10 * math.ceil(share * ODE_STEPS) + 1)
    return [*states, loop.simulator.path(states[-1], runs.actions[step], grid)[-1]]
