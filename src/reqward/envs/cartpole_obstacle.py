"""`reqward/CartPoleObstacle-v0`: a cart-pole that must lean to pass beneath a box."""

from __future__ import annotations

import math

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from reqward.env_types import ActionArray, Frame, Info, Observations
from reqward.envs.batch import Batch, BatchEnv, BatchVectorEnv
from reqward.expr.numeric import Array, Mask

PERIOD = 0.02  # seconds
POLE, AXLE, TRACK = 1.0, 1.0625, 2.5  # metres: the pole's length, its pivot's height, the most |x|
_HOME_RADIUS, _HOME_ANGLE = 0.25, math.radians(24)
_DRAIN = 0.075  # of the battery, in a step at full force
_BOX_WIDTH, _BOX_HEIGHT = 0.2, 0.1
_X, _V, _THETA, _OMEGA, _BATTERY, _LEFT, _RIGHT, _BOTTOM, _TOP, _COLLISION = range(10)
_PIXELS = 110  # per metre


class _CartPoles(Batch):
    """Explicit Euler steps of Gymnasium's cart-pole. Only the pole's tip can hit the box.

    With M the total mass, k = pole_mass * (POLE / 2) / M and a = force / M + k omega^2 sin(theta):
        omega' = (gravity sin(theta) - a cos(theta)) / (2 POLE / 3 - k cos(theta)^2)
        v' = a - k omega' cos(theta)
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.observation_space = gym.spaces.Box(-1e3, 1e3, (10,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.gravity, self.cart_mass = np.full(size, 9.8), np.full(size, 1.0)
        self.pole_mass, self.force = np.full(size, 0.1), np.full(size, 30.0)
        self._state = np.zeros((10, size))

    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        start = np.zeros((10, count := int(members.sum())))
        start[_X] = rng.uniform(1.2, 2.0, count)
        start[_V : _OMEGA + 1] = rng.uniform(-0.05, 0.05, (3, count))
        start[_BATTERY] = 1
        start[_RIGHT] = start[_X] - rng.uniform(0.5, 0.75, count)
        start[_BOTTOM] = AXLE + rng.uniform(0.97, 0.99, count)
        start[_LEFT], start[_TOP] = start[_RIGHT] - _BOX_WIDTH, start[_BOTTOM] + _BOX_HEIGHT
        self._state[:, members] = start

    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        x, v, theta, omega, battery, left, right, bottom, _, collision = self._state
        push = np.minimum(np.maximum(actions[:, 0], -1), 1)
        sin, cos, mass = np.sin(theta), np.cos(theta), self.cart_mass + self.pole_mass
        k, tip_before = self.pole_mass * (POLE / 2) / mass, x + POLE * sin
        a = self.force * push / mass + k * omega * omega * sin
        omega_rate = (self.gravity * sin - cos * a) / (POLE * 2 / 3 - k * cos * cos)
        x += PERIOD * v
        v += PERIOD * (a - k * omega_rate * cos)
        theta += PERIOD * omega
        omega += PERIOD * omega_rate
        np.maximum(battery - _DRAIN * np.abs(push), 0, out=battery)
        tip, height = x + POLE * np.sin(theta), AXLE + POLE * np.cos(theta)
        within, across = (left <= tip) & (tip <= right), (tip < left) & (right < tip_before)
        across |= (tip_before < left) & (right < tip)  # a quick tip must not jump the box
        collision[:] = hit = (within | across) & (height >= bottom)
        off_centre, lean = np.abs(x), np.abs(theta)
        failed = hit | (off_centre > TRACK) | (lean > math.pi / 2)
        home = (off_centre <= _HOME_RADIUS) & (lean <= _HOME_ANGLE)
        return np.where(failed, -1.0, home), failed

    def observe(self) -> tuple[Observations, Info]:
        return self._state.T.astype(np.float32, order="C"), {}

    def frame(self, member: int) -> Frame:
        x, _, theta, _, _, left, right, bottom, top, hit = self._state[:, member]
        image = Image.new("RGB", (600, 300), "white")
        draw = ImageDraw.Draw(image)

        def at(across: float, up: float) -> tuple[float, float]:
            return 300 + _PIXELS * across, 300 - _PIXELS * up

        draw.rectangle([at(-0.25, AXLE - 0.2), at(0.25, AXLE - 0.25)], "seagreen")
        draw.line([at(-TRACK, AXLE - 0.2), at(TRACK, AXLE - 0.2)], "grey")
        draw.rectangle([at(left, top), at(right, bottom)], "crimson" if hit else "dimgrey")
        draw.rectangle([at(x - 0.2, AXLE), at(x + 0.2, AXLE - 0.2)], "black")
        tip = at(x + POLE * math.sin(theta), AXLE + POLE * math.cos(theta))
        draw.line([at(x, AXLE), tip], "peru", 6)
        return np.asarray(image)


class CartPoleObstacleEnv(BatchEnv):
    """It observes x, v, theta, omega, a battery that has no effect, the box's left, right, bottom
    and top, and a collision flag. Its own reward is 1 at home and -1 for a failure."""

    metadata = BatchEnv.metadata | {"render_fps": 50}

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_CartPoles(1), render_mode)


class CartPoleObstacleVectorEnv(BatchVectorEnv):
    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(_CartPoles(num_envs), max_episode_steps, render_mode)
