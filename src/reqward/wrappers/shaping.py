"""What the wrappers of one environment and of a vector share: the monitor and the reward."""

from __future__ import annotations

from typing import Any, Protocol, cast

from reqward.errors import InputError, did_you_mean, located
from reqward.expr.numeric import Mask
from reqward.monitor.episode import Monitor
from reqward.monitor.labelled import LabelledMonitor
from reqward.reward.counterfactual import Counterfactuals
from reqward.reward.methods import REWARDS, Potential, Reward, RewardSettings
from reqward.task.events import Calls
from reqward.task.schema import METHODS
from reqward.task.task import Task
from reqward.wrappers.gym_types import Env, Vector


class _PlantEnv(Protocol):
    @property
    def plant_state(self) -> object: ...


class Shaping:
    """`base` is the unwrapped environment. `reward` is None where that keeps its own."""

    world_ended = False  # whether the environment itself terminated the latest step

    def __init__(
        self,
        task: Task,
        method: str,
        gamma: float | None,
        base: Env | Vector,
        batched: bool,
        counterfactual: bool = False,
    ) -> None:
        if method not in METHODS:
            raise InputError(
                f'unknown method "{method}".', did_you_mean(method, METHODS, "Methods")
            )
        on_plant = task.plant is not None and getattr(base, "plant", None) == task.plant
        self._plant_env = cast(_PlantEnv, base) if on_plant else None
        self.horizon = task.horizon or float("inf")
        self.texts = [r.text for r in task.requirements]
        self.reward: Reward | None = None
        if method != "env":
            task.target()
            self.reward = REWARDS[method](
                RewardSettings(method, gamma, task.reward.comfort, task.reward.window)
            )
        self.counterfactuals = self._counterfactuals(task, method) if counterfactual else None
        payer = self.counterfactuals or self.reward
        self.monitor = (LabelledMonitor if task.machine and Calls(task.machine).names else Monitor)(
            task, on_plant=on_plant, batched=batched, summarise=payer.trees if payer else None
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

    def true_state(self) -> object:
        """Return the plant's state, or None unless the environment is the task's plant."""
        return None if self._plant_env is None else self._plant_env.plant_state

    def begin(self, members: Mask | None = None) -> None:
        if self.reward:
            self.reward.begin(self.monitor.summary, members)

    def pay(self, env_reward: Any, terminated: Any, truncated: Any) -> tuple[Any, Any]:
        """Return the step's reward, and whether it terminates. An episode that has been scored
        as a whole does, even at a time limit: a learner must not bootstrap beyond it.

        The values are Python's for one environment, and arrays (member,) for a vector.
        """
        if not (reward := self.reward):
            return env_reward, terminated
        done = terminated | truncated
        paid = reward.pay(self.monitor.summary, terminated, done)
        return paid, done if reward.scores_the_end else terminated
