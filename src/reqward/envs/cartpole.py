"""`reqward/CartPole-v0`: Gymnasium's cart-pole, pushed by a continuous force."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import cartpole

from reqward.env_types import Info, Observations

FORCE = 10.0  # newtons, at an action of 1
MAX_ANGLE = 0.42  # radians


class _UncheckedDiscrete(spaces.Discrete):
    """Skips Gymnasium's check of the action, which would take a quarter of each step."""

    def contains(self, x: object) -> bool:
        return True


class CartPoleEnv(cartpole.CartPoleEnv):
    """The action, clipped to [-1, 1], pushes with up to 10 N.

    An episode ends beyond 2.4 m or 0.42 rad, which leaves tighter limits to the task.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.theta_threshold_radians = MAX_ANGLE
        self._directions: spaces.Space[Any] = _UncheckedDiscrete(2)
        self.action_space = self._forces = spaces.Box(-1, 1, (1,), np.float32)
        limits = np.array([2 * self.x_threshold, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        self.observation_space = spaces.Box(-limits, limits)

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, Info]:
        # The parent pushes right with force_mag, and checks its action against action_space.
        self.force_mag = FORCE * min(max(float(action[0]), -1.0), 1.0)
        self.action_space = self._directions
        try:
            return super().step(1)  # type: ignore[no-untyped-call, no-any-return]
        finally:
            self.action_space = self._forces
