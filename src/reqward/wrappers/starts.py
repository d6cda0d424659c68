"""Starts an environment's episodes in the task's start set."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from reqward.errors import did_you_mean
from reqward.expr.numeric import Array
from reqward.loop.simulator import Simulator
from reqward.task.task import Task
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Sample,
    Wrapper,
)


class FromStartSet(Wrapper):
    """Sets the attribute that `env_state` names: to `options["state"]`, or to a random start."""

    def __init__(self, env: Env, task: Task) -> None:
        super().__init__(env)
        assert task.plant and task.plant.env_state  # noqa: PT018
        self._task, self._plant, self._attribute = task, task.plant, task.plant.env_state
        self._simulator = Simulator(task.plant, batched=False)

    @property
    def true_state(self) -> Array:
        """The environment's state, as the plant orders it."""
        try:
            state = np.array(self.env.get_wrapper_attr(self._attribute), np.float64).ravel()
        except (AttributeError, TypeError, ValueError):
            public = [n for n in vars(self.env.unwrapped) if n[0] != "_" and n != self._attribute]
            raise self._task.error(
                "plant",
                f'env_state: the environment has no attribute "{self._attribute}" with numbers.',
                did_you_mean(self._attribute, public, "Attributes"),
            ) from None
        if len(state) != len(self._plant.state):
            raise self._task.error(
                "plant",
                f"env_state holds {len(state)} numbers, but the plant has "
                f"{len(self._plant.state)} states.",
            )
        return state

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        options = dict(options or {})
        state = options.pop("state", None)
        obs, info = self.env.reset(seed=seed, options=options or None)
        size = len(self.true_state)
        if state is None and not self._task.start:
            return obs, info
        if state is None:
            state = self.np_random.uniform(*np.array(self._task.start_box())[:size].T)
        shape = np.shape(self.env.get_wrapper_attr(self._attribute))
        self.env.set_wrapper_attr(self._attribute, np.array(state, np.float64).reshape(shape))
        observed = self._simulator.observe(np.append(state, self._plant.nominal))
        return gym.spaces.unflatten(self.observation_space, observed), info
