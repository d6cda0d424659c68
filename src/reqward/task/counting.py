"""Rewrites comparisons of whole numbers, so that bounds with a margin for rounding decide them."""

from __future__ import annotations

import math
from collections.abc import Container

from reqward.expr.history import in_steps
from reqward.expr.tree import COMPARISONS, Expr, call, number

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_WHOLE = 1e-6  # a limit this near a whole number of steps is taken for it


def counted(tree: Expr, counters: Container[str] = ()) -> Expr:
    """Compare times in steps, and counts with a limit halfway between two whole numbers. A streak
    then stops just beyond its limit, so that it has a last value."""
    tree = tree.map(lambda arg: counted(arg, counters))
    if tree.op not in COMPARISONS:
        return tree
    op, (left, right) = tree.op, tree.args
    if left.op == "number":
        op, left, right = _MIRRORED[op], right, left
    if right.op != "number" or not math.isfinite(right.number):
        return tree
    if op == "ne" and right.number == 0 and left.is_flag:
        return left.args[0]
    period = left.value if isinstance(left.value, float) else None
    if left.op == "instant":
        return call(op, Expr("instant"), in_steps(right.number, period))
    if left.op == "duration":
        return _halfway(op, left, in_steps(right.number, period))
    is_count = left.op == "total" and left.args[0].is_flag
    if is_count or left.op == "streak" or (left.op == "name" and left.name in counters):
        return _halfway(op, left, right.number)
    return tree


def _halfway(op: str, count: Expr, limit: float) -> Expr:
    """Return `count op limit` as a strict comparison with a number halfway between whole ones: so
    n <= 3 is n < 3.5. If a streak passes its limit between two samples of an ode, the result's
    `value` is that limit, for `timing.within_period`."""
    if op in ("eq", "ne"):
        join, sides = ("and", ("ge", "le")) if op == "eq" else ("or", ("lt", "gt"))
        return call(join, *(_halfway(side, count, limit) for side in sides))
    half = math.ceil(limit) - 0.5 if op in ("lt", "ge") else math.floor(limit) + 0.5
    between = None
    if count.op in ("duration", "streak"):
        if limit > 0 and abs(limit - round(limit)) > _WHOLE:
            between = limit + 1 if count.op == "duration" else limit
        if count.op == "duration" and half > 0:  # a duration is its streak less 1
            half += 1
        count = Expr("streak", count.args, max(half, 0) + 0.5)
    return Expr("lt" if op in ("lt", "le") else "gt", (count, number(half)), between)
