"""How nearly a condition holds: its margin f and its score r (HPRS, Eq. 2), as trees."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from reqward.expr.numeric import ARRAYS
from reqward.expr.program import Program
from reqward.expr.tree import COMPARISONS, NEGATED, TIME, TRUE, Expr, call, number, read
from reqward.plant.model import Range
from reqward.task.requirement import Requirement

Ranges = Mapping[str, tuple[float | None, float | None]]
"""Each variable's range, of which either end may be unknown."""

# For the search for a margin's least value, which only scales scores. All are tuned.
_POINTS, _CUTS, _REFINEMENTS = 4096, 64, 12  # the most points of a grid; its most cuts; grids
_POLE = 10  # times the gain of the first refinement: a greater fall is taken for a pole
_MOVED = 3  # how many coordinates a random point changes, on average, where no grid fits
_NEGLIGIBLE = 1e-12  # of the ranges' largest end: a least value this near 0 is rounding


def in_window(requirement: Requirement) -> Expr:
    """Return the condition that a requirement applies at this step."""
    if not requirement.windowed:
        return TRUE
    first, last = requirement.steps
    return call("and", call("ge", TIME, first), call("le", TIME, last))


def truth(requirement: Requirement) -> Expr:
    """Return whether the requirement's condition holds now, or does not apply."""
    return _windowed(requirement, requirement.condition)


def met(requirement: Requirement) -> Expr:
    """Return the paper's f >= 0: the truth, except that > counts as >=."""

    def relaxed(comparison: Expr) -> Expr:
        return Expr({"lt": "le", "gt": "ge"}.get(comparison.op, comparison.op), comparison.args)

    return _windowed(requirement, _combine(requirement.condition, relaxed, "and", "or"))


def condition_margin(condition: Expr) -> Expr:
    """Return f, the condition's robustness in one state: a - b for a >= b, the least over an "and",
    and the greatest over an "or". The condition holds where f > 0, and fails where f < 0."""
    return _combine(condition, _margin, "min", "max")


def margin(requirement: Requirement) -> Expr:
    """Return the requirement's f, which is infinite where it does not apply."""
    return _applying(requirement, condition_margin(requirement.condition))


def requirement_robustness(requirement: Requirement, ranges: Ranges) -> Expr:
    """Return the margin that robustness counts: f, except for a flag.

    A comparison such as "crashed <= 0", whose f cannot exceed 0 over the ranges, would cap the
    robustness of every episode at 0. Where it holds it counts -l: the mirror of its worst case.
    Likewise a bare flag, or any "!=", would count 0 where it fails, and so counts its best case
    negated. Without a range, "==" and "!=" take a flag's, and that mirror is 1.
    """

    known = {n: (a, b) for n, (a, b) in ranges.items() if a is not None and b is not None}

    def counted(comparison: Expr) -> Expr:
        f = _margin(comparison)
        if is_gate(comparison) or comparison.args[0].op == "waiting":
            return f
        if known.keys() >= {*f.names()}:
            best, worst = -_below_zero(call("neg", f), known), -_below_zero(f, known)
        elif comparison.op in ("eq", "ne"):
            best, worst = (1.0, 0.0) if comparison.op == "ne" else (0.0, 1.0)
        else:
            return f
        if comparison.op == "ne":
            return call("where", comparison, f, -best)
        return f if best else call("where", comparison, call("max", f, worst), f)

    return _applying(requirement, _combine(requirement.condition, counted, "min", "max"))


def score(requirement: Requirement, ranges: Mapping[str, Range]) -> Expr:
    """Return r: 1 or 0 for safety, and otherwise 1 - min(f, 0) / l, clipped to [0, 1].

    l is the least f over the variables' ranges. If it is not below 0, the score is 1 or 0. While a
    response is pending, the share s of its time that has gone takes its score from 1 towards half
    of its answer's. A cost scores 1 at its least over the ranges, and 0 at its greatest.
    """
    if response := requirement.response:
        gone = response.waiting * (1 / (math.floor(response.steps) + 1))
        pending = call("sub", 1, gone * call("sub", 1, 0.5 * _graded(response.answer, ranges)))
        return call("where", requirement.condition, pending, 0)
    if requirement.kind == "ensure":
        return call("where", met(requirement), 1, 0)
    if cost := requirement.cost:
        least, most = cost_range(cost, ranges)
        share = call("div", call("sub", most, cost), most - least) if most > least else number(1)
        return call("clip", share, 0, 1)
    graded = _graded(requirement.condition, ranges)
    if requirement.kind == "achieve" and requirement.deadline is not None:
        return call("where", call("le", TIME, requirement.deadline), graded, 0)
    return graded


def _graded(condition: Expr, ranges: Mapping[str, Range]) -> Expr:
    """Return clip(1 - f / l, 0, 1) for each comparison, combined by min and max."""

    def graded(comparison: Expr) -> Expr:
        if comparison.op == "ne":
            return call("where", comparison, 1, 0)
        f = _margin(comparison)
        if least := _below_zero(f, ranges):
            return call("clip", call("sub", 1, call("div", f, least)), 0, 1)
        return call("where", call("ge", f, 0), 1, 0)

    return _combine(condition, graded, "min", "max")


def cost_range(cost: Expr, ranges: Mapping[str, Range]) -> Range:
    """Return the least and the greatest value that a search finds over the variables' ranges."""
    named = tuple((name, ranges[name]) for name in cost.names())
    return _least(cost, named), -_least(call("neg", cost), named)


def is_gate(comparison: Expr) -> bool:
    """Whether a comparison only says which states a timed requirement spares. It has no degree, so
    its margin is infinite."""
    return comparison.op in COMPARISONS and comparison.args[0].op in ("once", "streak", "jumped")


def _applying(requirement: Requirement, f: Expr) -> Expr:
    """Return f where the requirement applies. It is inf outside a window, and -inf after the
    deadline of an `achieve`."""
    if requirement.kind == "achieve" and requirement.deadline is not None:
        return call("where", call("le", TIME, requirement.deadline), f, -math.inf)
    return call("where", in_window(requirement), f, math.inf) if requirement.windowed else f


def _windowed(requirement: Requirement, condition: Expr) -> Expr:
    if requirement.kind == "achieve" and requirement.deadline is not None:
        return call("and", call("le", TIME, requirement.deadline), condition)
    if not requirement.windowed:
        return condition
    return call("or", call("not", in_window(requirement)), condition)


def _combine(
    condition: Expr, leaf: Callable[[Expr], Expr], both: str, either: str, negate: bool = False
) -> Expr:
    """Map each comparison by `leaf`, after every "not" is pushed into the comparisons."""
    if condition.op == "not":
        return _combine(condition.args[0], leaf, both, either, not negate)
    if condition.op in ("and", "or"):
        parts = (_combine(part, leaf, both, either, negate) for part in condition.args)
        return call(both if (condition.op == "and") != negate else either, *parts)
    return leaf(Expr(NEGATED[condition.op], condition.args) if negate else condition)


def _margin(comparison: Expr) -> Expr:
    left, right = comparison.args
    if is_gate(comparison):
        return call("where", comparison, math.inf, -math.inf)
    if comparison.op in ("lt", "le"):
        return call("sub", right, left)
    if comparison.op in ("gt", "ge"):
        return call("sub", left, right)
    distance = call("abs", call("sub", left, right))
    return distance if comparison.op == "ne" else call("neg", distance)


def _below_zero(f: Expr, ranges: Mapping[str, Range]) -> float:
    """Return the least f over the ranges, or 0 if that is not below 0 by more than rounding."""
    least = _least(f, tuple((name, ranges[name]) for name in f.names()))
    size = max((abs(end) for name in f.names() for end in ranges[name]), default=1)
    return least if least < -_NEGLIGIBLE * size else 0.0


@lru_cache(maxsize=256)  # each environment of a batch asks
def _least(f: Expr, named: tuple[tuple[str, Range], ...]) -> float:
    """Search the ranges for the least f, skipping where it is undefined: on a grid that has their
    corners, and then on ever finer ones around the best point. That may close in on a pole, where
    there is no least value, and then the first grid's counts."""
    ranges, columns = dict(named), dict[Expr, Range]()

    def free(tree: Expr, past: int = 0) -> Expr:
        if tree.op == "prev":  # a past value has the range of the present, but is another number
            return free(tree.args[0], past + 1)
        if tree.op != "name":
            return tree.map(lambda arg: free(arg, past))
        columns.setdefault(key := call("prev", tree, past), ranges[tree.name])
        return read("x", list(columns).index(key))

    function = Program(("x",), {}, (free(f),)).function(ARRAYS)
    whole, count = np.reshape([*columns.values()], (-1, 2)).T, len(columns)
    cuts = min(_CUTS, 2 * int((_POINTS ** (1 / max(count, 1)) - 1) / 2))
    if cuts:
        digits = np.arange((cuts + 1) ** count)[:, None] // (cuts + 1) ** np.arange(count)
        shares = digits % (cuts + 1) / cuts
    else:  # there are too many corners: move a few coordinates of the best point at a time
        rng = np.random.default_rng(0)
        shares = rng.integers(2, size=(_POINTS, count)).astype(float)
        shares[rng.random(shares.shape) > _MOVED / count] = np.nan
    box, best, found = whole, whole.mean(axis=0), []
    for _ in range(_REFINEMENTS):
        points = np.where(np.isnan(shares), best, (1 - shares) * box[0] + shares * box[1])
        values = np.broadcast_to(function(points)[0][0], len(points))
        values = np.where(np.isfinite(values), values, np.inf)
        found.append(float(values.min()))
        best, reach = points[values.argmin()], (box[1] - box[0]) / max(cuts, 3)
        box = np.clip([best - reach, best + reach], *whole) if cuts else whole
    pole = cuts and min(found) < found[0] - abs(found[0]) - np.ptp(found[:2]) * _POLE
    return found[0] if pole else min(found)
