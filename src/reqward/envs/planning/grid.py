"""`reqward/GridWorld-v0`, a walk to a goal, and `reqward/GridTunnel-v0`, which adds a decoy."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from PIL.Image import Image

from reqward.envs.planning.board import BLUE, Board, BoardSettings, chosen, pose_in, whole_numbers
from reqward.envs.planning.env import PlanningEnv
from reqward.envs.planning.world import Info, Rng

MOVES = ((0, -1), (-1, 0), (0, 1), (1, 0), (0, 0))  # only planners have the last: stay
_ACTIONS = range(len(MOVES))


class Cell(NamedTuple):
    x: int
    y: int


class Grid(Board[Cell]):
    Keys = BoardSettings

    def __init__(self, settings: BoardSettings) -> None:
        super().__init__(settings)
        corner = np.array(settings.dimensions) - 1
        full = spaces.Dict(pose=spaces.Box(0, corner, dtype=np.int64))
        self.observation_space = self.local_space(2) if settings.observation == "local" else full
        self.action_space = spaces.Discrete(4)

    def start(self, rng: Rng) -> Cell:
        return Cell(*self.centre)

    def pose(self, given: Any) -> Any:
        return given if isinstance(given, Cell) else pose_in(given)

    def read(self, given: Any, like: Cell) -> Cell:
        return Cell(*whole_numbers("the pose", self.pose(given), self.settings.dimensions))

    def written(self, state: Cell) -> Info:
        return {"pose": np.array((state.x, state.y), np.int64)}

    def actions(self, state: Cell) -> list[int]:
        x, y = state
        inside = (y > 0, x > 0, y < self.height - 1, x < self.width - 1, True)
        return [action for action in _ACTIONS if inside[action]]

    def advance(self, state: Cell, action: Any, rng: Rng | None) -> Cell:
        dx, dy = MOVES[chosen(action, _ACTIONS)]
        if rng and rng.random() < self.settings.p:
            return state
        x, y = state.x + dx, state.y + dy
        return Cell(x, y) if 0 <= x < self.width and 0 <= y < self.height else state

    def worth(self, x: int, y: int) -> float:
        """Return Rmax - (d / r)^2 nearer to the goal than r, and elsewhere Rmin."""
        least, most = self.settings.r_range
        share = self.distance(x, y) / self.settings.r_radius
        return most - share * share if share < 1 else least

    def reward(self, before: Cell, after: Cell) -> float:
        return self.worth(*after)

    def observe(self, state: Cell, rng: Rng) -> tuple[Any, Info]:
        local = self.settings.observation == "local"
        obs = np.array(self.local(*state), np.float32) if local else self.written(state)
        return obs, {"distance": self.distance(*state)}

    def describe(self, state: Cell) -> str:
        return f"pose {list(state)}"

    def draw(self, state: Cell) -> Image:
        picture, pen = self.canvas()
        pen.ellipse(self.pixels(*state, [(-1, 1), (1, -1)]), BLUE)
        self.mark_goal(pen, state)
        return picture


class TunnelSettings(BoardSettings):
    state_offset: int = 15
    trap_offset: int = 17


class Tunnel(Grid):
    """The start and the trap lie at their offsets from the goal, along x."""

    Keys = TunnelSettings
    settings: TunnelSettings

    def start(self, rng: Rng) -> Cell:
        return Cell(self.goal[0] + self.settings.state_offset, self.goal[1])

    def kept(self, given: Any) -> None:
        return None

    def worth(self, x: int, y: int) -> float:
        """Return Rmin + (Rmax - (t / r)^2) / 2 nearer to the trap than r, even at the goal."""
        settings = self.settings
        trap = math.hypot(x - self.goal[0] - settings.trap_offset, y - self.goal[1])
        if trap >= settings.r_radius:
            return super().worth(x, y)
        return settings.r_range[0] + (settings.r_range[1] - (trap / settings.r_radius) ** 2) / 2


class GridWorldEnv(PlanningEnv[Cell]):
    """Move south, west, north or east to the goal. With probability `p` a move fails."""

    _World = Grid

    def reward(self, s: Any, a: Any = None, sp: Any = None) -> float:
        """Return the reward for arriving in `sp`, by default `s`. Nothing else is read."""
        return super().reward(s if sp is None else sp)


class GridTunnelEnv(GridWorldEnv):
    """A grid whose start lies beside a trap, which pays half as much as the goal and never ends."""

    _World = Tunnel
    _DEFAULTS = {"dimensions": [35, 10], "goal": [10, 5]}  # noqa: RUF012
