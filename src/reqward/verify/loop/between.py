"""Watches a simulated ode between its samples, where each `ensure` must hold as well."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.expr.numeric import ARRAYS, Array
from reqward.expr.program import Program
from reqward.monitor import scores
from reqward.plant.model import Simulator
from reqward.task.task import INPUTS, Task
from reqward.task.timing import between_samples


class Between:
    """Follows one batch of runs from their start. prev(x) is x at the sample before."""

    def __init__(self, task: Task, simulator: Simulator, steps: int) -> None:
        self._task, self._simulator = task, simulator
        self._grid = np.linspace(0, 1, steps + 1)
        if np.any(simulator.plant.noise):  # the sample shows the state only after the noise
            self._grid = np.append(self._grid, 1 - 1e-6)
        conditions = [r.condition for r in task.requirements]
        outputs = (*conditions, *map(scores.room, conditions))
        self._run = Program(INPUTS, task.true_signals, outputs).function(ARRAYS)
        self._memory: Any = None
        self._action: Any = None

    def step(self, step: int, true: Array, action: Any) -> tuple[Array, Array, Array]:
        """Return the state one period on, and for each requirement and member its least room on
        the way, and the time in steps at which it first failed."""
        before, self._action = np.zeros_like(action) if step == 0 else self._action, action
        _, self._memory = self._run(None, before, None, None, true, self._memory)
        count, windows = len(self._task.requirements), between_samples(self._task, step)
        grid = np.union1d(self._grid, np.ravel(list(windows.values())))
        path = self._simulator.path(true, action, grid)
        room, breaks = np.full((2, count, len(true)), np.inf)
        if windows:
            states, shares = np.concatenate(path[:-1]), grid[1:-1, None]
            memory = [np.tile(x, len(shares)) if np.size(x) > 1 else x for x in self._memory]
            actions = np.concatenate([action] * len(shares))
            outputs, _ = self._run(None, actions, None, None, states, memory)
            for position, (first, last) in windows.items():
                holds, margin = (
                    np.broadcast_to(outputs[row], len(states)).reshape(len(shares), -1)
                    for row in (position, count + position)
                )
                applies = (first <= shares) & (shares <= last) & ~np.isnan(margin)
                room[position] = np.where(applies, margin, np.inf).min(axis=0)
                breaks[position] = np.where(applies & ~holds, step + shares, np.inf).min(axis=0)
        return path[-1], room, breaks
