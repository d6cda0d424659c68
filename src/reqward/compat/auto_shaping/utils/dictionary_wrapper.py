"""Names the entries of an observation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.core import ActType
from gymnasium.spaces import Box
from numpy.typing import NDArray

from reqward.env_types import Info
from reqward.errors import InputError

_Vector = NDArray[np.number]


class DictWrapper(gym.Wrapper[Any, ActType, _Vector, ActType], gym.utils.RecordConstructorArgs):
    """Turns a vector into a dictionary, with an array of one number for each of `variables`.

    `extractor_fn(obs, terminated, info)` may make that dictionary instead.
    """

    def __init__(
        self,
        env: gym.Env[_Vector, ActType],
        variables: Sequence[str],
        extractor_fn: Callable[[_Vector, bool, Info], Info] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, variables=variables, extractor_fn=extractor_fn
        )
        super().__init__(env)
        box = env.observation_space
        if not isinstance(box, Box) or len(box.shape) != 1 or box.shape[0] < len(variables):
            raise InputError(
                f"{len(variables)} names need a vector of at least as many numbers, not {box}.",
                "Name fewer, or put gymnasium.wrappers.FlattenObservation beneath this wrapper.",
            )
        self._entries = {name: slice(k, k + 1) for k, name in enumerate(variables)}
        self._extractor = extractor_fn
        self.observation_space = gym.spaces.Dict(
            {
                name: Box(box.low[entry], box.high[entry], dtype=box.low.dtype.type)
                for name, entry in self._entries.items()
            }
        )

    def _named(self, obs: _Vector, terminated: bool, info: Info) -> Info:
        if self._extractor:
            return self._extractor(obs, terminated, info)
        return {name: obs[entry].copy() for name, entry in self._entries.items()}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._named(obs, False, info), info

    def step(self, action: ActType) -> tuple[Info, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._named(obs, terminated, info), reward, terminated, truncated, info
