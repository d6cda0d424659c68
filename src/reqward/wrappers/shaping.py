"""What the wrappers of one environment and of a vector share: the reward's state."""

from __future__ import annotations

from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.monitor.episode import Monitor
from reqward.reward.hprs import potential
from reqward.spec.task import Task

METHODS = ("hprs", "env")


class Shaping:
    """A monitor, and the potential of its latest state."""

    def __init__(self, task: Task, method: str, base: Any, batched: bool) -> None:
        if method not in METHODS:
            raise InputError(
                f'unknown method "{method}".', did_you_mean(method, METHODS, "Methods")
            )
        self.on_plant = task.plant is not None and getattr(base, "plant", None) == task.plant
        self.monitor = Monitor(task, on_plant=self.on_plant, batched=batched)
        self.horizon = task.horizon or float("inf")
        self.shaped = method == "hprs"
        self.texts = [r.text for r in task.requirements]
        self._target = task.target() if self.shaped else 0
        self._safety, self._comfort = (
            [position for position, r in enumerate(task.requirements) if r.kind == kind]
            for kind in ("ensure", "encourage")
        )

    def potential(self) -> Any:
        if not self.shaped:
            return 0.0
        scores = self.monitor.grades
        safety, comfort = [scores[i] for i in self._safety], [scores[i] for i in self._comfort]
        return potential(safety, scores[self._target], comfort)
