"""Judges a task's requirements on sets: at the samples and, for an ode, between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.expr.affine import Affine
from reqward.expr.numeric import Array
from reqward.expr.program import Program
from reqward.expr.sets import SETS, bounds, truth
from reqward.expr.tree import name
from reqward.task.task import INPUTS, Task
from reqward.task.timing import between_samples
from reqward.verify.loop.step import Sets
from reqward.verify.loop.taylor import Segment

_HALVINGS = 6  # of a segment's time


class Judge:
    def __init__(self, task: Task) -> None:
        assert task.plant
        self._task, self._plant, self._count = task, task.plant, len(task.requirements)
        self.names = [n for n in task.variables if not task.beyond_plant(name(n))]
        outputs = (*(r.condition for r in task.requirements), *map(name, self.names))
        self._run = Program(INPUTS, task.true_signals, outputs).function(SETS)
        self._windows = np.array([r.steps for r in task.requirements]).T[..., None]

    def _evaluate(self, sets: Sets) -> tuple[Any, Any, Any, Any]:
        action = sets.action[0] if self._plant.choices else sets.action
        outputs, memory = self._run(None, action, None, None, sets.true, sets.memory or None)
        holds, fails = np.empty((2, self._count, len(sets.true[0].low)), bool)
        for row, output in enumerate(outputs[: self._count]):
            holds[row], fails[row], *_ = truth(output)
        return holds, fails, outputs[self._count :], memory

    def sample(self, sets: Sets, step: int) -> tuple[Any, Any, Array, Sets]:
        """Return what surely holds and what surely fails, as (requirement, member); the bounds
        (low or high, variable, member); and the sets with their memory moved on."""
        holds, fails, values, memory = self._evaluate(sets)
        applies = (self._windows[0] <= step) & (step <= self._windows[1])
        ends = np.empty((2, len(values), holds.shape[1]))
        for row, value in enumerate(values):
            ends[0, row], ends[1, row] = bounds(value)
        return holds | ~applies, fails & applies, ends, replace(sets, memory=memory)

    def fails_at(self, states: Sequence[Affine], sets: Sets) -> Any:
        """Return (requirement, member) what surely fails in states between two samples."""
        return self._at(states, sets)[1]

    def _at(self, states: Sequence[Affine], sets: Sets) -> tuple[Any, Any]:
        return self._evaluate(replace(sets, true=[*states, *sets.true[len(states) :]]))[:2]

    def between(self, step: int, segment: Segment, sets: Sets) -> Any:
        """Return (requirement, member) what holds on a segment of the period after `step`."""
        held = np.ones((self._count, len(sets.true[0].low)), bool)
        windows: dict[tuple[float, float], list[int]] = {}
        for position, (first, last) in between_samples(self._task, step).items():
            if (first := max(first, segment.first)) <= (last := min(last, segment.last)):
                windows.setdefault((first, last), []).append(position)
        if not windows:
            return held
        roughly = self._at(segment.hull(), sets)[0]
        for window, positions in windows.items():
            doubted = np.zeros_like(held)
            doubted[positions] = ~roughly[positions]
            pending = [(*window, doubted, 0)]
            while pending:
                first, last, doubted, halvings = pending.pop()
                if not (doubted := doubted & held).any():
                    continue
                used = segment.symbols.used
                holds, fails = self._at(segment.part(first, last), sets)
                segment.symbols.used = used  # nothing of the part is kept
                doubted &= ~holds
                held &= ~(doubted & (fails | (halvings == _HALVINGS) | (first == last)))
                middle = (first + last) / 2
                pending += [
                    (a, b, doubted, halvings + 1) for a, b in ((first, middle), (middle, last))
                ]
        return held
