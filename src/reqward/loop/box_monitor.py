"""Evaluates a task's requirements on the last few states of a run, each known only as a box."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reqward.expr.tree import name, number
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.program import Loop
from reqward.task.task import Task


def box_monitor(task: Task) -> Encloser:
    """Return an encloser that takes a run's states as its disturbances.

    It is the task's own loop, on a plant whose next state is just its noise. So a step's
    disturbances are the next state and the action that led to it; in the first state the action
    counts as 0. It reports each requirement's condition, then the `claims.variables`.
    """
    assert task.plant
    size = len(task.plant.state)
    plant = replace(task.plant, dynamics=(number(0),) * size, continuous=False, observe=())
    plant = replace(plant, noise=((-1.0, 1.0),) * size, sensor_noise=(), delay=0, disturbances={})
    reports = [*(r.condition for r in task.requirements), *map(name, claims.variables(task))]
    loop = Loop(plant, task.true_signals, control="given", reports=reports)
    return Encloser(loop, None, np.array(task.state_units()))
