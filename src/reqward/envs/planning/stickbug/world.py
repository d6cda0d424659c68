"""Stickbug's rules: a step, pollination, the reward and the observation."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from PIL.Image import Image

from reqward.env_types import Info
from reqward.envs.planning.env import PlanningEnv
from reqward.envs.planning.stickbug.camera import Cameras
from reqward.envs.planning.stickbug.commands import ARM, BASE, Command
from reqward.envs.planning.stickbug.orchard import OrchardLayout
from reqward.envs.planning.stickbug.picture import draw_scene
from reqward.envs.planning.stickbug.robot import STILL, Numbers, Robot, Scene
from reqward.envs.planning.stickbug.settings import StickbugSettings, Triple
from reqward.envs.planning.world import Action, Observed, Rng, World
from reqward.errors import InputError
from reqward.expr.numeric import Array

_UNBOUNDED = float(np.finfo(np.float32).max)


class Greenhouse(World[Scene]):
    Keys = StickbugSettings
    settings: StickbugSettings

    def __init__(self, settings: StickbugSettings) -> None:
        self.settings, self.robot = settings, Robot(settings)
        self.layout, self.cameras = OrchardLayout(settings), Cameras(settings.observation)
        count, free = len(self.robot.names), (-_UNBOUNDED, _UNBOUNDED)
        self.action_space = spaces.Box(-1, 1, (BASE + ARM * count,), np.float32)
        base = [free, free, (-1, 1), (-1, 1), free, free, free, (0, 1)]
        arm = [*self.robot.limits, (0, 1), free, free, free]
        low, high = np.array([*base, *arm * count], np.float32).T
        self.observation_space = spaces.Box(low, high)
        hold = (0.0,) * BASE + (*STILL, 1.0) * count
        axes = [*range(BASE), *(BASE + ARM * n + joint for n in range(count) for joint in range(3))]
        moves = [(*hold[:axis], way, *hold[axis + 1 :]) for axis in axes for way in (-1.0, 1.0)]
        self._actions = [hold, *moves]

    def start(self, rng: Rng) -> Scene:
        base, rest = self.settings.base, self.robot.rest
        rates, latest, orchard = (STILL,) * len(rest), (None,) * len(rest), self.layout.grow(rng)
        return Scene(0.0, base.pose, base.velocity, rest, rates, frozenset(), latest, (), orchard)

    def read(self, given: object, like: Scene) -> Scene:
        scene = given.get("state") if isinstance(given, Mapping) else given
        if not isinstance(scene, Scene) or len(scene.joints) != len(self.robot.names):
            raise InputError(
                f"{given!r:.60} is no state of this environment.",
                "Pass what get_state() returns: an observation does not show all the flowers.",
            )
        return scene

    def actions(self, state: Scene) -> list[Numbers]:
        """Hold still, or drive one axis of the base or of an arm at full speed. All pollinate."""
        return list(self._actions)

    def advance(self, state: Scene, action: Action, rng: Rng | None) -> Scene:
        robot = self.robot
        command = Command(robot, state, action, self.settings.dt)
        dt, joints, rates = command.dt, list(state.joints), []
        pose, velocity = robot.drive(state, command.base, dt)
        for arm, (before, wanted) in enumerate(zip(state.joints, command.arms, strict=True)):
            if any(wanted):
                joints[arm] = after = robot.move(joints, arm, wanted, dt)
                rates.append(tuple((b - a) / dt for a, b in zip(before, after, strict=True)))
            else:
                rates.append(STILL)
        done, latest = state.pollinated, list[int | None]([None] * len(joints))
        if any(command.pollinate):
            rule = self.settings.plant.flower.flower.pollination_params
            _, distances = sight(state, robot.hands(pose, joints))
            for arm in np.flatnonzero(distances.min(axis=1) <= rule.radius).tolist():
                distances[arm, list(done)] = np.inf
                flower = int(distances[arm].argmin())
                tries = command.pollinate[arm] and distances[arm, flower] <= rule.radius
                if tries and (not rng or rng.random() < rule.probability):
                    done, latest[arm] = done | {flower}, flower
        arms = tuple(joints), tuple(rates)
        time, orchard = state.time + dt, state.orchard
        return Scene(time, pose, velocity, *arms, done, tuple(latest), command.memory, orchard)

    def reward(self, before: Scene, after: Scene) -> float:
        """Return Rmin * dt + Rmax * (newly pollinated) / N, and Rmax more for the last of all N."""
        (least, most), total = self.settings.r_range, len(after.orchard)
        new = len(after.pollinated) - len(before.pollinated)
        last = new > 0 and len(after.pollinated) == total
        return least * (after.time - before.time) + most * (new / total + last)

    def ended(self, state: Scene) -> bool:
        late = state.time >= self.settings.t_max * (1 - 1e-9)  # a sum of steps is not exact
        return late or len(state.pollinated) == len(state.orchard)

    def observe(self, state: Scene, rng: Rng) -> tuple[Observed, Info]:
        """Each arm reports the nearest flower that it sees and that is not yet pollinated."""
        offsets, distances = sight(state, self.robot.hands(state.pose, state.joints))
        seen = self.cameras.detect(state, offsets, distances, rng)
        distances[:, list(state.pollinated)] = np.inf
        arms, nearest = np.arange(len(seen)), np.where(seen, distances, np.inf).argmin(axis=1)
        found = seen[arms, nearest] & (distances[arms, nearest] < np.inf)
        ways = self.cameras.positions(offsets[arms, nearest], rng) * found[:, None]
        (x, y, _, yaw), (vx, vy, _, turn) = state.pose, state.velocity
        share = len(state.pollinated) / len(state.orchard)
        base = x, y, math.cos(yaw), math.sin(yaw), vx, vy, turn, share
        each = np.column_stack([state.joints, found, ways]).ravel()
        gap = float(distances.min()) if share < 1 else 0.0
        return np.concatenate([base, each], dtype=np.float32), progress(state) | {"distance": gap}

    def describe(self, state: Scene) -> str:
        pose, done = [round(value, 3) for value in state.pose], len(state.pollinated)
        return f"{state.time:.1f} s, pose {pose}, {done} of {len(state.orchard)} pollinated"

    def draw(self, state: Scene) -> Image:
        return draw_scene(state, self.robot, self.layout.plants, self.settings.plant.plant)


def sight(scene: Scene, hands: list[Triple]) -> tuple[Array, Array]:
    """Return the offset and the distance from each hand to each flower."""
    offsets = scene.orchard.flowers[:, :3] - np.array(hands)[:, None]
    return offsets, np.sqrt(np.einsum("afx,afx->af", offsets, offsets))


def progress(scene: Scene) -> Info:
    total, done = len(scene.orchard), len(scene.pollinated)
    return {"n_flowers": total, "n_pollinated": done, "time": scene.time}


class StickbugEnv(PlanningEnv[Scene]):
    """Drive the base and the arms, and pollinate each flower that a hand comes near enough to.

    An action is a vector of the action space, or a dictionary of velocity and position commands.
    """

    _World = Greenhouse
