"""Shows the controller's memory after the observation."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, flatten, flatten_space

from reqward.monitor.memory import Memory
from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.wrappers.given import check_observations
from reqward.wrappers.single import Env
from reqward.wrappers.vector_info import Info


class RememberingEnv(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """It goes around all noise and delay, so it has what the controller has."""

    def __init__(self, env: Env, task: Task | str) -> None:
        task = parse_task(task) if isinstance(task, str) else task
        gym.utils.RecordConstructorArgs.__init__(self, task=task.recorded, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._memory, self._ground = Memory(task), env.observation_space
        with task.at("env"):
            check_observations(self._ground)
        flat: Any = flatten_space(self._ground)
        dtype: Any = np.float64 if flat.dtype == np.float64 else np.float32
        ends = np.full(len(task.memory), np.inf)
        low, high = np.r_[flat.low, -ends].astype(dtype), np.r_[flat.high, ends].astype(dtype)
        self.observation_space = Box(low, high, dtype=dtype)

    def _observe(self, obs: Any) -> Any:
        flat: Any = flatten(self._ground, obs)
        self._latest = gym.spaces.unflatten(self._ground, flat.copy())
        return np.concatenate((flat, self._memory.values), dtype=self.observation_space.dtype)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._memory.reset()
        return self._observe(obs), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        self._memory.update(self._latest, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(obs), reward, terminated, truncated, info
