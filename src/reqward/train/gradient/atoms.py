"""Splits requirements into atoms: smooth margins that must all be positive."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from reqward.expr.tree import NEGATED, Expr, call
from reqward.monitor import scores
from reqward.task.requirement import Requirement
from reqward.task.task import Task

SAFETY, TARGET, COMFORT = range(3)  # the ranks of HPRS
_RANKS = {"ensure": SAFETY, "achieve": TARGET, "conquer": TARGET, "encourage": COMFORT}
_MIRRORED = {"gt": "lt", "ge": "le"}


@dataclass(frozen=True)
class Atom:
    requirement: Requirement
    condition: Expr

    @property
    def rank(self) -> int:
        return _RANKS[self.requirement.kind]

    @property
    def margin(self) -> Expr:
        return scores.room(self.condition)


def atoms_of(task: Task) -> list[Atom]:
    ranked = (r for r in task.requirements if r.kind != "encourage" or task.reward.comfort)
    return [Atom(r, part) for r in ranked for part in _conjuncts(r.condition)]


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
