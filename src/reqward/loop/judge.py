"""Judges a task's requirements on the last few states of a run, each known only to lie in a box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import name, number
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.loop.program import Loop
from reqward.task.task import Task


class SetJudge:
    """It runs the task's own loop, on a plant whose next state is just its noise: the next box."""

    def __init__(self, task: Task) -> None:
        assert task.plant
        plant, self._requirements, self.names = (
            task.plant,
            task.requirements,
            claims.variables(task),
        )
        self._size = size = len(plant.state)
        plant = replace(plant, dynamics=(number(0),) * size, continuous=False, observe=())
        plant = replace(
            plant, noise=((-1.0, 1.0),) * size, sensor_noise=(), delay=0, disturbances={}
        )
        reports = [*(r.condition for r in task.requirements), *map(name, self.names)]
        loop = Loop(plant, task.true_signals, control="given", reports=reports)
        self._encloser = Encloser(loop, None, np.array(task.state_units()))

    def __call__(
        self, states: Sequence[Array], actions: Sequence[Array], step: int
    ) -> tuple[Any, Any, Array]:
        """Given true states and the actions that led to them, as (item, low or high), return for
        the last, at this `step`: which requirements surely hold, which surely fail, and the
        variables' bounds as (low or high, variable). In the first state the action counts as 0."""
        given = np.hstack([np.array(states)[:, : self._size], actions])[1:]
        tube = self._encloser.enclose(states[0][None], len(given), disturbances=given).tube
        truths, bounds = np.split(tube[0, -1], [len(self._requirements)])
        applies = np.array([r.steps[0] <= step <= r.steps[1] for r in self._requirements], bool)
        holds, fails = (truths[:, LOW] == 1) | ~applies, (truths[:, HIGH] == 0) & applies
        return holds, fails, bounds[:, [LOW, HIGH]].T
