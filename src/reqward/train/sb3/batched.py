"""Feeds a learner from one of our batched environments, with no loop over its members."""

from __future__ import annotations

from typing import NoReturn

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from reqward.expr.numeric import Mask
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3.vec_env import SeededVecEnv, members
from reqward.wrappers.gym_types import Info, Numbers, Vector, Wrapper
from reqward.wrappers.vector import monitor_of


class BatchedVecEnv(SeededVecEnv):
    """Resets a member in the step that ends its episode, as Stable-Baselines3 expects."""

    def __init__(self, env: Vector, feedback: Feedback) -> None:
        self._env, self._feedback = env, feedback
        self._monitor = monitor_of(env)
        space = env.single_action_space
        assert isinstance(space, gym.spaces.Box)
        self._centre, self._radius = (space.high + space.low) / 2, (space.high - space.low) / 2
        unit = gym.spaces.Box(-1, 1, space.shape, np.float32)
        super().__init__(env.num_envs, env.single_observation_space, unit)
        self._empty_infos: list[Info] = [{} for _ in range(env.num_envs)]

    def reset(self) -> Numbers:
        obs: Numbers = self._env.reset(seed=self.take_seed())[0]
        return obs

    def step_async(self, actions: Numbers) -> None:
        self._actions = self._centre + actions * self._radius

    def step_wait(self) -> VecEnvStepReturn:
        """A member whose episode ends while its action is repeated waits for the others."""
        total, over = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos = [*self._empty_infos]
        for _ in range(self._feedback.task.train.hold):
            obs, reward, terminated, truncated, _ = self._env.step(self._actions)
            total += np.where(over, 0, reward)
            if (done := (terminated | truncated) & ~over).any():
                self._count_violations(done)
                over |= done
            for member in np.flatnonzero(done):
                timed_out = not terminated[member]
                infos[member] = {
                    "terminal_observation": obs[member],
                    "TimeLimit.truncated": timed_out,
                }
        if over.any():
            obs = np.where(over[:, None], self._env.reset(options={"reset_mask": over})[0], obs)
        return obs, total, over, infos

    def _count_violations(self, done: Mask) -> None:
        monitor, violations = self._monitor, self._feedback.state.violations
        for requirement, result in zip(monitor.task.requirements, monitor.results(), strict=True):
            if requirement.text in violations:
                violations[requirement.text] += int(np.sum(done & np.logical_not(result)))

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        return [getattr(self._env, attr_name) for _ in members(self, indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> NoReturn:
        raise NotImplementedError("the members are rows of one environment")

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> NoReturn:
        raise NotImplementedError("the members are rows of one environment")

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in members(self, indices)]
