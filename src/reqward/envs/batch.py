"""Makes a world that is written once, on arrays, into a single and a vector environment."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from reqward.env_types import ActionArray, Frame, Info, Observations
from reqward.expr.numeric import Array, Mask


class Batch(ABC):
    """`size` copies of a world. Every array has one row per member.

    A public attribute that is an array of `size` numbers is a parameter, which a task may
    draw afresh for each episode. The spaces are those of one member.
    """

    size: int
    observation_space: gym.Space[Observations]
    action_space: gym.Space[Any]

    @abstractmethod
    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        """Begin a new episode for the members that the mask selects, and leave the others."""

    @abstractmethod
    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        """Advance every member. Return the rewards, and which episodes have terminated."""

    @abstractmethod
    def observe(self) -> tuple[Observations, Info]:
        """Return the observations and the info, as new arrays. This changes nothing."""

    def frame(self, member: int) -> Frame:
        """Return a picture of one member."""
        raise NotImplementedError


class BatchEnv(gym.Env[Observations, ArrayLike]):
    """A batch of one."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    _ALL_MEMBERS = np.ones(1, bool)

    def __init__(self, batch: Batch, render_mode: str | None = None) -> None:
        self.batch, self.render_mode = batch, render_mode
        self.observation_space, self.action_space = batch.observation_space, batch.action_space

    def _observe(self) -> tuple[Observations, Info]:
        obs, info = self.batch.observe()
        return obs[0], {key: value[0] for key, value in info.items()}

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        self.batch.reset(self.np_random, self._ALL_MEMBERS, options or {})
        return self._observe()

    def step(self, action: ArrayLike) -> tuple[Observations, float, bool, bool, Info]:
        reward, terminated = self.batch.step(self.np_random, np.asarray(action)[None])
        obs, info = self._observe()
        return obs, float(reward[0]), bool(terminated[0]), False, info

    def render(self) -> Frame | None:
        return self.batch.frame(0) if self.render_mode else None


class BatchVectorEnv(VectorEnv[Observations, ArrayLike, Array | Mask]):
    """Steps all members in one pass. It resets on the next step, or by `reset_mask`."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, **BatchEnv.metadata}  # noqa: RUF012

    def __init__(
        self, batch: Batch, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        self.batch, self.num_envs, self.render_mode = batch, batch.size, render_mode
        self.single_observation_space = batch.observation_space
        self.single_action_space = batch.action_space
        self.observation_space = batch_space(batch.observation_space, batch.size)
        self.action_space = batch_space(batch.action_space, batch.size)
        self._limit = max_episode_steps if max_episode_steps and max_episode_steps > 0 else np.inf
        self._steps, self._ended = np.zeros(batch.size), np.zeros(batch.size, bool)

    def _begin(self, members: Mask, options: Info) -> None:
        self.batch.reset(self.np_random, members, options)
        self._steps[members], self._ended = 0, self._ended & ~members

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        options = dict(options or {})
        self._begin(options.pop("reset_mask", np.ones(self.num_envs, bool)), options)
        return self.batch.observe()

    def step(self, actions: ArrayLike) -> tuple[Observations, Array, Mask, Mask, Info]:
        restarting = self._ended
        reward, terminated = self.batch.step(self.np_random, np.asarray(actions))
        self._steps += 1
        if restarting.any():
            self._begin(restarting, {})
            reward, terminated = np.where(restarting, 0.0, reward), terminated & ~restarting
        truncated = self._steps >= self._limit
        self._ended = terminated | truncated
        obs, info = self.batch.observe()
        return obs, reward, terminated, truncated, info

    def render(self) -> tuple[Frame, ...] | None:
        return tuple(map(self.batch.frame, range(self.num_envs))) if self.render_mode else None
