"""Stickbug's body: a holonomic base, and arms that slide on two columns."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from reqward.envs.planning.stickbug.orchard import Orchard
from reqward.envs.planning.stickbug.settings import StickbugSettings, Triple

Numbers = tuple[float, ...]
STILL: Numbers = (0.0,) * 5
# For each PID loop that ran in the last step: ((part, axis), (integral, last error)).
PidMemory = tuple[tuple[tuple[str, int], tuple[float, float]], ...]


class Scene(NamedTuple):
    time: float
    pose: Numbers  # x, y, z, yaw
    velocity: Numbers  # the same, in the world's frame
    joints: tuple[Numbers, ...]  # for each arm: z, th1, th2, the camera's yaw and its pitch
    rates: tuple[Numbers, ...]  # at which those moved in the last step
    pollinated: frozenset[int]  # rows of the orchard's flowers
    latest: tuple[int | None, ...]  # the flower that each arm pollinated in the last step
    memory: PidMemory
    orchard: Orchard


def clipped(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


class Robot:
    """The left column's arms come first, each column's from the top. Angles turn clockwise."""

    def __init__(self, settings: StickbugSettings) -> None:
        self.base = settings.base
        self.support = support = settings.support
        self.bicep, self.forearm = support.mem_length.bicep, support.mem_length.forearm
        limits = support.joint_constraints
        angles = [
            (each.min, each.max) for each in (limits.th1, limits.th2, limits.yaw, limits.pitch)
        ]
        self.limits = [(0.0, support.support_height), *angles]
        self.speeds = (support.max_speed.v, *[support.max_speed.w] * 4)
        self.names: list[str] = []
        self.sides: list[int] = []  # 1 on the left, -1 on the right
        self.rest: tuple[Numbers, ...] = ()
        left = support.num_arms // 2
        for side, letter, count in ((1, "L", left), (-1, "R", support.num_arms - left)):
            for level in range(count):
                self.names.append(("TM"[level] if level < 2 else "B" * (level - 1)) + letter)
                self.sides.append(side)
                z = support.support_height * (count - level) / (count + 1)
                rest = (z, side * support.joint_rest[0], side * support.joint_rest[1], 0.0, 0.0)
                self.rest += (tuple(clipped(q, *self.limits[n]) for n, q in enumerate(rest)),)

    def column(self, pose: Numbers, arm: int) -> Triple:
        """Return the foot of the column that carries an arm."""
        ahead, aside, up = self.base.mem_offset
        cos, sin, aside = math.cos(pose[3]), math.sin(pose[3]), aside * self.sides[arm]
        return (
            pose[0] + ahead * cos - aside * sin,
            pose[1] + ahead * sin + aside * cos,
            pose[2] + up,
        )

    def _reach(self, yaw: float, th1: float, th2: float) -> tuple[complex, complex]:
        """Return the elbow, bicep * u(yaw - th1), and the hand, a further forearm *
        u(yaw - th1 - th2), as x + iy from the column, where u(a) = (cos a, sin a)."""
        elbow = cmath.rect(self.bicep, yaw - th1)
        return elbow, elbow + cmath.rect(self.forearm, yaw - th1 - th2)

    def points(self, pose: Numbers, arm: int, joints: Numbers) -> tuple[Triple, Triple, Triple]:
        """Return an arm's shoulder, elbow and hand."""
        x, y, z = self.column(pose, arm)
        elbow, hand = self._reach(pose[3], joints[1], joints[2])
        z += joints[0]
        return (x, y, z), (x + elbow.real, y + elbow.imag, z), (x + hand.real, y + hand.imag, z)

    def hands(self, pose: Numbers, joints: Sequence[Numbers]) -> list[Triple]:
        return [self.points(pose, arm, each)[2] for arm, each in enumerate(joints)]

    def solve(self, pose: Numbers, arm: int, joints: Numbers, hand: Sequence[float]) -> Triple:
        """Return the z, th1 and th2 that bring the hand to a point, or as near as it reaches.

        The elbow stays bent the way it is, unless only the other way is within the limits.
        """
        x, y, z = self.column(pose, arm)
        far, bearing = cmath.polar(complex(hand[0] - x, hand[1] - y))
        cos = (far**2 - self.bicep**2 - self.forearm**2) / (2 * self.bicep * self.forearm)
        bend = math.copysign(math.acos(clipped(cos, -1, 1)), joints[2] or self.sides[arm])
        ways = []
        for th2 in (bend, -bend):
            th1 = pose[3] - bearing + cmath.phase(self._reach(0, 0, th2)[1])
            ways.append((hand[2] - z, math.remainder(th1, math.tau), th2))
        allowed = (w for w in ways if all(clipped(w[n], *self.limits[n]) == w[n] for n in (1, 2)))
        return next(allowed, ways[0])

    def drive(self, scene: Scene, wanted: Sequence[float], dt: float) -> tuple[Numbers, Numbers]:
        """Return the base's pose, which moves at the old velocity, and then its new velocity."""
        (x, y, z, yaw), (vx, vy, _, turn), top = scene.pose, scene.velocity, self.base.max_speed
        change = _at_most(complex(wanted[0], wanted[1]), top.v) - complex(vx, vy)
        change = _at_most(change, self.base.max_accel * dt)
        velocity = vx + change.real, vy + change.imag, 0.0, clipped(wanted[2], -top.w, top.w)
        return (x + vx * dt, y + vy * dt, z, yaw + turn * dt), velocity

    def move(self, joints: list[Numbers], arm: int, wanted: Sequence[float], dt: float) -> Numbers:
        """Return an arm's joints after a step. A joint whose move is blocked stays where it is."""
        z, th1, th2, *_ = before = joints[arm]
        after = [
            clipped(now + clipped(rate, -top, top) * dt, *limits)
            for now, rate, top, limits in zip(before, wanted, self.speeds, self.limits, strict=True)
        ]
        neighbour = arm - 1 if after[0] > z else arm + 1
        shares_column = 0 <= neighbour < len(joints) and self.sides[neighbour] == self.sides[arm]
        if shares_column and abs(after[0] - z) >= abs(joints[neighbour][0] - z):
            after[0] = z
        if after[1] != th1 and self._blocked(arm, after[1], th2):
            after[1] = th1
        if after[2] != th2 and self._blocked(arm, after[1], after[2]):
            after[2] = th2
        return tuple(after)

    def _blocked(self, arm: int, th1: float, th2: float) -> bool:
        """Whether the elbow or the hand would be inside a column."""
        elbow, hand = self._reach(0, th1, th2)
        other = -2j * self.sides[arm] * self.base.mem_offset[1]
        return min(abs(hand), abs(hand - other), abs(elbow - other)) < self.support.buffer


def _at_most(vector: complex, length: float) -> complex:
    return vector * (length / abs(vector)) if abs(vector) > length else vector
