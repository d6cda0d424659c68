"""`reqward/Ant-v0` and `Humanoid-v0`: Gymnasium's MuJoCo bodies, with a goal to walk to."""

from __future__ import annotations

import math
import os
import sys
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import ant_v5, humanoid_v5
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.utils import EzPickle
from numpy.typing import NDArray

from reqward.env_types import Frame, Info
from reqward.expr.numeric import Array


class _ToGoal(MujocoEnv):
    """After the joints' positions and speeds, it observes the distance to the goal and the cosine
    and sine of its bearing from the torso's heading. The goal lies along +x, where the body's
    own reward leads too.

    `info` has the torso's `height`, its `distance` and `speed` to the goal, its `heading` error,
    `upright` (the cosine of its tilt), and `joints`: the mean of how far each joint is from the
    middle of its range, where 1 is at a limit.
    """

    def _aim(self, goal: float, render_mode: str | None) -> None:
        EzPickle.__init__(self, goal, render_mode)  # type: ignore[arg-type]
        self.goal = float(goal)
        size = spaces.flatdim(self.observation_space) + 3
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float64)
        ranges = self.model.jnt_range[1:]  # the first joint is the free torso
        self._middle, self._half_range = ranges.mean(axis=1), np.ptp(ranges, axis=1) / 2

    def _sense(self, obs: Array) -> tuple[Array, Info]:
        x, y, height, w, i, j, k = self.data.qpos[:7].tolist()
        # The quaternion's squared norm, which the start's noise leaves near 1 and not at 1.
        size = w * w + i * i + j * j + k * k
        yaw = math.atan2(2 * (w * k + i * j), size - 2 * (j * j + k * k))
        distance, bearing = math.hypot(self.goal - x, y), math.atan2(-y, self.goal - x)
        error = math.remainder(bearing - yaw, math.tau)
        vx, vy = self.data.qvel[:2].tolist()
        deflections = np.abs(self.data.qpos[7:] - self._middle) / self._half_range
        return np.append(obs, [distance, math.cos(error), math.sin(error)]), {
            "height": height,
            "distance": distance,
            "speed": vx * math.cos(bearing) + vy * math.sin(bearing),
            "heading": error,
            "upright": 1 - 2 * (i * i + j * j) / size,
            "joints": float(deflections.sum()) / len(deflections),
        }

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        return self._sense(super().reset(seed=seed, options=options)[0])

    def step(self, action: NDArray[np.float32]) -> tuple[Array, Any, bool, bool, Info]:
        obs, reward, terminated, truncated, _ = super().step(action)
        obs, info = self._sense(obs)
        return obs, float(reward), bool(terminated), truncated, info

    def render(self) -> Frame | None:
        """MuJoCo's default back end needs a screen even to fill an array; EGL does not."""
        headless = sys.platform == "linux" and not {"DISPLAY", "MUJOCO_GL"} & os.environ.keys()
        with patch.dict(os.environ, {"MUJOCO_GL": "egl"} if headless else {}):
            return super().render()  # type: ignore[no-untyped-call, no-any-return]


class AntEnv(_ToGoal, ant_v5.AntEnv):
    """Four legs and 8 joints. It ends an episode below 0.2 m."""

    def __init__(self, goal: float = 10.0, render_mode: str | None = None) -> None:
        ant_v5.AntEnv.__init__(
            self,
            healthy_z_range=(0.2, math.inf),
            include_cfrc_ext_in_observation=False,
            render_mode=render_mode,
        )
        self._aim(goal, render_mode)


class HumanoidEnv(_ToGoal, humanoid_v5.HumanoidEnv):
    """Two legs, two arms and 17 joints. It ends an episode below 0.8 m."""

    def __init__(self, goal: float = 5.0, render_mode: str | None = None) -> None:
        humanoid_v5.HumanoidEnv.__init__(
            self,
            healthy_z_range=(0.8, math.inf),
            include_cinert_in_observation=False,
            include_cvel_in_observation=False,
            include_qfrc_actuator_in_observation=False,
            include_cfrc_ext_in_observation=False,
            render_mode=render_mode,
        )
        self._aim(goal, render_mode)
