"""`reqward/LetterWorld-v0` (Bester et al., "Counting Reward Automata")."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import MultiDiscrete

from reqward.env_types import Info
from reqward.envs.staged.board import MapEnv, Square
from reqward.expr.numeric import Indices

_MAP = (".......", ".A...C.", ".......")
_LETTER, _START = (1, 1), (1, 3)


class LetterWorldEnv(MapEnv):
    """The observation is [switched, row, column]; the actions are right, left, up and down.

    Each step that ends on A switches it to B for good, with probability 1/2.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_MAP, _START, render_mode)
        self.observation_space, self._switched = MultiDiscrete([2, *self._shape]), False

    def _begin(self, options: Info) -> None:
        self._switched = False

    def _move(self, action: int) -> None:
        super()._move(action)
        if self._cell == _LETTER and not self._switched:
            self._switched = self.np_random.random() < 0.5

    def _observe(self) -> Indices:
        return np.array([self._switched, *self._cell], np.int64)

    def _marks(self) -> Mapping[Square, str]:
        return self._map | {_LETTER: "B" if self._switched else "A"}
