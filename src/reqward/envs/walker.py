"""`reqward/Walker-v0` and `WalkerHardcore-v0`: Gymnasium's bipedal walker, telling where it is."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker
from gymnasium.utils import EzPickle

from reqward.envs.batch import Info


class WalkerEnv(BipedalWalker):
    """`info` has the hull's `x`, which the policy does not see, and whether it has `fallen`."""

    _HARDCORE = False

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode, self._HARDCORE)
        EzPickle.__init__(self, render_mode)
        self.observation_space = spaces.Box(-100, 100, (24,), np.float32)  # a fall exceeds theirs

    def _info(self) -> Info:
        hull: Any = self.hull
        return {"x": hull.position.x, "fallen": self.game_over}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:  # a used Box2D world orders its contacts differently from a new one
            self._destroy()  # type: ignore[no-untyped-call]
            self.world = type(self.world)()
        return super().reset(seed=seed, options=options)[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, float(reward), terminated, truncated, self._info()


class WalkerHardcoreEnv(WalkerEnv):
    """The same, over stumps, pits and stairs."""

    _HARDCORE = True
