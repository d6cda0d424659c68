"""What the four worlds of cells share: their settings, poses, goal and picture."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import Field

from reqward.env_types import Info
from reqward.envs.planning.settings import Chance, PlanningSettings, Positive
from reqward.envs.planning.world import World
from reqward.errors import InputError

BLUE, GREEN, RED, ORANGE = (30, 90, 220), (20, 170, 60), (220, 30, 30), (245, 150, 30)
_PIXELS = 8192  # on a side of a picture
Side = Annotated[int, Field(ge=1, le=1000)]
Pose = Sequence[Any] | NDArray[Any]  # as a user gave it
P = TypeVar("P", bound=tuple[object, ...])  # a state, which begins with x and y


class BoardSettings(PlanningSettings):
    dimensions: tuple[Side, Side] = (40, 40)
    goal: tuple[int, int] | None = None  # a quarter of the way along each side
    p: Chance = 0.1
    r_radius: Positive = 5.0
    r_range: tuple[float, float] = (-0.01, 1.0)
    cell_size: Annotated[int, Field(ge=1)] = 5
    observation: Literal["full", "local"] = "full"


class Board(World[P]):
    settings: BoardSettings

    def __init__(self, settings: BoardSettings) -> None:
        self.settings = settings
        self.width, self.height = size = settings.dimensions
        self.centre = round(self.width / 2), round(self.height / 2)
        goal = settings.goal or (round(self.width / 4), round(self.height / 4))
        self.goal = whole_numbers("the goal", goal, size)

    def distance(self, x: int, y: int) -> float:
        return math.hypot(x - self.goal[0], y - self.goal[1])

    def local(self, x: int, y: int) -> tuple[float, float, float, float, float]:
        """Return x, y, the distance to the goal and the unit vector to it, which there is 0."""
        far = self.distance(x, y)
        return x, y, far, (self.goal[0] - x) / (far or 1), (self.goal[1] - y) / (far or 1)

    def local_space(self, signed: int) -> spaces.Box:
        """Return the space of x, y, the distance, and `signed` numbers from -1 to 1."""
        high = [self.width - 1, self.height - 1, math.hypot(self.width, self.height)] + [1] * signed
        return spaces.Box(
            np.array([0, 0, 0] + [-1] * signed, np.float32), np.array(high, np.float32)
        )

    def ended(self, state: P) -> bool:
        return state[:2] == self.goal

    @abstractmethod
    def pose(self, given: object) -> Pose:
        """Return the pose, unchecked, of a state or a dictionary."""

    def kept(self, given: object) -> Info | None:
        return {"pose": tuple(self.pose(given))}

    @abstractmethod
    def cell_reward(self, x: int, y: int) -> float:
        """Return the part of the reward that depends only on the cell reached."""

    @cached_property
    def _cells(self) -> Image.Image:
        """The darker a cell, the more it pays. y points up."""
        size = self.width * self.settings.cell_size, self.height * self.settings.cell_size
        if max(size) > _PIXELS:
            cause = f"a picture of {size[0]} x {size[1]} pixels is over the limit of {_PIXELS}."
            raise InputError(cause, "Lower cell_size.")
        rows = reversed(range(self.height))
        cell_reward = np.array([[self.cell_reward(x, y) for x in range(self.width)] for y in rows])
        shades = 255 - 150 * (cell_reward - cell_reward.min()) / (np.ptp(cell_reward) or 1)
        cells = Image.fromarray(shades.astype(np.uint8))
        return cells.resize(size, Image.Resampling.NEAREST).convert("RGB")

    def canvas(self) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        return (picture := self._cells.copy()), ImageDraw.Draw(picture)

    def pixels(
        self, x: int, y: int, corners: Sequence[tuple[float, float]]
    ) -> list[tuple[float, float]]:
        """Return the pixels of points in a cell, whose sides are at -1 and 1."""
        size = self.settings.cell_size
        left, top, half = x * size, (self.height - 1 - y) * size, (size - 1) / 2
        return [(left + half * (1 + dx), top + half * (1 - dy)) for dx, dy in corners]

    def mark_goal(self, pen: ImageDraw.ImageDraw, state: P) -> None:
        diamond = self.pixels(self.goal[0], self.goal[1], [(1, 0), (0, 1), (-1, 0), (0, -1)])
        pen.polygon(diamond, RED if self.ended(state) else GREEN)


def pose_in(given: object) -> Pose:
    """Return the "pose" of a user's dictionary, whose entries are not yet checked."""
    pose = given.get("pose") if isinstance(given, Mapping) else None
    if not isinstance(pose, Sequence | np.ndarray):
        raise InputError(
            f"{given!r:.60} is no state of this environment.",
            'Pass what get_state() returns, or a dictionary such as {"pose": [20, 20]}.',
        )
    return pose


def whole_numbers(what: str, values: Pose, limits: tuple[int, ...]) -> tuple[int, ...]:
    """Return `values` as integers, each from 0 to below its limit."""
    try:
        numbers = tuple(map(int, values))
        if all(n == v and 0 <= n < top for n, v, top in zip(numbers, values, limits, strict=True)):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{what} {np.array(values, object).tolist()} is off the grid.",
        f"It takes whole numbers, from {[0] * len(limits)} to {[top - 1 for top in limits]}.",
    )


def chosen(action: Any, allowed: range) -> int:
    """Return an action, which may be any kind of integer, as a plain one."""
    try:
        if (number := operator.index(action)) in allowed:
            return number
    except TypeError:
        pass
    raise InputError(f"the action {action!r} is not one of {list(allowed)}.")
