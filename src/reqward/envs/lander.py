"""`reqward/LanderObstacle-v0`: Gymnasium's continuous lunar lander, with a box above the pad.

Gymnasium builds and draws each world. Its step spends three quarters of its time outside Box2D,
so the engines are fired from here, and a test holds the two to the same flight.
"""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d import lunar_lander

from reqward.env_types import ActionArray, Frame, Info, Observations
from reqward.envs.batch import Batch, BatchEnv, BatchVectorEnv
from reqward.envs.contacts import POSITION_ITERATIONS, VELOCITY_ITERATIONS, ignore_impulses
from reqward.expr.numeric import Array, Mask

LEFT, RIGHT, BOTTOM, TOP = 9.0, 11.0, 7.0, 7.5  # in Box2D's world
_SHIFT = 2.0  # the most by which the start is moved aside: 0.2 in the observation's units
_SCALE, _FPS = lunar_lander.SCALE, lunar_lander.FPS
_HALF_WIDTH, _HALF_HEIGHT = (
    lunar_lander.VIEWPORT_W / _SCALE / 2,
    lunar_lander.VIEWPORT_H / _SCALE / 2,
)
# These stand as plain numbers in Gymnasium's step.
_SIDE_ENGINE_OFFSET = 17  # pixels
_MAIN_FUEL_COST, _SIDE_FUEL_COST = 0.3, 0.03
_SIDE_DEAD_ZONE = 0.5
_GROUND = _HALF_HEIGHT / 2 + lunar_lander.LEG_DOWN / _SCALE
_EDGES = [x / _HALF_WIDTH - 1 for x in (LEFT, RIGHT)]
_EDGES += [(y - _GROUND) / _HALF_HEIGHT for y in (BOTTOM, TOP)]


class Flight:
    """One lander in its world."""

    def __init__(self) -> None:
        self.scene: Any = lunar_lander.LunarLander(continuous=True)  # Box2D has no types

    def begin(self, rng: np.random.Generator, gravity: float, shift: float) -> None:
        scene = self.scene
        scene.np_random, scene.gravity = rng, gravity
        scene.reset()
        for body in (scene.lander, *scene.legs):
            body.position = (body.position.x + shift, body.position.y)
        box = scene.world.CreateStaticBody()
        corners = [(LEFT, BOTTOM), (RIGHT, BOTTOM), (RIGHT, TOP), (LEFT, TOP)]
        box.CreatePolygonFixture(vertices=corners, friction=0.1)
        box.color1 = box.color2 = (200, 60, 60)
        scene.drawlist.append(box)
        ignore_impulses(scene.world)
        # Views into the body, which Box2D keeps up to date.
        self._place, self._speed = scene.lander.position, scene.lander.linearVelocity
        self._read()

    def advance(self, main: float, side: float, along: float, across: float) -> None:
        """Fire the engines and take a step. `along` and `across` disperse their thrust."""
        push, (x, y, _, _, angle, *_) = self.scene.lander.ApplyLinearImpulse, self.state
        sin, cos = math.sin(angle), math.cos(angle)
        if main:
            reach = lunar_lander.MAIN_ENGINE_Y_LOCATION / _SCALE + 2 * along
            dx, dy = sin * reach - cos * across, -cos * reach - sin * across
            push((-dx * main, -dy * main), (x + dx, y + dy), True)
        if side:
            reach = 3 * across + math.copysign(lunar_lander.SIDE_ENGINE_AWAY / _SCALE, side)
            dx, dy = sin * along - cos * reach, -cos * along - sin * reach
            at = (
                x + dx - sin * _SIDE_ENGINE_OFFSET / _SCALE,
                y + dy + cos * lunar_lander.SIDE_ENGINE_HEIGHT / _SCALE,
            )
            push((-dx * abs(side), -dy * abs(side)), at, True)
        self.scene.world.Step(1 / _FPS, VELOCITY_ITERATIONS, POSITION_ITERATIONS)
        self._read()

    def _read(self) -> None:
        """Set `state`: the hull's motion in Box2D's units, each leg's contact, whether the hull
        has touched anything, and whether it moves."""
        scene, place, speed = self.scene, self._place, self._speed
        hull, (left, right) = scene.lander, scene.legs
        self.state = (
            place.x, place.y, speed.x, speed.y, hull.angle, hull.angularVelocity,
            left.ground_contact, right.ground_contact, scene.game_over, hull.awake,
        )  # fmt: skip


class _Landers(Batch):
    def __init__(self, size: int) -> None:
        self.size, self.flights = size, [Flight() for _ in range(size)]
        self.observation_space = gym.spaces.Box(-100, 100, (14,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.gravity = np.full(size, -10.0)
        self.main_power = np.full(size, lunar_lander.MAIN_ENGINE_POWER)
        self.side_power = np.full(size, lunar_lander.SIDE_ENGINE_POWER)
        self._obs: list[tuple[float, ...]] = [()] * size
        self._potential, self._rested = [0.0] * size, [False] * size

    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        for member in np.flatnonzero(members).tolist():
            self.flights[member].begin(rng, self.gravity[member], rng.uniform(-_SHIFT, _SHIFT))
            self._rested[member] = False
            self._score(member)

    def _score(self, member: int) -> tuple[float, bool]:
        """Store a flight's observation. Return its reward before fuel, and whether it failed.

        As in Gymnasium, that is the rise in a potential: 10 for each leg on the ground, less 100
        times the sum of distance, speed and tilt. A failure pays -100, and coming to rest 100.
        """
        x, y, vx, vy, angle, spin, left, right, crashed, awake = self.flights[member].state
        x, y = x / _HALF_WIDTH - 1, (y - _GROUND) / _HALF_HEIGHT
        vx, vy, spin = vx * _HALF_WIDTH / _FPS, vy * _HALF_HEIGHT / _FPS, spin * 20 / _FPS
        self._obs[member] = (x, y, vx, vy, angle, spin, left, right, *_EDGES, 1, crashed)
        potential = 10 * (left + right) - 100 * (math.hypot(x, y) + math.hypot(vx, vy) + abs(angle))
        gain, self._potential[member] = potential - self._potential[member], potential
        if crashed or abs(x) > 1:
            return -100.0, True
        if not awake and not self._rested[member]:
            gain, self._rested[member] = 100.0, True
        return gain, False

    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        dispersion = ((2 * rng.random((self.size, 2)) - 1) / _SCALE).tolist()
        powers = zip(self.main_power.tolist(), self.side_power.tolist(), strict=True)
        rewards, failures = [], []
        for member, ((up, aside), power) in enumerate(zip(actions.tolist(), powers, strict=True)):
            main = (min(up, 1) + 1) / 2 if up > 0 else 0
            side = min(max(aside, -1), 1) if abs(aside) > _SIDE_DEAD_ZONE else 0
            self.flights[member].advance(main * power[0], side * power[1], *dispersion[member])
            gain, failed = self._score(member)
            if not failed:
                gain = gain - _MAIN_FUEL_COST * main - _SIDE_FUEL_COST * abs(side)
            rewards.append(gain)
            failures.append(failed)
        return np.array(rewards), np.array(failures)

    def observe(self) -> tuple[Observations, Info]:
        return np.array(self._obs, np.float32), {}

    def frame(self, member: int) -> Frame:
        scene = self.flights[member].scene
        scene.render_mode = "rgb_array"
        return np.asarray(scene.render())


class LanderObstacleEnv(BatchEnv):
    """After Gymnasium's 8 numbers it observes the box's left, right, bottom and top, the fuel,
    which is always 1, and whether the hull has touched anything. The legs may touch the box.

    Coming to rest does not end an episode, for the lander must stay; its 100 is paid once.
    """

    metadata = BatchEnv.metadata | {"render_fps": _FPS}

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_Landers(1), render_mode)


class LanderObstacleVectorEnv(BatchVectorEnv):
    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(_Landers(num_envs), max_episode_steps, render_mode)
