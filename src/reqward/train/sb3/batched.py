"""Feeds a learner from one of our batched environments, with no loop over its members."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from reqward.monitor.episode import Monitor
from reqward.train.reintrainer.coach import Coach
from reqward.wrappers.vector import Vector


class Batched(VecEnv):
    """Resets a member in the step that ends its episode, as Stable-Baselines3 expects."""

    def __init__(self, env: Vector, coach: Coach) -> None:
        self._env, self._coach = env, coach
        self._monitor: Monitor = env.monitor  # type: ignore[attr-defined]
        space: Any = env.single_action_space
        self._middle, self._reach = (space.high + space.low) / 2, (space.high - space.low) / 2
        unit = gym.spaces.Box(-1, 1, space.shape, np.float32)
        super().__init__(env.num_envs, env.single_observation_space, unit)
        self._nothing: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]

    def reset(self) -> Any:
        obs, _ = self._env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return obs

    def step_async(self, actions: Any) -> None:
        self._actions = self._middle + actions * self._reach

    def step_wait(self) -> Any:
        """A member whose episode ends while its action is held waits for the others."""
        total, over = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos = [*self._nothing]
        for _ in range(self._coach.task.train.hold):
            obs, reward, terminated, truncated, _ = self._env.step(self._actions)
            total += np.where(over, 0, reward)
            if (done := (terminated | truncated) & ~over).any():
                self._count(done)
                over |= done
            for member in np.flatnonzero(done):
                cut = not terminated[member]
                infos[member] = {"terminal_observation": obs[member], "TimeLimit.truncated": cut}
        if over.any():
            obs = np.where(over[:, None], self._env.reset(options={"reset_mask": over})[0], obs)
        return obs, total, over, infos

    def _count(self, done: Any) -> None:
        monitor, violations = self._monitor, self._coach.lessons.violations
        for requirement, result in zip(monitor.task.requirements, monitor.results(), strict=True):
            if requirement.text in violations:
                violations[requirement.text] += int(np.sum(done & np.logical_not(result)))

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("the members are rows of one environment")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        raise NotImplementedError("the members are rows of one environment")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
