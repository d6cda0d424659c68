"""`reqward/PuckWorld-v0`, with the rules of PyCRM's."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from reqward.env_types import Frame, Info, Observations

PUSH, TOP_SPEED, PURSUIT = 0.1, 0.15, 0.005  # the limits of an action and of both speeds, per axis
REACH = 0.15  # a target's radius
_TARGETS = slice(2, 5)  # among the pairs
_START = ((0, 0), (0, 0), (-0.75, -0.75), (-0.75, 0.75), (0.75, 0.75), (0.8, 0.8))
_PUSHES = 0.05 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
_NOISE = 0.01  # the standard deviation of a discrete push
_APART = 0.45  # the least distance between two targets
_PIXELS = 256

_Action = np.int64 | NDArray[np.float32]


class PuckWorldEnv(gym.Env[Observations, _Action]):
    """A puck on [-1, 1]^2, which it leaves only to come in at the opposite edge.

    The observation is six pairs: position, velocity, three targets and a pursuer. The action is
    added to the velocity. If `discrete`, it is a noisy push right, left, up or down, the targets
    lie at random, and one that is reached moves in the next step, after it has been seen.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, discrete: bool = False, render_mode: str | None = None) -> None:
        self._discrete, self.render_mode = discrete, render_mode
        self._pairs = np.array(_START, np.float32)
        limits = np.repeat(np.array([1, TOP_SPEED, 1, 1, 1, 1 + PURSUIT], np.float32), 2)
        self.observation_space = gym.spaces.Box(-limits, limits)
        self.action_space = (
            gym.spaces.Discrete(4) if discrete else gym.spaces.Box(-PUSH, PUSH, (2,))
        )

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        self._pairs = np.array(_START, np.float32)
        if self._discrete:
            for target in range(3):
                self._redraw(target)
        return self._pairs.flatten(), {}

    def step(self, action: _Action) -> tuple[Observations, float, bool, bool, Info]:
        position, velocity, *_, pursuer = self._pairs
        if self._discrete:
            for target in np.flatnonzero(np.hypot(*(self._pairs[_TARGETS] - position).T) < REACH):
                self._redraw(int(target))
            velocity += _PUSHES[action] + self.np_random.normal(0, _NOISE, 2)
        else:
            velocity += np.minimum(np.maximum(action, -PUSH), PUSH)
        velocity.clip(-TOP_SPEED, TOP_SPEED, out=velocity)
        position += velocity
        np.copyto(position, -np.sign(position), where=np.abs(position) > 1)
        pursuer += PURSUIT * np.sign(position - pursuer)
        return self._pairs.flatten(), 0.0, False, False, {}

    def _redraw(self, target: int) -> None:
        others = np.delete(self._pairs[_TARGETS], target, axis=0)
        while np.hypot(*(others - (place := self.np_random.uniform(-1, 1, 2))).T).min() <= _APART:
            pass
        self._pairs[_TARGETS.start + target] = place

    def render(self) -> Frame | None:
        if not self.render_mode:
            return None
        image = Image.new("RGB", (_PIXELS, _PIXELS), "white")
        draw, points = ImageDraw.Draw(image), ((1 + self._pairs * (1, -1)) * _PIXELS / 2).tolist()
        for number, point in enumerate(points[_TARGETS], 1):
            draw.circle(point, REACH * _PIXELS / 2, "#8fd0a6")
            draw.text(point, str(number), "black", anchor="mm", font_size=16)
        draw.circle(points[5], 6, "#c0392b")
        draw.circle(points[0], 6, "#2563a8")
        return np.array(image)
