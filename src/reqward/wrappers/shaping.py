"""What the wrappers of one environment and of a vector share: the reward's state."""

from __future__ import annotations

from functools import partial
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.expr.tree import Expr
from reqward.monitor.episode import Monitor
from reqward.reward.hprs import potential
from reqward.spec.task import Task

METHODS = ("hprs", "env")


class Shaping:
    """A monitor whose `summary` is the potential."""

    def __init__(self, task: Task, method: str, base: Any, batched: bool) -> None:
        if method not in METHODS:
            raise InputError(
                f'unknown method "{method}".', did_you_mean(method, METHODS, "Methods")
            )
        self.on_plant = task.plant is not None and getattr(base, "plant", None) == task.plant
        self.horizon = task.horizon or float("inf")
        self.shaped = method == "hprs"
        self.texts = [r.text for r in task.requirements]
        kinds = [r.kind for r in task.requirements]
        psi = partial(_potential, kinds, task.target()) if self.shaped else None
        self.monitor = Monitor(task, on_plant=self.on_plant, batched=batched, summarise=psi)


def _potential(kinds: list[str], target: int, scores: list[Expr]) -> Any:
    safety, comfort = (
        [score for score, kind in zip(scores, kinds, strict=True) if kind == wanted]
        for wanted in ("ensure", "encourage")
    )
    return potential(safety, scores[target], comfort)
