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
_BOOLEAN_MARGIN = 1e9  # the size of the margin of a condition that is only true or false


@dataclass(frozen=True)
class MarginAtom:
    """One conjunct of a requirement.

    It need not hold at a step where its `exemption` is positive. With a `window`, it must hold
    within so many steps of each step that is not exempt, as the answer of a response does.
    """

    requirement: Requirement
    condition: Expr
    margin: Expr  # positive where the condition holds
    steady_margin: Expr  # the margin in a state that lasts, by which the goal is found
    exemption: Expr | None = None
    window: int = 0
    waypoint: bool = False  # a machine's earlier goal, which episodes should pass well inside of

    @property
    def rank(self) -> int:
        return COMFORT if self.waypoint else _RANKS[self.requirement.kind]


def atoms_of(task: Task) -> list[MarginAtom]:
    """Return the atoms of a closed task, in the order of its requirements."""
    ranked = (r for r in task.requirements if r.kind != "encourage" or task.reward.comfort)
    return [atom for requirement in ranked for atom in _atoms(task, requirement)]


def exempted(atom: MarginAtom, where: Expr) -> MarginAtom:
    """Return the atom, which now need not hold wherever the condition `where` does."""
    exemption = _boolean_margin(where)
    return replace(
        atom, exemption=call("max", atom.exemption, exemption) if atom.exemption else exemption
    )


def _atoms(task: Task, requirement: Requirement) -> Iterator[MarginAtom]:
    """A cost becomes a limit at its least value, and a response one atom with a window. In a
    disjunction, the gates (see `scores.is_gate`) become exemptions of the other parts."""
    condition, response = requirement.condition, requirement.response
    if cost := requirement.cost:
        ranges = {n: (v.low or 0.0, v.high or 0.0) for n, v in task.variables.items()}
        known = all(n in ranges for n in cost.names())
        condition = call("le", cost, scores.cost_range(cost, ranges)[0] if known else 0)
    elif condition.op == "lt" and (count := condition.args[0]).op == "streak":
        steps = condition.args[1].number  # duration(p) < T is "not p" in response to p
        response = Response(call("not", count.args[0]), count.args[0], max(steps, 0))
    if response:
        margin, untriggered = (
            scores.condition_margin(response.answer),
            call("not", response.trigger),
        )
        exemption = (
            scores.condition_margin(untriggered)
            if _is_graded(untriggered)
            else _boolean_margin(untriggered)
        )
        steady_margin = call("max", margin, exemption) if _is_graded(untriggered) else margin
        yield MarginAtom(
            requirement, response.answer, margin, steady_margin, exemption, int(response.steps)
        )
        return
    parts = condition.args if condition.op == "or" else (condition,)
    gates, others = ([x for x in parts if scores.is_gate(x) == kind] for kind in (True, False))
    if not (gates and others):
        gates, others = [], [condition]
    releases = [scores.condition_margin(x.args[0].args[0]) for x in gates if x.args[0].op == "once"]
    for part in _conjuncts(call("or", *others) if others[1:] else others[0]):
        margin = _boolean_margin(part) if scores.is_gate(part) else scores.condition_margin(part)
        atom = MarginAtom(requirement, part, margin, call("max", margin, *releases))
        yield exempted(atom, call("or", *gates)) if gates else atom


def _boolean_margin(condition: Expr) -> Expr:
    return call("where", condition, _BOOLEAN_MARGIN, -_BOOLEAN_MARGIN)


def _is_graded(condition: Expr) -> bool:
    return not any(x.op in ("eq", "ne") or scores.is_gate(x) for x in condition.walk())


def _conjuncts(condition: Expr, negated: bool = False) -> Iterator[Expr]:
    """Yield the conjuncts, with negations pushed inwards. abs(e) <= c becomes e <= c and -e <= c,
    and max(a, b) <= c likewise, whose margins have no kink at their optimum."""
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
