"""The ways to make a task harder by one number: its start set, its noise and its limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from reqward.expr.history import RECURRENCES
from reqward.expr.tree import Expr, number
from reqward.plant.model import Range
from reqward.task.task import Task

MAX_LIMITS = 12  # of the requirements' constants, only so many are varied
_FAR = 256  # the furthest that a value goes from the task's own, in units of `step`
_FIRST_SENSOR_NOISE = 0.01  # the `step` for a task that declares no noise
Path = tuple[int, ...]  # from the top of a condition down, the argument taken at each node


@dataclass(frozen=True)
class Perturbation:
    """A family of tasks with one parameter v, in which a larger v is at least as hard.

    So a proof of `apply(task, v)` holds for every smaller v. Users see `offset + sign * v`.
    """

    kind: Literal["start", "noise", "limit"]
    label: str  # short, for a chart
    name: str  # for a sentence
    apply: Callable[[Task, float], Task]
    now: float  # the v that gives the task itself
    step: float  # a first move that is worth trying
    easiest: float = 0.0
    offset: float = 0.0
    sign: float = 1.0

    def shown(self, value: float) -> float:
        """Return the number that users see for this v."""
        return self.offset + self.sign * value

    @property
    def hardest(self) -> float:
        return self.now + _FAR * self.step


def perturbations(task: Task) -> list[Perturbation]:
    """Return the start set's size if it has one, the noise, and the limits in the requirements."""
    assert task.plant
    found = []
    if any(low < high for low, high in map(task.start.__getitem__, _moving_states(task))):
        found.append(
            Perturbation(
                "start", "start set ×", "the start set's size, as a multiple", scale_start, 1, 1
            )
        )
    ranges = (*task.plant.noise, *task.plant.sensor_noise, *task.plant.disturbances.values())
    if any(low < high for low, high in ranges):
        found.append(
            Perturbation("noise", "noise ×", "the declared noise, as a multiple", _noisier, 1, 1)
        )
    else:
        found.append(
            Perturbation(
                "noise",
                "sensor noise",
                "the noise on each observation",
                _with_sensor_noise,
                0,
                _FIRST_SENSOR_NOISE,
            )
        )
    limits = []
    for position, requirement in enumerate(task.requirements):
        for path, limit, sign in _limits(requirement.condition):
            name, step = f'the limit {limit:g} in "{requirement.text}"', abs(limit) or 1.0
            apply = partial(_tightened, position, path, sign)
            limits.append(
                Perturbation(
                    "limit", requirement.text, name, apply, 0, step, -_FAR * step, limit, sign
                )
            )
    return found + limits[:MAX_LIMITS]


def _moving_states(task: Task) -> tuple[str, ...]:
    """Return the states that have equations: all but the references."""
    assert task.plant
    return task.plant.state[: len(task.plant.dynamics)]


def _scaled(ends: Range, factor: float) -> Range:
    """Stretch a range about its middle."""
    extra = (factor - 1) * (ends[1] - ends[0]) / 2
    low, high = ends[0] - extra, ends[1] + extra
    return min(low, high), high


def scale_start(task: Task, factor: float) -> Task:
    """Return the task with its start set stretched about its middle."""
    return replace(
        task,
        start={**task.start, **{n: _scaled(task.start[n], factor) for n in _moving_states(task)}},
    )


def _noisier(task: Task, factor: float) -> Task:
    assert task.plant
    noise = tuple(_scaled(ends, factor) for ends in task.plant.noise)
    sensors = tuple(_scaled(ends, factor) for ends in task.plant.sensor_noise)
    disturbances = {name: _scaled(ends, factor) for name, ends in task.plant.disturbances.items()}
    return replace(
        task,
        plant=replace(task.plant, noise=noise, sensor_noise=sensors, disturbances=disturbances),
    )


def _with_sensor_noise(task: Task, size: float) -> Task:
    assert task.plant
    sensors = tuple((low - size, high + size) for low, high in task.plant.sensor_noise)
    return replace(task, plant=replace(task.plant, sensor_noise=sensors))


def _limits(condition: Expr, path: Path = (), sign: int = 1) -> Iterator[tuple[Path, float, int]]:
    """Yield each constant that something is compared with: its path, its value, and a sign.

    The sign is the direction in which it makes the requirement stricter.
    """
    if condition.args and condition.args[0].op == "waiting":
        yield from _limits(condition.args[0].args[0], (*path, 0, 0), sign)
    if condition.args and condition.args[0].op in RECURRENCES:  # lowering made these limits
        return
    for place, part in enumerate(condition.args):
        if condition.op in ("and", "or", "not"):
            yield from _limits(part, (*path, place), -sign if condition.op == "not" else sign)
        elif condition.op in ("lt", "le", "gt", "ge") and part.op == "number":
            is_ceiling = (place == 1) == (condition.op in ("lt", "le"))
            if math.isfinite(part.number):
                yield (*path, place), part.number, -sign if is_ceiling else sign


def _tightened(position: int, path: Path, sign: int, task: Task, by: float) -> Task:
    """Return the task with the constant at `path` in one requirement moved by sign * by."""

    def moved(tree: Expr, path: Path) -> Expr:
        if not path:
            return number(tree.number + sign * by)
        args = (moved(arg, path[1:]) if i == path[0] else arg for i, arg in enumerate(tree.args))
        return replace(tree, args=tuple(args))

    requirements = list(task.requirements)
    changed = moved(requirements[position].condition, path)
    requirements[position] = replace(requirements[position], condition=changed)
    return replace(task, requirements=tuple(requirements))
