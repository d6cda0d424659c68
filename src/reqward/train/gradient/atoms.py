"""Splits requirements into atoms: smooth margins that must all be positive."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from reqward.expr.tree import NEGATED, Expr, call
from reqward.monitor import scores
from reqward.task.requirement import Requirement, Response
from reqward.task.task import Task

SAFETY, TARGET, COMFORT = range(3)  # the ranks of HPRS
_RANKS = {"ensure": SAFETY, "achieve": TARGET, "conquer": TARGET, "encourage": COMFORT}
_MIRRORED = {"gt": "lt", "ge": "le"}
_SURE = 1e9  # the margin of what is simply so


@dataclass(frozen=True)
class Atom:
    """Where its `excuse` is positive, it need not hold. One with a `window` must hold at some step
    of so many after each at which it has no excuse."""

    requirement: Requirement
    condition: Expr
    margin: Expr
    resting: Expr  # its margin in a state that lasts
    excuse: Expr | None = None
    window: int = 0
    visit: bool = False  # it is a place on the way, which runs should pass well inside of

    @property
    def rank(self) -> int:
        return COMFORT if self.visit else _RANKS[self.requirement.kind]


def atoms_of(task: Task) -> list[Atom]:
    """`task` is closed."""
    ranked = (r for r in task.requirements if r.kind != "encourage" or task.reward.comfort)
    return [atom for requirement in ranked for atom in _atoms(task, requirement)]


def excused(atom: Atom, where: Expr) -> Atom:
    excuse = _truth(where)
    return replace(atom, excuse=call("max", atom.excuse, excuse) if atom.excuse else excuse)


def _atoms(task: Task, requirement: Requirement) -> Iterator[Atom]:
    condition, response = requirement.condition, requirement.response
    if cost := requirement.cost:
        ranges = {n: (v.low or 0.0, v.high or 0.0) for n, v in task.variables.items()}
        known = all(n in ranges for n in cost.names())
        condition = call("le", cost, scores.cost_range(cost, ranges)[0] if known else 0)
    elif condition.op == "lt" and (count := condition.args[0]).op == "streak":
        steps = condition.args[1].number  # a limit on a duration is a response to its own cause
        response = Response(call("not", count.args[0]), count.args[0], max(steps, 0))
    if response:
        margin, calm = scores.room(response.answer), call("not", response.trigger)
        excuse = scores.room(calm) if _is_graded(calm) else _truth(calm)
        resting = call("max", margin, excuse) if _is_graded(calm) else margin
        yield Atom(requirement, response.answer, margin, resting, excuse, int(response.steps))
        return
    parts = condition.args if condition.op == "or" else (condition,)
    gates, others = ([x for x in parts if scores.is_gate(x) == kind] for kind in (True, False))
    if not (gates and others):
        gates, others = [], [condition]
    releases = [scores.room(x.args[0].args[0]) for x in gates if x.args[0].op == "once"]
    for part in _conjuncts(call("or", *others) if others[1:] else others[0]):
        margin = _truth(part) if scores.is_gate(part) else scores.room(part)
        atom = Atom(requirement, part, margin, call("max", margin, *releases))
        yield excused(atom, call("or", *gates)) if gates else atom


def _truth(condition: Expr) -> Expr:
    return call("where", condition, _SURE, -_SURE)


def _is_graded(condition: Expr) -> bool:
    return not any(x.op in ("eq", "ne") or scores.is_gate(x) for x in condition.walk())


def _conjuncts(condition: Expr, negated: bool = False) -> Iterator[Expr]:
    """abs(e) <= c is e <= c and -e <= c, which have no kink where they hold best."""
    op, args = condition.op, condition.args
    if op == "not":
        yield from _conjuncts(args[0], not negated)
    elif op == ("or" if negated else "and"):
        for part in args:
            yield from _conjuncts(part, negated)
    elif op not in NEGATED:
        yield call("not", condition) if negated else condition
    else:
        op = NEGATED[op] if negated else op
        op, (left, right) = (_MIRRORED[op], args[::-1]) if op in _MIRRORED else (op, args)
        sides = {"abs": (*left.args, call("neg", *left.args)), "max": left.args}
        if op in ("lt", "le") and left.op in sides:
            for side in sides[left.op]:
                yield from _conjuncts(call(op, side, right))
        else:
            yield call(op, left, right)
