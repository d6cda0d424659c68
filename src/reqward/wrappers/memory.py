"""Appends the controller's memory to the observation."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from reqward.monitor.memory import ControllerMemory
from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.wrappers.flat import extended_space, flat_array
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Numbers,
    Sample,
    StepResult,
    Wrapper,
)
from reqward.wrappers.internals import record_arguments


class RememberingEnv(Wrapper, gym.utils.RecordConstructorArgs):
    """It is outside all noise and delay, so the memory reads what the controller sees and gives."""

    def __init__(self, env: Env, task: Task | str) -> None:
        task = parse_task(task) if isinstance(task, str) else task
        record_arguments(self, task=task.recorded)
        gym.Wrapper.__init__(self, env)
        self._memory, self._inner_space = ControllerMemory(task), env.observation_space
        ends = np.full(len(task.memory), np.inf)
        self.observation_space = extended_space(self._inner_space, task, -ends, ends)

    def _observe(self, obs: Sample) -> Numbers:
        flat = flat_array(self._inner_space, obs)
        self._latest = gym.spaces.unflatten(self._inner_space, flat.copy())
        return np.concatenate((flat, self._memory.values), dtype=self.observation_space.dtype)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._memory.reset()
        return self._observe(obs), info

    def step(self, action: Sample) -> StepResult:
        self._memory.update(self._latest, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(obs), reward, terminated, truncated, info
