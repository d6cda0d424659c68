"""`reqward/Sailing-v0`, a boat under a changing wind, and `SailingBR-v0`, whose rudder breaks."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from reqward.env_types import Info, Observations
from reqward.envs.planning import board
from reqward.envs.planning.board import Board, BoardSettings, Pose, chosen, pose_in, whole_numbers
from reqward.envs.planning.env import PlanningEnv
from reqward.envs.planning.settings import Chance
from reqward.envs.planning.world import Action, Observed, Rng
from reqward.errors import InputError

DIRECTIONS = ((0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1))  # clockwise
_UNITS = [(x / math.hypot(x, y), y / math.hypot(x, y)) for x, y in DIRECTIONS]
_ARROWS = [
    [(x, y), (-0.7 * x - 0.6 * y, -0.7 * y + 0.6 * x), (-0.7 * x + 0.6 * y, -0.7 * y - 0.6 * x)]
    for x, y in _UNITS
]
_SHOAL = 10  # cells from the edge, within which a step costs more
_DEEP_REWARD, _SHOAL_REWARD = -0.01, -0.11
_GOAL_BONUS = 100  # what the goal pays above the peak of the slope around it


class Voyage(NamedTuple):
    x: int
    y: int
    heading: int
    rudder: int  # the turn that is lost: -1 for left, 1 for right, or 0
    wind: bytes  # the direction in cell (x, y) is at x * height + y


class SailingSettings(BoardSettings):
    r_range: tuple[float, float] = (-400.0, 1100.0)


class Sea(Board[Voyage]):
    Keys = SailingSettings
    LEFT: ClassVar[int] = 0  # the first action; straight on and right follow
    settings: SailingSettings

    def __init__(self, settings: SailingSettings) -> None:
        super().__init__(settings)
        self._actions = range(self.LEFT, self.LEFT + 3)
        self.action_space = spaces.Discrete(3, start=self.LEFT)
        local = settings.observation == "local"
        self.observation_space = self.local_space(7) if local else spaces.Dict(self._parts())

    def _parts(self) -> dict[str, spaces.Space[Any]]:
        pose = spaces.Box(0, np.array([self.width - 1, self.height - 1, 7]), dtype=np.int64)
        return {"pose": pose, "wind": spaces.Box(0, 7, self.settings.dimensions, np.int8)}

    def start(self, rng: Rng) -> Voyage:
        wind = rng.integers(8, size=self.width * self.height, dtype=np.int8)
        return Voyage(*self.centre, int(rng.integers(8)), 0, wind.tobytes())

    def pose(self, given: object) -> Pose:
        return given[:3] if isinstance(given, Voyage) else pose_in(given)

    def read(self, given: Any, like: Voyage) -> Voyage:
        pose, size = self.pose(given), self.settings.dimensions
        pose = (*pose, like.heading) if len(pose) == 2 else pose
        x, y, heading = whole_numbers("the pose", pose, (*size, 8))
        if isinstance(given, Voyage):
            rudder, wind = given.rudder, given.wind
        else:
            rudder = given.get("rudder", like.rudder)
            wind = _packed(given["wind"], size) if "wind" in given else like.wind
        if len(wind) != self.width * self.height:
            raise InputError(f"the wind must be {size[0]} x {size[1]} whole numbers from 0 to 7.")
        if np.ravel(rudder).tolist() not in ([-1], [0], [1]):
            raise InputError(f"the rudder must be -1, 0 or 1, not {rudder!r}.")
        return Voyage(x, y, heading, int(np.ravel(rudder)[0]), wind)

    def written(self, state: Voyage) -> Info:
        return {"pose": np.array(state[:3], np.int64)}

    def actions(self, state: Voyage) -> list[int]:
        return [self.LEFT + 1 + turn for turn in (-1, 0, 1) if not turn or turn != state.rudder]

    def advance(self, state: Voyage, action: Action, rng: Rng | None) -> Voyage:
        turn = chosen(action, self._actions) - self.LEFT - 1
        x, y, heading, rudder, wind = state
        if turn != rudder:
            heading = (heading + turn) % 8
        dx, dy = DIRECTIONS[heading]
        if 0 <= x + dx < self.width and 0 <= y + dy < self.height:
            x, y = x + dx, y + dy
        if rng and (p := self.settings.p):
            # Each cell's wind turns by one direction with probability p, either way alike.
            draws = rng.random(len(wind), np.float32)
            veer, change = (draws < p / 2).view(np.int8), (draws < p).view(np.int8)
            wind = ((np.frombuffer(wind, np.int8) + (veer + veer - change)) & 7).tobytes()
        return Voyage(x, y, heading, rudder, wind)

    def _wind_at(self, state: Voyage) -> int:
        return state.wind[state.x * self.height + state.y]

    def _ashore(self, x: int, y: int) -> bool:
        return not (0 < x < self.width - 1 and 0 < y < self.height - 1)

    def cell_reward(self, x: int, y: int) -> float:
        """Return Rmin ashore and Rmax at the goal. Elsewhere it is -0.01, less 0.1 in the shoals,
        plus (Rmax - 100) * (1 - (d / r)^2) within r of the goal."""
        least, most = self.settings.r_range
        if self._ashore(x, y):
            return least
        if not (share := self.distance(x, y) / self.settings.r_radius):
            return most
        deep = _SHOAL <= x <= self.width - _SHOAL and _SHOAL <= y <= self.height - _SHOAL
        slope = (most - _GOAL_BONUS) * max(1 - share * share, 0)
        return (_DEEP_REWARD if deep else _SHOAL_REWARD) + slope

    def reward(self, before: Voyage, after: Voyage) -> float:
        """Return the new cell's reward, less |w - h| + |g - h| under way: h is the new heading,
        w the wind in the cell that was left, and g the way to the goal, of length sqrt 2."""
        x, y = after.x, after.y
        if self._ashore(x, y) or self.ended(after):
            return self.cell_reward(x, y)
        heading, scale = DIRECTIONS[after.heading], math.sqrt(2) / self.distance(x, y)
        wind = DIRECTIONS[self._wind_at(before)]
        way = scale * (self.goal[0] - x), scale * (self.goal[1] - y)
        return self.cell_reward(x, y) - math.dist(wind, heading) - math.dist(way, heading)

    def observe(self, state: Voyage, rng: Rng) -> tuple[Observed, Info]:
        info = {"distance": self.distance(state.x, state.y)}
        if self.settings.observation == "local":
            return self._from_the_boat(state), info
        wind = np.frombuffer(state.wind, np.int8).reshape(self.settings.dimensions)
        return {**self.written(state), "wind": self._field(wind)}, info

    def _field(self, wind: NDArray[np.int8]) -> NDArray[np.integer]:
        return wind.copy()

    def _from_the_boat(self, state: Voyage) -> Observations:
        """The goal and the wind are unit vectors: the part ahead, and the part to the right."""
        *place, gx, gy = self.local(state.x, state.y)
        (hx, hy), (wx, wy) = _UNITS[state.heading], _UNITS[self._wind_at(state)]
        goal = hx * gx + hy * gy, hy * gx - hx * gy
        wind = hx * wx + hy * wy, hy * wx - hx * wy
        return np.array((*place, hx, hy, *goal, *wind, state.rudder), np.float32)

    def describe(self, state: Voyage) -> str:
        lost = ("", ", cannot turn right", ", cannot turn left")[state.rudder]
        return f"pose {list(state[:3])}{lost}"

    def draw(self, state: Voyage) -> Image:
        picture, pen = self.canvas()
        small = [[(0.55 * dx, 0.55 * dy) for dx, dy in arrow] for arrow in _ARROWS]
        for place, direction in enumerate(state.wind):
            pen.polygon(self.pixels(*divmod(place, self.height), small[direction]), board.ORANGE)
        boat = [(1.5 * dx, 1.5 * dy) for dx, dy in _ARROWS[state.heading]]
        outline = board.RED if state.rudder else None
        pen.polygon(self.pixels(state.x, state.y, boat), board.BLUE, outline)
        self.mark_goal(pen, state)
        return picture


def _packed(wind: ArrayLike, size: tuple[int, int]) -> bytes:
    """Return a wind field as bytes, or nothing if it is not one of this size."""
    try:
        given = np.array(wind, float)
    except (TypeError, ValueError):
        return b""
    fits = given.shape == size and (given == given.round().clip(0, 7)).all()
    return given.astype(np.int8).tobytes() if fits else b""


class RudderSettings(SailingSettings):
    p_break: Chance = 0.05


class RoughSea(Sea):
    Keys = RudderSettings
    settings: RudderSettings

    def _parts(self) -> dict[str, spaces.Space[Any]]:
        return super()._parts() | {"rudder": spaces.Box(-1, 1, (1,), np.int64)}

    def written(self, state: Voyage) -> Info:
        return super().written(state) | {"rudder": np.array([state.rudder], np.int64)}

    def advance(self, state: Voyage, action: Action, rng: Rng | None) -> Voyage:
        after, chance = super().advance(state, action, rng), self.settings.p_break
        if rng and not after.rudder and (draw := rng.random()) < chance:
            return after._replace(rudder=-1 if draw < chance / 2 else 1)
        return after


class SailingEnv(PlanningEnv[Voyage]):
    """Turn left, keep on or turn right, and move one cell. The wind affects only the reward."""

    _World = Sea


class SailingBREnv(SailingEnv):
    """After each move a sound rudder breaks with probability `p_break`, on either side alike.

    For the rest of the episode a turn to that side does nothing, and the boat keeps straight on.
    """

    _World = RoughSea
