"""When requirements apply beyond an episode's samples: between them, and after the horizon."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from reqward.expr.history import OVER_TIME, RECURRENCES, SNAP, in_seconds, in_steps
from reqward.expr.program import needed
from reqward.expr.tree import COMPARISONS, TIME, Expr, call, number
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_NEVER = (math.inf, math.inf)  # as `during`, for what applies at samples alone
# The operations over time whose past a proof for all time accounts for; see `settled`.
_RESTARTABLE = {"once", "streak", "waiting", "jumped"}


def claimed(task: Task) -> Task:
    """Return the task without its `encourage` lines, which no proof speaks of."""
    return replace(task, requirements=tuple(r for r in task.requirements if r.kind != "encourage"))


def window_in_steps(task: Task, requirement: Requirement) -> tuple[float, float]:
    """Return the first and last time at which a requirement applies to an ode."""
    assert task.plant and task.plant.period  # noqa: PT018
    first, last = requirement.during or (0, math.inf)
    return in_steps(first, task.plant.period), in_steps(last, task.plant.period)


def has_history(task: Task, tree: Expr) -> bool:
    """Whether a tree depends on the time, or on more of the past than `prev` shows."""
    return any(node.op in OVER_TIME for node in _nodes(task, tree))


def on_samples(task: Task) -> list[str]:
    """Return the texts of an ode's timed requirements, which count only what its samples show."""
    timed = (
        r
        for r in claimed(task).requirements
        if r.is_machine
        or r.deadline is not None
        or any(node.op in OVER_TIME - {"instant"} for node in _nodes(task, r.condition))
    )
    return [r.text for r in timed] if task.plant and task.plant.continuous else []


def counts_steps(task: Task, requirement: Requirement) -> bool:
    """Whether its meaning depends on how long a step is."""
    timed = (node.op in OVER_TIME - {"once"} for node in _nodes(task, requirement.condition))
    return bool(requirement.during) or requirement.deadline is not None or any(timed)


def _nodes(task: Task, *trees: Expr) -> Iterator[Expr]:
    """Yield every node of the trees, and of the variables that they use."""
    used = [task.true_signals[n] for n in needed(task.true_signals, trees)]
    return (node for tree in (*trees, *used) for node in tree.walk())


def within_period(tree: Expr, share: Expr) -> Expr:
    """Return a closed task's condition as it is at a `share` of an ode's period. The time runs on,
    and so does a streak whose limit lies between two samples. All else that counts the samples is
    as it was at the one before."""
    if tree.op in COMPARISONS and tree.value is not None:  # as `counting` marks such a streak
        lasts = within_period((streak := tree.args[0]).args[0], share)
        return call(tree.op, call("where", lasts, call("prev", streak) + share, 0), tree.number)
    if tree.op == "instant":
        return in_seconds(TIME + -1 + share, tree)
    if tree.op == "jumped":
        return number(0)
    if tree.op == "once":
        now = call("where", within_period(tree.args[0], share), 1, 0)
        return call("max", call("prev", tree), now)
    if tree.op in OVER_TIME:
        return call("prev", tree)
    return tree if tree.op == "prev" else tree.map(lambda arg: within_period(arg, share))


def last_trigger(task: Task, requirement: Requirement) -> int | None:
    """Return the last step from which a response is due within the horizon. There is none to name
    if an `achieve` may end the episode sooner."""
    if not (task.horizon and (response := requirement.response)):
        return None
    if any(r.kind == "achieve" for r in task.requirements):
        return None
    paired = response.trigger.args[:1] == (call("gt", TIME, 0),)  # so judged a step later
    return task.horizon - math.floor(response.steps) - int(paired)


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
    return requirement.kind in ("ensure", "conquer") and end > task.horizon + SNAP


def unfinished_windows(task: Task) -> list[Requirement]:
    """Return the requirements whose window ends, but after the horizon. A bounded proof cannot
    establish those. One with no end is different: it is claimed only while the episode lasts."""
    ending = (r for r in task.requirements if r.during and r.during[1] < math.inf)
    return [r for r in ending if task.horizon and outlasts(task, r)]


def begins_after(task: Task, requirement: Requirement, step: int) -> bool:
    """Whether an episode that ends at this step is over before the requirement's window opens."""
    continuous = task.plant and task.plant.continuous
    return (window_in_steps(task, requirement) if continuous else requirement.steps)[0] > step


def continued(task: Task, horizon: int) -> Task:
    """Return the task run on to a later horizon: each `conquer` must hold from the old one on."""

    def lasting(r: Requirement) -> Requirement:
        first = task.horizon if r.deadline is None else math.ceil(r.deadline)
        assert first is not None
        return replace(r, kind="ensure", during=_NEVER, steps=(first, math.inf), deadline=None)

    requirements = (lasting(r) if r.kind == "conquer" else r for r in claimed(task).requirements)
    return replace(task, horizon=horizon, requirements=tuple(requirements))


def settled(task: Task, horizon: int) -> Task:
    """Return the closed task of a loop that has run for long: what outlasts the horizon holds
    always. Its past is unknown, except that no response is pending.

    So a streak may have any value while `prev` still reaches before the start, and the release of
    an `until` is forgotten, which can only ask for more.
    """

    def without_past(tree: Expr) -> Expr:
        last_unknown = sum(node.op == "prev" for node in _nodes(task, tree))  # a step
        tree = tree.map(without_past)
        if tree.op == "streak":
            return replace(tree, args=(*tree.args, number(last_unknown)))
        if tree.op == "once":
            return call("once", call("and", call("gt", TIME, last_unknown), *tree.args))
        return tree

    def lasting(r: Requirement) -> Requirement:
        return replace(
            r,
            kind="ensure",
            condition=without_past(r.condition),
            during=_NEVER if r.kind == "conquer" else None,
            steps=(0, math.inf),
            deadline=None,
        )

    requirements = (lasting(r) for r in task.requirements if outlasts(task, r))
    return replace(task, horizon=horizon, requirements=tuple(requirements))


def unending_past(task: Task) -> str:
    """Return the text of a closed task's requirement that no region can make hold for all time,
    since it depends on the time or on a past that `settled` cannot account for. Return "" if there
    is none."""
    for requirement in (r for r in task.requirements if outlasts(task, r)):
        # Forgetting a "once" is safe only where its being true spares a state.
        releases = requirement.count and requirement.condition.args[0].op == "gt"
        for node in _nodes(task, requirement.condition):
            counts = node.op == "prev" and any(x.op in RECURRENCES for x in node.walk())
            obliges = node.op == "once" and not (releases and node is requirement.count)
            if counts or obliges or node.op in OVER_TIME - _RESTARTABLE:
                return requirement.text
    return ""


def settles_from(task: Task) -> int:
    """Return the first step after which `settled` asks for all that the task does."""
    assert task.plant
    ends = [r.during[1] for r in task.requirements if r.during and not outlasts(task, r)]
    return max(1, math.ceil(max(ends, default=0) / (task.plant.period or 1)))


def looks_back(task: Task) -> int:
    """Return for how many steps a run from a region is not judged, since the run that led there is.
    That is at least as many as the requirements look back by `prev`."""
    conditions = (r.condition for r in task.requirements)
    return task.overlap + sum(node.op == "prev" for node in _nodes(task, *conditions))
