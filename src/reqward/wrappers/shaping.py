"""What the wrappers of one environment and of a vector share: the monitor and the reward."""

from __future__ import annotations

from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.monitor.episode import Monitor
from reqward.reward.methods import REWARDS, Reward, Settings
from reqward.spec.schema import METHODS
from reqward.spec.task import Task


class Shaping:
    """`reward` is None where the environment keeps its own."""

    def __init__(
        self, task: Task, method: str, gamma: float | None, base: Any, batched: bool
    ) -> None:
        if method not in METHODS:
            raise InputError(
                f'unknown method "{method}".', did_you_mean(method, METHODS, "Methods")
            )
        self.on_plant = task.plant is not None and getattr(base, "plant", None) == task.plant
        self.horizon = task.horizon or float("inf")
        self.texts = [r.text for r in task.requirements]
        self.reward: Reward | None = None
        if method != "env":
            task.target()
            self.reward = REWARDS[method](
                Settings(method, gamma, task.reward.comfort, task.reward.window)
            )
        trees = self.reward.trees if self.reward else None
        self.monitor = Monitor(task, on_plant=self.on_plant, batched=batched, summarise=trees)

    def begin(self, members: Any = None) -> None:
        if self.reward:
            self.reward.begin(self.monitor.summary, members)

    def pay(self, own: Any, terminated: Any, truncated: Any) -> tuple[Any, Any]:
        """Return the step's reward, and whether it terminates. An episode that has been scored
        as a whole does, even at a time limit: a learner must not expect more after it."""
        if not (reward := self.reward):
            return own, terminated
        done = terminated | truncated
        paid = reward.pay(self.monitor.summary, terminated, done)
        return paid, done if reward.scores_the_end else terminated
