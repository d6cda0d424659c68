"""`reqward/LanderObstacle-v0`: Gymnasium's continuous lunar lander, with a box above the pad."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.box2d import lunar_lander
from gymnasium.utils import EzPickle

from reqward.envs.batch import Info

LEFT, RIGHT, BOTTOM, TOP = 9.0, 11.0, 7.0, 7.5  # in Box2D's world
_SHIFT = 2.0  # 0.2 in the observation's units
_HALF_WIDTH = lunar_lander.VIEWPORT_W / lunar_lander.SCALE / 2
_HALF_HEIGHT = lunar_lander.VIEWPORT_H / lunar_lander.SCALE / 2
_GROUND = _HALF_HEIGHT / 2 + lunar_lander.LEG_DOWN / lunar_lander.SCALE
_EDGES = [x / _HALF_WIDTH - 1 for x in (LEFT, RIGHT)]
_EDGES += [(y - _GROUND) / _HALF_HEIGHT for y in (BOTTOM, TOP)]


class LanderObstacleEnv(lunar_lander.LunarLander):
    """After the usual 8 it observes the box's left, right, bottom and top, the fuel, which is
    always 1, and whether the hull has touched anything. The legs may touch the box.

    Coming to rest does not end an episode, for the lander must stay; its 100 is paid once.
    """

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(render_mode, continuous=True, **options)
        EzPickle.__init__(self, render_mode, **options)
        usual: Any = self.observation_space
        ends = np.append(usual.low, [-1] * 6), np.append(usual.high, [1] * 6)
        self.observation_space = spaces.Box(*(x.astype(np.float32) for x in ends))
        self._extras = np.array([*_EDGES, 1, 0], np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._placed = self._rested = False
        return super().reset(seed=seed, options=options)  # type: ignore[no-any-return]

    def _place(self) -> None:
        """The parent's reset builds a new world, and then takes a step in it."""
        self._placed, shift = True, self.np_random.uniform(-_SHIFT, _SHIFT)
        parts: Any = self.lander, *self.legs
        for body in parts:
            body.position = (body.position.x + shift, body.position.y)
        box = self.world.CreateStaticBody()
        box.CreatePolygonFixture(
            vertices=[(LEFT, BOTTOM), (RIGHT, BOTTOM), (RIGHT, TOP), (LEFT, TOP)], friction=0.1
        )
        box.color1 = box.color2 = (200, 60, 60)
        self.drawlist.append(box)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        if not self._placed:
            self._place()
        obs, reward, ended, _, info = super().step(action)  # type: ignore[no-untyped-call]
        failed = bool(self.game_over or abs(obs[0]) > 1)
        if ended and not failed:
            reward, self._rested = 0.0 if self._rested else reward, True
        self._extras[-1] = self.game_over
        return np.concatenate([obs, self._extras]), float(reward), failed, False, info
