"""What each planning environment supplies: pure functions over states that never change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import numpy as np
from PIL.Image import Image

from reqward.envs.planning.settings import Settings

Info = dict[str, Any]
Rng = np.random.Generator
S = TypeVar("S")


class World(ABC, Generic[S]):
    """The rules under one set of settings. A state is a hashable named tuple."""

    Keys: ClassVar[type[Settings]]
    settings: Settings
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def start(self, rng: Rng) -> S:
        """Draw the default start."""

    @abstractmethod
    def read(self, given: Any, like: S) -> S:
        """Check a user's state or dictionary. What a dictionary leaves out is as in `like`."""

    def written(self, state: S) -> Any:
        """Return what `get_actions` says of a state to a caller that speaks in dictionaries."""
        return state

    def kept(self, given: Any) -> Info | None:
        """Return the part of a reset's `state` from which later resets start too."""
        return None

    @abstractmethod
    def actions(self, state: S) -> list[Any]:
        """Return the actions that are worth trying."""

    @abstractmethod
    def advance(self, state: S, action: Any, rng: Rng | None) -> S:
        """Return the next state. Without `rng` it is the intended one: chance does not act."""

    @abstractmethod
    def reward(self, before: S, after: S) -> float: ...

    @abstractmethod
    def ended(self, state: S) -> bool: ...

    @abstractmethod
    def observe(self, state: S, rng: Rng) -> tuple[Any, Info]:
        """Return the observation and the info, as new objects."""

    @abstractmethod
    def describe(self, state: S) -> str:
        """Return the state in one line."""

    @abstractmethod
    def draw(self, state: S) -> Image: ...
