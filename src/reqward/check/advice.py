"""Says what to change when a task cannot be met, or a policy does not meet it."""

from __future__ import annotations

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.plant.model import Plant, Range
from reqward.task.assumptions import moment
from reqward.task.task import Task

AT_THE_START = 'Widen the limit, narrow the starts, or add "during [first, last]".'
_NEAR_LIMIT = 0.02  # the share of its range within which an action counts as saturated
_MOSTLY = 0.8  # the share of a run's steps from which saturation is worth a mention


def action_ranges(plant: Plant) -> dict[str, Range]:
    """Return what a controller that is trained on the plant can apply."""
    unnamed = (min(plant.choices), max(plant.choices)) if plant.choices else (-1.0, 1.0)
    return {name: unnamed if plant.choices else r or unnamed for name, r in plant.action.items()}


def easing(task: Task, kind: str) -> str:
    """Return the ways to make a requirement of this kind easier to meet."""
    assert task.plant and task.horizon  # noqa: PT018
    if kind == "ensure":
        ways = "widen the action's range or the limit, shorten the period, or narrow the starts."
    else:
        end = moment(task.horizon, task.plant.period)
        ways = (
            f"raise the horizon (it ends at {end}), widen the action's range or the target, "
            "or narrow the starts."
        )
    bare = [name for name, ends in task.plant.action.items() if not ends]
    if bare and not (task.env or task.plant.choices):
        ways += (
            f" {bare[0]} has no range, so training keeps it in [-1, 1]: "
            f"write action: {{{bare[0]}: [low, high]}}."
        )
    return ways


def advice(task: Task, trace: Trace) -> str:
    """Return the next step after this counterexample."""
    assert task.plant
    kind = next(r.kind for r in task.requirements if r.text == trace.spec)
    if trace.step == 0:
        return f"It is broken before the first action. {AT_THE_START}"
    said = ""
    if not task.plant.choices:
        taken = np.reshape(trace.actions, (len(trace.actions), -1)).T
        for values, (name, ends) in zip(taken, action_ranges(task.plant).items(), strict=True):
            for end in ends:
                saturated = np.abs(values - end) <= _NEAR_LIMIT * np.ptp(ends)
                if (share := np.mean(saturated)) >= _MOSTLY:
                    said += f"{name} is at its limit of {end:g} for {share:.0%} of this run. "
    return (
        f"{said}If some controller could meet it from there, try another --seed, more --steps "
        f'or "reqward repair". If none could, {easing(task, kind)}'
    )
