"""The numbers of a task that make it harder: its start set, its noise and its limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from reqward.expr.history import RECURRENCES
from reqward.expr.tree import Expr, number
from reqward.plant.model import Range
from reqward.task.task import Task

MAX_LIMITS = 12
_FAR = 256  # the furthest that a dial goes, in first steps
Path = tuple[int, ...]  # from the top of a condition down, the argument taken at each node


@dataclass(frozen=True)
class Dial:
    """`turn(task, v)` asks all that it does for a smaller v, and is the task itself at `now`.
    The number that users see is `offset + sign * v`."""

    kind: str
    label: str
    name: str
    turn: Callable[[Task, float], Task]
    now: float
    step: float  # a first move that is worth trying
    easiest: float = 0.0
    offset: float = 0.0
    sign: float = 1.0

    @property
    def hardest(self) -> float:
        return self.now + _FAR * self.step


def dials(task: Task) -> list[Dial]:
    assert task.plant
    found = []
    if any(low < high for low, high in map(task.start.__getitem__, _started(task))):
        found.append(
            Dial("start", "start set ×", "the start set's size, as a multiple", _wider, 1, 1)
        )
    chance = (*task.plant.noise, *task.plant.sensor_noise, *task.plant.disturbances.values())
    if any(low < high for low, high in chance):
        found.append(Dial("noise", "noise ×", "the declared noise, as a multiple", _noisier, 1, 1))
    else:
        found.append(
            Dial("noise", "sensor noise", "the noise on each observation", _blurred, 0, 0.01)
        )
    limits = []
    for position, requirement in enumerate(task.requirements):
        for path, limit, sign in _limits(requirement.condition):
            name, step = f'the limit {limit:g} in "{requirement.text}"', abs(limit) or 1.0
            turn = partial(_tightened, position, path, sign)
            limits.append(
                Dial("limit", requirement.text, name, turn, 0, step, -_FAR * step, limit, sign)
            )
    return found + limits[:MAX_LIMITS]


def _started(task: Task) -> tuple[str, ...]:
    """Return the states that are no references."""
    assert task.plant
    return task.plant.state[: len(task.plant.dynamics)]


def _scaled(ends: Range, factor: float) -> Range:
    """Stretch a range about its middle."""
    extra = (factor - 1) * (ends[1] - ends[0]) / 2
    low, high = ends[0] - extra, ends[1] + extra
    return min(low, high), high


def _wider(task: Task, factor: float) -> Task:
    return replace(
        task, start={**task.start, **{n: _scaled(task.start[n], factor) for n in _started(task)}}
    )


def _noisier(task: Task, factor: float) -> Task:
    assert task.plant
    noise = tuple(_scaled(ends, factor) for ends in task.plant.noise)
    sensors = tuple(_scaled(ends, factor) for ends in task.plant.sensor_noise)
    gusts = {name: _scaled(ends, factor) for name, ends in task.plant.disturbances.items()}
    return replace(
        task, plant=replace(task.plant, noise=noise, sensor_noise=sensors, disturbances=gusts)
    )


def _blurred(task: Task, size: float) -> Task:
    assert task.plant
    sensors = tuple((low - size, high + size) for low, high in task.plant.sensor_noise)
    return replace(task, plant=replace(task.plant, sensor_noise=sensors))


def _limits(condition: Expr, path: Path = (), sign: int = 1) -> Iterator[tuple[Path, float, int]]:
    """Yield each constant that something is compared with, and the way in which it is stricter."""
    if condition.args and condition.args[0].op == "waiting":
        yield from _limits(condition.args[0].args[0], (*path, 0, 0), sign)
    if condition.args and condition.args[0].op in RECURRENCES:  # those limits are of our making
        return
    for place, part in enumerate(condition.args):
        if condition.op in ("and", "or", "not"):
            yield from _limits(part, (*path, place), -sign if condition.op == "not" else sign)
        elif condition.op in ("lt", "le", "gt", "ge") and part.op == "number":
            is_ceiling = (place == 1) == (condition.op in ("lt", "le"))
            if math.isfinite(part.number):
                yield (*path, place), part.number, -sign if is_ceiling else sign


def _tightened(position: int, path: Path, sign: int, task: Task, by: float) -> Task:
    def moved(tree: Expr, path: Path) -> Expr:
        if not path:
            return number(tree.number + sign * by)
        args = (moved(arg, path[1:]) if i == path[0] else arg for i, arg in enumerate(tree.args))
        return replace(tree, args=tuple(args))

    requirements = list(task.requirements)
    changed = moved(requirements[position].condition, path)
    requirements[position] = replace(requirements[position], condition=changed)
    return replace(task, requirements=tuple(requirements))
