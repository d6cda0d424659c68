"""Names the entries of an observation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Box

from reqward.errors import InputError


class DictWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Turns a vector into a dictionary, with an array of one number for each of `variables`.

    `extractor_fn(obs, terminated, info)` may make that dictionary instead.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        variables: Sequence[str],
        extractor_fn: Callable[[Any, bool, Any], Any] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, variables=variables, extractor_fn=extractor_fn
        )
        gym.Wrapper.__init__(self, env)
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

    def _named(self, obs: Any, terminated: bool, info: Any) -> Any:
        if self._extractor:
            return self._extractor(obs, terminated, info)
        return {name: obs[entry].copy() for name, entry in self._entries.items()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._named(obs, False, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._named(obs, terminated, info), reward, terminated, truncated, info
