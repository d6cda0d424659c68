"""What each planning environment supplies: pure functions over states that never change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from reqward.env_types import Info, Observations
from reqward.envs.planning.settings import PlanningSettings

Rng = np.random.Generator
S = TypeVar("S")  # a state
# An array, or a dictionary of them: the setting `observation` chooses.
Observed = Observations | Info
# A whole number on a board. For Stickbug a vector, or a dictionary of commands.
Action = ArrayLike | Mapping[str, object]


class World(ABC, Generic[S]):
    """The rules under one set of settings. A state is a hashable named tuple."""

    Keys: ClassVar[type[PlanningSettings]]
    settings: PlanningSettings
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def start(self, rng: Rng) -> S:
        """Draw the default start."""

    @abstractmethod
    def read(self, given: object, like: S) -> S:
        """Check a user's state or dictionary. What a dictionary leaves out is as in `like`."""

    def written(self, state: S) -> S | Info:
        """Return a state as irl-gym's dictionary, if it has one, for `get_actions`."""
        return state

    def kept(self, given: object) -> Info | None:
        """Return the part of a reset's `state` from which later resets start too."""
        return None

    @abstractmethod
    def actions(self, state: S) -> Sequence[Action]:
        """Return the actions that are worth trying."""

    @abstractmethod
    def advance(self, state: S, action: Action, rng: Rng | None) -> S:
        """Return the next state. Without `rng` it is the intended one: chance does not act."""

    @abstractmethod
    def reward(self, before: S, after: S) -> float: ...

    @abstractmethod
    def ended(self, state: S) -> bool: ...

    @abstractmethod
    def observe(self, state: S, rng: Rng) -> tuple[Observed, Info]:
        """Return the observation and the info, as new objects."""

    @abstractmethod
    def describe(self, state: S) -> str:
        """Return the state in one line."""

    @abstractmethod
    def draw(self, state: S) -> Image: ...
