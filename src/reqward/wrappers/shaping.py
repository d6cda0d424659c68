"""What the wrappers of one environment and of a vector share: the monitor and the reward."""

from __future__ import annotations

from typing import Any

from reqward.errors import InputError, did_you_mean, located
from reqward.monitor.episode import Monitor
from reqward.monitor.labelled import LabelledMonitor
from reqward.reward.counterfactual import Counterfactuals
from reqward.reward.methods import REWARDS, Potential, Reward, Settings
from reqward.task.events import Calls
from reqward.task.schema import METHODS
from reqward.task.task import Task


class Shaping:
    """`reward` is None where the environment keeps its own."""

    world_ended = False  # whether the environment itself terminated the latest step

    def __init__(
        self,
        task: Task,
        method: str,
        gamma: float | None,
        base: Any,
        batched: bool,
        counterfactual: bool = False,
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
        self.counterfactuals = self._counterfactuals(task, method) if counterfactual else None
        payer = self.counterfactuals or self.reward
        self.monitor = (LabelledMonitor if task.machine and Calls(task.machine).names else Monitor)(
            task, on_plant=self.on_plant, batched=batched, summarise=payer.trees if payer else None
        )

    def _counterfactuals(self, task: Task, method: str) -> Counterfactuals:
        if not task.machine:
            raise task.error("train", "counterfactual experience needs a machine.")
        if not isinstance(self.reward, Potential):
            fitting = ", ".join(key for key, kind in REWARDS.items() if issubclass(kind, Potential))
            raise task.error(
                "reward",
                f'counterfactual experience needs the machine\'s rewards, and "{method}" does not '
                "pay them.",
                f"Use {fitting}.",
            )
        with located(task.file, task.lines.get("machine")):
            return Counterfactuals(task.machine, self.reward)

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
