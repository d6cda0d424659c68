"""Turns a counterexample back into the scenario of a closed task's loop."""

from __future__ import annotations

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.loop import claims
from reqward.loop.episodes import Scenarios
from reqward.task.task import Task


def scenario_of(task: Task, trace: Trace, horizon: int) -> Scenarios:
    """Return the trace's scenario, for `horizon` steps. After the trace's end there is no noise,
    and the references hold."""
    plant, loop, start = task.plant, claims.closed_loop(task), claims.start_box(task)[:, 0]
    assert plant
    states = np.array(trace.states)
    start[: states.shape[1]] = states[0]
    start[len(plant.state) :] = [*(trace.parameters or {}).values()]
    added = np.zeros((horizon, len(plant.state) + len(plant.observe)))
    for first, noise in ((0, trace.noise), (len(plant.state), trace.sensor_noise)):
        rows = np.array(noise or np.zeros((0, 0)))[:horizon]
        added[: len(rows), first : first + rows.shape[1]] = rows
    disturbances = np.zeros((horizon, len(loop.noise)))
    disturbances[:, : len(loop.noisy)] = added[:, loop.noisy]
    if trace.disturbances:
        rows = np.hstack([*trace.disturbances.values()])[:horizon]
        disturbances[: len(rows), loop.disturbance_slice] = rows
    later = states[np.minimum(np.arange(1, horizon + 1), len(states) - 1)]
    disturbances[:, loop.disturbance_slice.stop :] = later[
        :, [*map(plant.state.index, plant.draws)]
    ]
    return Scenarios(start[:, None], disturbances.clip(*loop.noise.T)[..., None])
