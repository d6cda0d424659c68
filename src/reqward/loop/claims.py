"""A task's requirements as the claims of a closed loop.

A claim is a condition that says when an episode has failed. It is proven by showing that the
condition is false in every state of every run.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import Expr, name, read
from reqward.loop.program import SHARE, Loop, OdeWatch
from reqward.monitor import scores
from reqward.monitor.rules import Rules
from reqward.records import set_beyond
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import window_in_steps, within_period

# What the lowering understands. A task with any other kind or field set is refused.
_KINDS = ("ensure", "achieve", "conquer", "encourage")
_REQUIREMENT = "text kind condition during steps deadline minimized"
_PLANT = """state ranges action choices uncertain definitions observe dynamics continuous period
    noise sensor_noise reward env_state delay disturbances references updates draws whole"""
_TASK = """name description text file folder env horizon variables signals true_signals requirements
    properties reward train plant start timeout forever stack fallback lines period good_end
    wrappers written abandoned overlap"""


def unmodelled(task: Task) -> str:
    """Return what the task has that the lowering does not know, or "" if there is nothing."""
    for requirement in task.requirements:
        if requirement.kind not in _KINDS:
            return f'the kind of requirement "{requirement.kind}"'
        if extra := set_beyond(requirement, _REQUIREMENT.split()):
            return f'the "{extra}" of "{requirement.text}"'
    if extra := set_beyond(task.plant, _PLANT.split()):
        return f'the plant\'s "{extra}"'
    return f'the task\'s "{extra}"' if (extra := set_beyond(task, _TASK.split())) else ""


def variables(task: Task) -> list[str]:
    """Return those of the task's variables that the plant determines."""
    return [variable for variable in task.variables if not task.beyond_plant(name(variable))]


def watch(task: Task, requirement: Requirement, claim: int, condition: Expr) -> OdeWatch:
    between = within_period(condition, SHARE)
    return OdeWatch(
        claim, between, scores.condition_margin(between), *window_in_steps(task, requirement)
    )


def watches(task: Task) -> list[OdeWatch]:
    """Return a watch for each `ensure` of an ode, which must hold at every instant of its window. A
    response is checked only at the samples."""
    assert task.plant
    return [
        watch(task, r, position, r.condition)
        for position, r in enumerate(task.requirements)
        if r.kind == "ensure" and task.plant.continuous and not r.response
    ]


def closed_loop(task: Task, reports: Sequence[Expr] = ()) -> Loop:
    """Return a closed task's loop, with a claim for each requirement."""
    assert task.plant
    rules = Rules.of(task)
    failed = [*map(rules.failed, range(len(task.requirements)))]
    return Loop(
        task.plant,
        task.true_signals,
        task.stack,
        "network",
        rules.ends,
        failed,
        reports,
        watches(task),
    )


def start_box(task: Task) -> Array:
    """Return (state or uncertain constant, low or high)."""
    return np.array(task.start_box(), float)


def true_state(task: Task) -> list[Expr]:
    """Return reads of the plant's states, and then of its uncertain constants."""
    assert task.plant
    return [read("true", item) for item in range(len(task.plant.constant))]


class Reports(list[Expr]):
    """The trees that a loop outputs at each step, gathered group by group."""

    def add(self, trees: Iterable[Expr]) -> slice:
        """Append the trees, and return their slice."""
        first = len(self)
        self.extend(trees)
        return slice(first, len(self))
