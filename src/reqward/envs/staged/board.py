"""What the worlds on a grid share: moves that walls block, and a picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from reqward.env_types import Frame, Info
from reqward.expr.numeric import Indices

Square = tuple[int, int]  # row and column
MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))  # right, left, up and down, as (row, column)
_SIDE = 24  # pixels


class MapEnv(gym.Env[Indices, np.int64]):
    """An agent on a map of characters, in which "#" is a wall and "." is empty."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, rows: Sequence[str], start: Square, render_mode: str | None) -> None:
        self.action_space, self.render_mode = gym.spaces.Discrete(4), render_mode
        self._shape, self._start, self._cell = (len(rows), len(rows[0])), start, start
        self._map = {(r, c): mark for r, row in enumerate(rows) for c, mark in enumerate(row)}

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Indices, Info]:
        super().reset(seed=seed)
        self._cell = self._start
        self._begin(options or {})
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[Indices, float, bool, bool, Info]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"an action is 0, 1, 2 or 3, not {action!r}")
        self._move(int(action))
        return self._observe(), 0.0, False, False, {}

    def _begin(self, options: Info) -> None:
        """Reset all but the agent."""

    def _move(self, action: int) -> None:
        there = self._cell[0] + MOVES[action][0], self._cell[1] + MOVES[action][1]
        if self._map.get(there, "#") != "#":
            self._cell = there

    def _observe(self) -> Indices:
        raise NotImplementedError

    def _marks(self) -> Mapping[Square, str]:
        return self._map

    def render(self) -> Frame | None:
        if not self.render_mode:
            return None
        image = Image.new("RGB", (self._shape[1] * _SIDE, self._shape[0] * _SIDE), "white")
        draw = ImageDraw.Draw(image)
        for (row, column), mark in self._marks().items():
            left, top = column * _SIDE, row * _SIDE
            box = left, top, left + _SIDE - 1, top + _SIDE - 1
            draw.rectangle(box, "#4a5568" if mark == "#" else "white")
            if (row, column) == self._cell:
                draw.ellipse(box, "#8fb8e8")
            if mark not in "#.":
                middle = left + _SIDE / 2, top + _SIDE / 2
                draw.text(middle, mark, "black", anchor="mm", font_size=16)
        return np.array(image)
