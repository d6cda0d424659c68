"""When requirements apply beyond an episode's samples: between them, and after the horizon."""

from __future__ import annotations

import math
from dataclasses import replace

from reqward.expr.program import needed
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_SNAP = 1e-9  # of a period: as in `read_requirement`, an end this near a sample is at it
_NEVER = (math.inf, math.inf)  # as `during`, for what applies at samples alone


def claimed(task: Task) -> Task:
    """Return the task without its `encourage` lines, which no proof speaks of."""
    return replace(task, requirements=tuple(r for r in task.requirements if r.kind != "encourage"))


def window_in_steps(task: Task, requirement: Requirement) -> tuple[float, float]:
    """Return the first and last time at which a requirement applies to an ode."""
    assert task.plant and task.plant.period  # noqa: PT018
    first, last = (end / task.plant.period for end in requirement.during or (0, math.inf))
    return _snapped(first), _snapped(last)


def _snapped(time: float) -> float:
    return round(time, 0) if abs(time - round(time, 0)) <= _SNAP else time


def between_samples(task: Task, step: int) -> dict[int, tuple[float, float]]:
    """Return the position of each `ensure` that applies between `step` and the next sample of an
    ode, with the first and last share of that period."""
    windows = {}
    for position, requirement in enumerate(task.requirements):
        first, last = (end - step for end in window_in_steps(task, requirement))
        if requirement.kind == "ensure" and first < 1 and last > 0:
            windows[position] = (max(first, 0.0), min(last, 1.0))
    return windows


def outlasts(task: Task, requirement: Requirement) -> bool:
    """Whether the requirement says anything about the time after the horizon."""
    assert task.horizon
    end = requirement.during[1] / (task.period or 1) if requirement.during else math.inf
    return requirement.kind in ("ensure", "conquer") and end > task.horizon + _SNAP


def unfinished_windows(task: Task) -> list[Requirement]:
    """Return those whose window has an end, but after the horizon. Where an unending one is proven
    for as long as the episode lasts, such a one is not proven."""
    ending = (r for r in task.requirements if r.during and r.during[1] < math.inf)
    return [r for r in ending if task.horizon and outlasts(task, r)]


def begins_after(task: Task, requirement: Requirement, step: int) -> bool:
    """Whether an episode that ends at this step is over before the requirement's window opens."""
    continuous = task.plant and task.plant.continuous
    return (window_in_steps(task, requirement) if continuous else requirement.steps)[0] > step


def continued(task: Task, horizon: int) -> Task:
    """Return the task run on to a later horizon: each `conquer` must hold from the old one on."""
    assert task.horizon
    lasting = (task.horizon, math.inf)
    requirements = (
        replace(r, kind="ensure", during=_NEVER, steps=lasting) if r.kind == "conquer" else r
        for r in claimed(task).requirements
    )
    return replace(task, horizon=horizon, requirements=tuple(requirements))


def settled(task: Task, horizon: int) -> Task:
    """Return the task of a loop that has run for long: what outlasts the horizon holds always."""
    requirements = (
        replace(
            r, kind="ensure", during=_NEVER if r.kind == "conquer" else None, steps=(0, math.inf)
        )
        for r in task.requirements
        if outlasts(task, r)
    )
    return replace(task, horizon=horizon, requirements=tuple(requirements))


def settles_from(task: Task) -> int:
    """Return the first step after which `settled` asks for all that the task does."""
    assert task.plant
    ends = [r.during[1] for r in task.requirements if r.during and not outlasts(task, r)]
    return max(1, math.ceil(max(ends, default=0) / (task.plant.period or 1)))


def looks_back(task: Task) -> int:
    """Return at least how many steps the requirements look back by `prev`."""
    conditions = [r.condition for r in task.requirements]
    used = [task.true_signals[n] for n in needed(task.true_signals, conditions)]
    return sum(node.op == "prev" for tree in (*conditions, *used) for node in tree.walk())
