"""`reqward/CartPole-v0`: Gymnasium's cart-pole, pushed by a continuous force."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import cartpole

FORCE = 10.0
FALLEN = 0.42


class _Unchecked(spaces.Discrete):
    """Checking the parent's one action would take a quarter of each step."""

    def contains(self, x: Any) -> bool:
        return True


class CartPoleEnv(cartpole.CartPoleEnv):
    """The action, clipped to [-1, 1], pushes with up to 10 N.

    An episode ends beyond 2.4 m or 0.42 rad, which leaves tighter limits to the task.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.theta_threshold_radians = FALLEN
        self._directions: Any = _Unchecked(2)
        self.action_space = self._forces = spaces.Box(-1, 1, (1,), np.float32)
        limits = np.array([2 * self.x_threshold, np.inf, 2 * FALLEN, np.inf], np.float32)
        self.observation_space = spaces.Box(-limits, limits)

    def step(self, action: Any) -> Any:
        # The parent pushes right with force_mag, and checks its action against action_space.
        self.force_mag = FORCE * min(max(float(action[0]), -1.0), 1.0)
        self.action_space = self._directions
        try:
            return super().step(1)  # type: ignore[no-untyped-call]
        finally:
            self.action_space = self._forces
