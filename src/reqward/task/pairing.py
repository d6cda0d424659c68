"""Judges what mixes state and action on the pair that a discrete plant really uses.

A state is judged together with the action that led to it, which was taken in the state before. So
where an expression mixes the two, its states become those of the step before. `after(e)` keeps the
states in e as the action left them. An ode needs none of this: it is judged at every instant.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from reqward.errors import InputError, located
from reqward.expr.program import needed
from reqward.expr.tree import TIME, Expr, call, name
from reqward.task.requirement import Requirement, Response
from reqward.task.task import Task


class _Uses(NamedTuple):
    """How many steps back an expression reads the state, and the action."""

    state: frozenset[int] = frozenset()
    action: frozenset[int] = frozenset()
    paired: bool = False  # it has a term that is already judged on a pair

    @property
    def mixes(self) -> bool:
        """Whether its newest state is one that its newest action has led to."""
        return bool(self.state and self.action) and min(self.state) <= min(self.action)


_PAIRED = _Uses(action=frozenset([0]), paired=True)
_STARTED = call("gt", TIME, 0)


def paired(task: Task) -> Task:
    """Return the task with each such term and requirement judged one step later."""
    if not task.plant or task.plant.continuous:
        return task
    pairing = _Pairing(task)
    trees = [*map(name, task.variables), *(r.condition for r in task.requirements)]
    for variable in needed(task.true_signals, trees):
        with located(task.file, getattr(task.variables.get(variable), "line", None)):
            pairing.define(variable)
    with located(task.file, task.lines.get("specs")):
        requirements = tuple(map(pairing.requirement, task.requirements))
        good_end = task.good_end and pairing.term(task.good_end, "good_end")
    task = replace(task, signals=pairing.signals, true_signals=pairing.true_signals)
    return replace(task, requirements=requirements, good_end=good_end)


class _Pairing:
    def __init__(self, task: Task) -> None:
        assert task.plant
        self._states, self._horizon = task.plant.state, task.horizon
        self._env_state = ("env", task.plant.env_state)
        self.signals, self.true_signals = dict(task.signals), dict(task.true_signals)
        self._named: dict[str, _Uses] = {}

    def define(self, variable: str) -> None:
        """Rewrite a variable's definition. Those that it uses must have been defined before."""
        if variable in self._states:
            self._named[variable] = _Uses(state=frozenset([0]))
            return
        uses = self._uses(self.true_signals[variable])
        self._named[variable] = _PAIRED if uses.mixes else uses
        for signals in (self.signals, self.true_signals):
            if variable in signals:
                signals[variable] = self._shifted(signals[variable], uses, f'"{variable}"')

    def term(self, tree: Expr, label: str) -> Expr:
        return self._shifted(tree, self._uses(tree), label)

    def requirement(self, requirement: Requirement) -> Requirement:
        """The parts of an `ensure` or a `conquer` that "and" joins must each hold all along, so
        each is judged alone. The start state has no pair yet."""
        if requirement.is_machine:
            return requirement
        kind, label = requirement.kind, f'"{requirement.text}"'
        if response := requirement.response:
            answer, trigger = self._aligned(response.answer, response.trigger, label)
            return replace(
                requirement, condition=Response(answer, trigger, response.steps).condition
            )
        if requirement.count:
            return replace(requirement, condition=self._gated(requirement.condition, label))
        lasting = kind in ("ensure", "conquer")
        parts = [*_conjuncts(requirement.condition)] if lasting else [requirement.condition]
        late = [uses.mixes or uses.paired for uses in map(self._uses, parts)]
        if not any(late):
            return requirement
        parts = [self.term(part, label) for part in parts]
        if requirement.deadline is not None:
            if requirement.deadline + 1 > (self._horizon or math.inf):
                raise InputError(f"no action of an episode is taken at the time of {label}.")
            if not all(late):
                fix = "With a time, write them as requirements of their own."
                raise InputError(
                    f"{label} has parts about an action in its state, and others.", fix
                )
            requirement = replace(requirement, deadline=requirement.deadline + 1)
        if kind == "achieve":
            return replace(requirement, condition=call("and", _STARTED, *parts))
        if kind == "ensure" and all(late):
            opens, last = requirement.steps
            if opens >= (self._horizon or opens + 1):
                raise InputError(f"no action of an episode falls in the window of {label}.")
            requirement = replace(requirement, steps=(opens + 1, last + 1))
        elif kind == "ensure":
            if requirement.during:
                raise InputError(
                    f"{label} has parts about an action in its state, and others.",
                    "With a window, write them as requirements of their own.",
                )
            waiting = call("not", _STARTED)
            parts = [call("or", waiting, x) if y else x for x, y in zip(parts, late, strict=True)]
        return replace(requirement, condition=call("and", *parts) if parts[1:] else parts[0])

    def _aligned(self, p: Expr, q: Expr, label: str) -> tuple[Expr, Expr]:
        """If either condition is judged one step later, both are. Neither holds at the start."""
        late = [uses.mixes or uses.paired for uses in map(self._uses, (p, q))]
        p, q = (self.term(part, label) for part in (p, q))
        if any(late):
            p, q = (
                call("and", _STARTED, x if y else _a_step_ago(x))
                for x, y in zip((p, q), late, strict=True)
            )
        return p, q

    def _gated(self, condition: Expr, label: str) -> Expr:
        """Rewrite the condition of an `until` or a `settles within`, which is `gate or p`."""
        gate, p = condition.args
        count, limit = gate.args
        new, q = self._aligned(p, count.args[0], label)
        if new.args[:1] == (_STARTED,) != p.args[:1]:  # it is now judged a step later
            new = call("or", call("not", _STARTED), new)
            q = call("and", call("gt", TIME, 1), q) if count.op == "streak" else q
        return call("or", call(gate.op, call(count.op, q), limit), new)

    def _uses(self, tree: Expr) -> _Uses:
        if tree.op == "name":
            return self._named[tree.name]
        if tree.op == "after":
            return _PAIRED
        if tree.op == "read":
            now, root = frozenset([0]), tree.path[0]
            is_state = root == "obs" or tree.path[:2] == self._env_state
            return _Uses(now) if is_state else _Uses(action=now) if root == "action" else _Uses()
        parts, back = [*map(self._uses, tree.args)], tree.op == "prev"
        return _Uses(
            frozenset(lag + back for part in parts for lag in part.state),
            frozenset(lag + back for part in parts for lag in part.action),
            any(part.paired for part in parts),
        )

    def _shifted(self, tree: Expr, uses: _Uses, label: str) -> Expr:
        """Return a tree that mixes state and action with its states from the step before."""
        if uses.mixes and max(uses.state) > max(uses.action):
            raise InputError(
                f"{label} mixes the action with the state at two steps, so it is unclear in which "
                "of them the action is taken.",
                "Write after(x) for the state that the action led to, and x for that in which it "
                "was taken.",
            )
        return self._earlier(tree) if uses.mixes else _without_after(tree)

    def _earlier(self, tree: Expr) -> Expr:
        if tree.op == "after":
            return _without_after(tree)
        if tree.op in ("name", "read"):
            return call("prev", tree) if self._uses(tree).state else tree
        return tree.map(self._earlier)


def _a_step_ago(condition: Expr) -> Expr:
    return call("gt", call("prev", call("where", condition, 1, 0)), 0.5)


def _without_after(tree: Expr) -> Expr:
    return _without_after(tree.args[0]) if tree.op == "after" else tree.map(_without_after)


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    """Yield the parts that must all hold, by De Morgan's laws."""
    inner = condition.args[0] if condition.op == "not" else None
    if condition.op == "and":
        parts = condition.args
    elif inner and inner.op == "or":
        parts = tuple(call("not", part) for part in inner.args)
    elif inner and inner.op == "not":
        parts = inner.args
    else:
        yield condition
        return
    for part in parts:
        yield from _conjuncts(part)
