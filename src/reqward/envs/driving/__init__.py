"""A F1TENTH car with a LiDAR, alone or behind a leader: the driving tasks of the HPRS paper."""

from __future__ import annotations

from typing import Any

from reqward.envs.batch import BatchEnv, BatchVectorEnv
from reqward.envs.driving.world import FollowLeader, SafeDriving

__all__ = ["FollowLeaderEnv", "FollowLeaderVectorEnv", "SafeDrivingEnv", "SafeDrivingVectorEnv"]


class SafeDrivingEnv(BatchEnv):
    """Drive one lap without touching a wall. Takes `tracks`, `direction`, `start`, `history`."""

    metadata = BatchEnv.metadata | {"render_fps": 10}
    _world: type[SafeDriving] = SafeDriving

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(self._world(1, **settings), render_mode)


class FollowLeaderEnv(SafeDrivingEnv):
    """Drive one lap behind another car."""

    _world = FollowLeader


class SafeDrivingVectorEnv(BatchVectorEnv):
    """`num_envs` of `SafeDrivingEnv`, stepped in one compiled call."""

    metadata = BatchVectorEnv.metadata | {"render_fps": 10}
    _world: type[SafeDriving] = SafeDriving

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = 300,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(self._world(num_envs, **settings), max_episode_steps, render_mode)


class FollowLeaderVectorEnv(SafeDrivingVectorEnv):
    """`num_envs` of `FollowLeaderEnv`, stepped in one compiled call."""

    _world = FollowLeader
