"""Turns an action, a vector or irl-gym's dictionary, into the speeds that it asks for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reqward.envs.planning.stickbug.robot import STILL, PidMemory, Robot, Scene
from reqward.envs.planning.stickbug.settings import Pid
from reqward.errors import InputError, did_you_mean

BASE, ARM = 3, 6  # numbers in a vector: for the base, and then for each arm
_ARM_KEYS = ("mode", "command", "is_joint", "is_relative", "pollinate")


class Command:
    """`base` is vx, vy and the turn rate, and `arms` has five joint rates for each arm."""

    def __init__(self, robot: Robot, scene: Scene, action: object, dt: float) -> None:
        self._robot, self._scene, self.dt = robot, scene, dt
        self.base: Sequence[float] = STILL[:BASE]
        self.arms: list[Sequence[float]] = [STILL] * len(robot.names)
        self.pollinate = [False] * len(robot.names)
        self.memory: PidMemory = ()
        if isinstance(action, Mapping):
            self._read_dictionary(action)
        else:
            self._read_vector(action)

    def _read_vector(self, action: object) -> None:
        """Each speed is a share of its limit. An arm pollinates if its last number is positive."""
        robot = self._robot
        shares = _numbers("the action", action, BASE + ARM * len(robot.names))
        top = robot.base.max_speed
        self.base = shares[0] * top.v, shares[1] * top.v, shares[2] * top.w
        for arm, first in enumerate(range(BASE, len(shares), ARM)):
            self.arms[arm] = [shares[first + n] * speed for n, speed in enumerate(robot.speeds)]
            self.pollinate[arm] = shares[first + ARM - 1] > 0

    def _read_dictionary(self, action: Mapping[str, Any]) -> None:
        _known("part", action, ("base", "arms", "dt"))
        self._remembered = dict(self._scene.memory)
        if "dt" in action:
            [self.dt] = _numbers("dt", [action["dt"]], 1)
            if self.dt <= 0:
                raise InputError(f"dt must be above 0, not {self.dt:g}.")
        if base := _known("key", action.get("base"), ("mode", "command")):
            self.base = self._base(base)
        for name, given in _known("arm", action.get("arms"), self._robot.names).items():
            arm, order = self._robot.names.index(name), _known("key", given, _ARM_KEYS)
            self.pollinate[arm] = bool(order.get("pollinate"))
            self.arms[arm] = self._arm(arm, order) if "command" in order else STILL

    def _base(self, order: Mapping[str, Any]) -> Sequence[float]:
        """Three numbers are x, y and yaw. Of four, the third is z, which the base cannot change."""
        x, y, *_, yaw = _numbers("the base's command", order.get("command"), 3, 4)
        if not _is_position(order):
            return x, y, yaw
        pose, base = self._scene.pose, self._robot.base
        errors = x - pose[0], y - pose[1], math.remainder(yaw - pose[3], math.tau)
        return self._control("base", errors, (base.pid, base.pid, base.pid_angular))

    def _arm(self, arm: int, order: Mapping[str, Any]) -> Sequence[float]:
        robot, pose, joints = self._robot, self._scene.pose, self._scene.joints[arm]
        x, y, z, *angles = _numbers(f"{robot.names[arm]}'s command", order["command"], 7)
        position, wanted = _is_position(order), (z, *angles)
        if not order.get("is_joint", True):
            if not position:
                now = robot.points(pose, arm, joints)[2]
                there = now[0] + x * self.dt, now[1] + y * self.dt, now[2] + z * self.dt
                solved = robot.solve(pose, arm, joints, there)
                return *((new - joints[n]) / self.dt for n, new in enumerate(solved)), *angles[2:]
            if order.get("is_relative"):  # from the column's foot: x to the right, y ahead
                foot, cos, sin = robot.column(pose, arm), math.cos(pose[3]), math.sin(pose[3])
                x, y, z = foot[0] + y * cos + x * sin, foot[1] + y * sin - x * cos, foot[2] + z
            wanted = (*robot.solve(pose, arm, joints, (x, y, z)), *angles[2:])
        if not position:
            return wanted
        errors = [goal - now for goal, now in zip(wanted, joints, strict=True)]
        gains = robot.support.pid, *[robot.support.pid_angular] * 4
        return self._control(robot.names[arm], errors, gains)

    def _control(self, part: str, errors: Sequence[float], gains: Sequence[Pid]) -> list[float]:
        """Return p * e + i * (the integral of earlier e) + d * de/dt for each error e, or 0 in
        its dead band. A loop starts afresh after a step in which it did not run."""
        speeds = []
        for axis, (error, pid) in enumerate(zip(errors, gains, strict=True)):
            integral, last = self._remembered.get((part, axis), (0.0, error))
            if abs(error) < pid.db:
                speeds.append(0.0)
                continue
            speeds.append(pid.p * error + pid.i * integral + pid.d * (error - last) / self.dt)
            self.memory += (((part, axis), (integral + error * self.dt, error)),)
        return speeds


def _is_position(order: Mapping[str, Any]) -> bool:
    if (mode := order.get("mode", "velocity")) not in (modes := ("velocity", "position")):
        raise InputError(f'unknown mode "{mode}".', did_you_mean(str(mode), modes, "Modes"))
    return bool(mode == "position")


def _known(what: str, given: object, names: Sequence[str]) -> Mapping[str, Any]:
    """Return a dictionary of the action, if all its keys are among `names`."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"the action has {given!r:.60} in place of a dictionary.")
    for name in given or ():
        if name not in names:
            hint = did_you_mean(str(name), names)
            raise InputError(f'the action has an unknown {what} "{name}".', hint)
    return given or {}


def _numbers(what: str, given: object, *counts: int) -> list[float]:
    try:
        numbers: list[float] = np.asarray(given, float).tolist()
        if len(numbers) in counts and math.isfinite(sum(numbers)):
            return numbers
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} must be {counts[0]} finite number(s), not {given!r:.60}.")
