"""`reqward/GridWorld-v0`, a walk to a goal, and `reqward/GridTunnel-v0`, which adds a decoy."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from PIL.Image import Image

from reqward.env_types import Info
from reqward.envs.planning.board import (
    BLUE,
    Board,
    BoardSettings,
    Pose,
    chosen,
    pose_in,
    whole_numbers,
)
from reqward.envs.planning.env import PlanningEnv
from reqward.envs.planning.world import Action, Observed, Rng

MOVES = ((0, -1), (-1, 0), (0, 1), (1, 0), (0, 0))  # only planners have the last: stay
_ACTIONS = range(len(MOVES))


class GridPose(NamedTuple):
    x: int
    y: int


class GridWorld(Board[GridPose]):
    Keys = BoardSettings

    def __init__(self, settings: BoardSettings) -> None:
        super().__init__(settings)
        corner = np.array(settings.dimensions) - 1
        full = spaces.Dict(pose=spaces.Box(0, corner, dtype=np.int64))
        self.observation_space = self.local_space(2) if settings.observation == "local" else full
        self.action_space = spaces.Discrete(4)

    def start(self, rng: Rng) -> GridPose:
        return GridPose(*self.centre)

    def pose(self, given: object) -> Pose:
        return given if isinstance(given, GridPose) else pose_in(given)

    def read(self, given: object, like: GridPose) -> GridPose:
        return GridPose(*whole_numbers("the pose", self.pose(given), self.settings.dimensions))

    def written(self, state: GridPose) -> Info:
        return {"pose": np.array((state.x, state.y), np.int64)}

    def actions(self, state: GridPose) -> list[int]:
        x, y = state
        inside = (y > 0, x > 0, y < self.height - 1, x < self.width - 1, True)
        return [action for action in _ACTIONS if inside[action]]

    def advance(self, state: GridPose, action: Action, rng: Rng | None) -> GridPose:
        dx, dy = MOVES[chosen(action, _ACTIONS)]
        if rng and rng.random() < self.settings.p:
            return state
        x, y = state.x + dx, state.y + dy
        return GridPose(x, y) if 0 <= x < self.width and 0 <= y < self.height else state

    def cell_reward(self, x: int, y: int) -> float:
        """Return Rmax - (d / r)^2 nearer to the goal than r, and elsewhere Rmin."""
        least, most = self.settings.r_range
        share = self.distance(x, y) / self.settings.r_radius
        return most - share * share if share < 1 else least

    def reward(self, before: GridPose, after: GridPose) -> float:
        return self.cell_reward(*after)

    def observe(self, state: GridPose, rng: Rng) -> tuple[Observed, Info]:
        local = self.settings.observation == "local"
        obs = np.array(self.local(*state), np.float32) if local else self.written(state)
        return obs, {"distance": self.distance(*state)}

    def describe(self, state: GridPose) -> str:
        return f"pose {list(state)}"

    def draw(self, state: GridPose) -> Image:
        picture, pen = self.canvas()
        pen.ellipse(self.pixels(*state, [(-1, 1), (1, -1)]), BLUE)
        self.mark_goal(pen, state)
        return picture


class TunnelSettings(BoardSettings):
    state_offset: int = 15
    trap_offset: int = 17


class Tunnel(GridWorld):
    """The start and the trap lie at their offsets from the goal, along x."""

    Keys = TunnelSettings
    settings: TunnelSettings

    def start(self, rng: Rng) -> GridPose:
        return GridPose(self.goal[0] + self.settings.state_offset, self.goal[1])

    def kept(self, given: object) -> None:
        return None

    def cell_reward(self, x: int, y: int) -> float:
        """Return Rmin + (Rmax - (t / r)^2) / 2 nearer to the trap than r, even at the goal."""
        settings = self.settings
        trap = math.hypot(x - self.goal[0] - settings.trap_offset, y - self.goal[1])
        if trap >= settings.r_radius:
            return super().cell_reward(x, y)
        return settings.r_range[0] + (settings.r_range[1] - (trap / settings.r_radius) ** 2) / 2


class GridWorldEnv(PlanningEnv[GridPose]):
    """Move south, west, north or east to the goal. With probability `p` a move fails."""

    _World = GridWorld

    def reward(self, s: object, a: object = None, sp: object = None) -> float:
        """Return the reward for arriving in `sp`, by default `s`. Nothing else is read."""
        return super().reward(s if sp is None else sp)


class GridTunnelEnv(GridWorldEnv):
    """A grid whose start lies beside a trap, which pays half as much as the goal and never ends."""

    _World = Tunnel
    _DEFAULTS = {"dimensions": [35, 10], "goal": [10, 5]}  # noqa: RUF012
