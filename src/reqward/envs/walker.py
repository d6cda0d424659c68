"""`reqward/Walker-v0` and `WalkerHardcore-v0`: Gymnasium's bipedal walker, with x in `info`.

Gymnasium builds and draws each world. Its step spends two thirds of its time outside Box2D, so
the motors are driven and the LiDAR is cast from here, and a test holds the two to the same walk.
"""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d import bipedal_walker

from reqward.env_types import ActionArray, Frame, Info, Observations
from reqward.envs.batch import Batch, BatchEnv, BatchVectorEnv
from reqward.envs.contacts import POSITION_ITERATIONS, VELOCITY_ITERATIONS, ignore_impulses
from reqward.expr.numeric import Array, Indices, Mask
from reqward.native.cached import cached

_SCALE, _FPS = bipedal_walker.SCALE, bipedal_walker.FPS
_SPEEDS = np.array([bipedal_walker.SPEED_HIP, bipedal_walker.SPEED_KNEE] * 2, float)
_RAYS = bipedal_walker.LIDAR_RANGE * np.array(
    [(math.sin(0.15 * i), -math.cos(0.15 * i)) for i in range(10)]
)
_FINISH = (
    bipedal_walker.TERRAIN_LENGTH - bipedal_walker.TERRAIN_GRASS
) * bipedal_walker.TERRAIN_STEP
_MOST_SEGMENTS = (
    3 * bipedal_walker.TERRAIN_LENGTH
)  # each step has an edge; boxes have under 2 sides a step
# An observation begins with _UNITS * (the first 14 of a walk's state) + _OFFSETS.
_HULL_UNITS = [
    1,
    2 / _FPS,
    *(0.3 * x / _SCALE / _FPS for x in (bipedal_walker.VIEWPORT_W, bipedal_walker.VIEWPORT_H)),
]
_UNITS = np.array(
    _HULL_UNITS + [1, 1 / bipedal_walker.SPEED_HIP, 1, 1 / bipedal_walker.SPEED_KNEE, 1] * 2
)
_OFFSETS = np.array([0] * 4 + [0, 0, 1, 0, 0] * 2)
_TORQUE_COST = 0.00035  # as in Gymnasium's step
_X, _Y, _FALLEN = 14, 15, 16  # in a walk's state


class Walk:
    """One walker in its world."""

    def __init__(self, hardcore: bool) -> None:
        self._hardcore = hardcore
        self.scene: Any = None  # Gymnasium's environment, whose bodies Box2D gives no types

    def begin(self, rng: np.random.Generator) -> None:
        """Build a new world. A used one would order its contacts differently under one seed."""
        if self.scene:
            self.scene.world = None  # which frees it now: its listener refers back to the scene
        self.scene = scene = bipedal_walker.BipedalWalker(hardcore=self._hardcore)
        scene.np_random = rng
        scene.reset()
        scene.lidar = []  # which would be drawn where it was at the start
        ignore_impulses(scene.world)

    def ground(self) -> Array:
        """Return the terrain's edges and the sides of its boxes, as rows of x0, y0, x1, y1."""
        scene = self.scene
        points = np.column_stack([scene.terrain_x, scene.terrain_y])
        boxes = [body.fixtures[0].shape.vertices for body in scene.terrain[len(points) - 1 :]]
        corners = np.reshape(boxes, (-1, 4, 2))
        sides = np.dstack([corners, np.roll(corners, 1, axis=1)]).reshape(-1, 4)
        return np.vstack([np.hstack([points[:-1], points[1:]]), sides])

    def advance(self, speeds: list[float], torques: list[float]) -> None:
        for joint, speed, torque in zip(self.scene.joints, speeds, torques, strict=True):
            joint.motorSpeed, joint.maxMotorTorque = speed, torque
        self.scene.world.Step(1 / _FPS, VELOCITY_ITERATIONS, POSITION_ITERATIONS)

    def state(self) -> tuple[float, ...]:
        """Return the hull's motion, each leg's joints and contact, x, y, and whether it fell."""
        scene = self.scene
        hull, (hip, knee, other_hip, other_knee), legs = scene.hull, scene.joints, scene.legs
        place, speed = hull.position, hull.linearVelocity
        return (
            *(hull.angle, hull.angularVelocity, speed.x, speed.y),
            *(hip.angle, hip.speed, knee.angle, knee.speed, legs[1].ground_contact),
            *(other_hip.angle, other_hip.speed, other_knee.angle, other_knee.speed),
            *(legs[3].ground_contact, place.x, place.y, scene.game_over),
        )


@cached
def _scan(
    places: Array, ground: Array, counts: Indices, rays: Array, fractions: Observations
) -> None:
    """Write how far along each ray the nearest segment is, or 1. All rays point to the right.

    The ray p + t r meets the segment a + u s at t = (a - p) x s / (r x s), and at
    u = (a - p) x r / (r x s), where x is the cross product.
    """
    reach = rays[-1, 0]
    for member in range(len(places)):
        x, y = places[member, 0], places[member, 1]
        for ray in range(len(rays)):
            fractions[member, ray] = 1.0
        for row in range(counts[member]):
            x0, x1 = ground[member, row, 0], ground[member, row, 2]
            if max(x0, x1) < x or min(x0, x1) > x + reach:
                continue
            y0, y1 = ground[member, row, 1], ground[member, row, 3]
            for ray in range(len(rays)):
                rx, ry = rays[ray, 0], rays[ray, 1]
                cross = rx * (y1 - y0) - ry * (x1 - x0)
                if cross != 0:
                    t = ((x0 - x) * (y1 - y0) - (y0 - y) * (x1 - x0)) / cross
                    u = ((x0 - x) * ry - (y0 - y) * rx) / cross
                    if 0 <= u <= 1 and 0 <= t < fractions[member, ray]:
                        fractions[member, ray] = t


class _Walkers(Batch):
    def __init__(self, size: int, hardcore: bool) -> None:
        self.size, self.walks = size, [Walk(hardcore) for _ in range(size)]
        self.observation_space = gym.spaces.Box(-100, 100, (24,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (4,), np.float32)
        self._states = np.zeros((size, _FALLEN + 1))
        self._ground, self._counts = np.zeros((size, _MOST_SEGMENTS, 4)), np.zeros(size, int)

    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        for member in np.flatnonzero(members).tolist():
            (walk := self.walks[member]).begin(rng)
            ground = walk.ground()
            self._ground[member, : len(ground)], self._counts[member] = ground, len(ground)
            self._states[member] = walk.state()

    def _potential(self) -> Array:
        """Gymnasium's reward is the rise in this, less the cost of the torques."""
        potential: Array = 130 / _SCALE * self._states[:, _X] - 5 * np.abs(self._states[:, 0])
        return potential

    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        torques = bipedal_walker.MOTORS_TORQUE * np.minimum(np.abs(actions, dtype=float), 1)
        speeds, before = _SPEEDS * np.sign(actions), self._potential()
        for walk, speed, torque in zip(self.walks, speeds.tolist(), torques.tolist(), strict=True):
            walk.advance(speed, torque)
        self._states = states = np.array([walk.state() for walk in self.walks], float)
        failed = (states[:, _FALLEN] > 0) | (states[:, _X] < 0)
        rewards = np.where(
            failed, -100, self._potential() - before - _TORQUE_COST * torques.sum(axis=1)
        )
        return rewards, failed | (states[:, _X] > _FINISH)

    def observe(self) -> tuple[Observations, Info]:
        states, obs = self._states, np.empty((self.size, 24), np.float32)
        obs[:, :_X] = _UNITS * states[:, :_X] + _OFFSETS
        _scan(states[:, _X : _Y + 1].copy(), self._ground, self._counts, _RAYS, obs[:, _X:])
        return obs, {"x": states[:, _X].copy(), "fallen": states[:, _FALLEN] > 0}

    def frame(self, member: int) -> Frame:
        scene = self.walks[member].scene
        scene.render_mode = "rgb_array"
        scene.scroll = self._states[member, _X] - bipedal_walker.VIEWPORT_W / _SCALE / 5
        return np.asarray(scene.render())


class WalkerEnv(BatchEnv):
    """`info` has the hull's `x`, which the policy does not see, and whether it has `fallen`."""

    metadata = BatchEnv.metadata | {"render_fps": _FPS}
    _HARDCORE = False

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_Walkers(1, self._HARDCORE), render_mode)


class WalkerHardcoreEnv(WalkerEnv):
    """The same, over stumps, pits and stairs."""

    _HARDCORE = True


class WalkerVectorEnv(BatchVectorEnv):
    _HARDCORE = False

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(_Walkers(num_envs, self._HARDCORE), max_episode_steps, render_mode)


class WalkerHardcoreVectorEnv(WalkerVectorEnv):
    _HARDCORE = True
