"""`reqward/OfficeWorld-v0` (Toro Icarte et al., 2022) and `reqward/MailOffice-v0` (PyCRM's)."""

from __future__ import annotations

import numpy as np
from gymnasium.spaces import MultiDiscrete

from reqward.env_types import Info
from reqward.envs.staged.board import MapEnv
from reqward.expr.numeric import Indices

# The walls lie between the cells, so a step across one passes over its door.
_OFFICE = (
    "#################",
    "#...#...#...#...#",
    "#.b...n...n...c.#",
    "#...#f..#...#...#",
    "##.###.###.###.##",
    "#...#...#...#...#",
    "#.n.#.g.#.e.#.n.#",
    "#...#...#...#...#",
    "##.###########.##",
    "#...#...#..f#...#",
    "#.a...n...n...d.#",
    "#...#...#...#...#",
    "#################",
)
_MAIL_OFFICE = (
    "#################",
    "#...#...#...#...#",
    "#.....C.........#",
    "#...#...#...#...#",
    "##.###.###.###.##",
    "#...#...#...#...#",
    "#.*.#.P.#.M.#.*.#",
    "#...#...#...#...#",
    "##.###########.##",
    "#...#...#...#...#",
    "#.....*...*.....#",
    "#...#...#...#...#",
    "#################",
)
_ROOM = 4  # characters from one wall to the next
_COMPASS = (2, 0, 3, 1)  # the board's moves for up, right, down and left


class OfficeWorldEnv(MapEnv):
    """The observation is [x, y], on 12 by 9 cells; the actions are up (+y), right, down, left."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_OFFICE, (10, 3), render_mode)
        self.observation_space = MultiDiscrete([12, 9])

    def _move(self, action: int) -> None:
        super()._move(_COMPASS[action])
        if self._cell[0] % _ROOM == 0 or self._cell[1] % _ROOM == 0:
            super()._move(_COMPASS[action])

    def _observe(self) -> Indices:
        row, column = (place - 1 - place // _ROOM for place in self._cell)
        return np.array([column, 8 - row], np.int64)


class MailOfficeEnv(MapEnv):
    """The observation is [row, column, empty]; the actions are right, left, up and down.

    The mail room holds 1 or 2 letters, or `options["letters"]`, and does not show how many. Each
    step that ends there takes one or, if none is left, sets `empty`.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_MAIL_OFFICE, (3, 11), render_mode)
        self.observation_space, self._letters = MultiDiscrete([*self._shape, 2]), 0

    def _begin(self, options: Info) -> None:
        self._letters = int(options.get("letters", self.np_random.integers(1, 3)))

    def _move(self, action: int) -> None:
        super()._move(action)
        self._letters -= self._map[self._cell] == "M"

    def _observe(self) -> Indices:
        return np.array([*self._cell, self._letters < 0], np.int64)
