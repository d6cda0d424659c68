"""The temporal operations, as recurrences over the previous state and as plain trees."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from reqward.expr.tree import TIME, Expr, call

_HALF = 0.5  # a count is at least 1 if it is above this, however its bounds were rounded
_MAX_DENOMINATOR = 10**6  # of a period that is taken as an exact fraction
SNAP = 1e-9  # a time this near a whole number of steps is that number

RECURRENCES: dict[str, Callable[..., Expr]] = {
    # The sum of e over steps 1 to now.
    "total": lambda before, e: call("where", call("gt", TIME, 0), before + e, 0),
    # How many states in a row, up to this one, have p.
    "streak": lambda before, p: call("where", p, before + 1, 0),
    # 1 from the first state with q on.
    "once": lambda before, q: call("where", call("or", call("gt", before, _HALF), q), 1, 0),
    # How many states have lacked p since the oldest trigger q that is not yet answered.
    "waiting": lambda before, p, q: call(
        "where",
        call("and", call("not", p), call("or", call("gt", before, _HALF), q)),
        before + 1,
        0,
    ),
}
"""Each gives its value from that in the state before, which at the start is 0."""

DERIVED = ("instant", "duration", "jumped")
"""Operations that `derived` rewrites. "instant" is the time, and "duration" the time since
a condition began to hold; their `value` is the period, if any. "jumped" is 1 at the step that its
argument gives, and else 0."""

OVER_TIME = {*RECURRENCES, *DERIVED}


def recurrence(node: Expr, before: Expr) -> Expr:
    """Return the tree of a recurrence's value now, given its value `before`.

    A streak saturates at its `value`, if it has one. If it has a second argument, then up to that
    step its past is unknown, and it is any number from 0 to that limit.
    """
    if node.op != "streak" or node.value is None:
        return RECURRENCES[node.op](before, *node.args)
    count = call("min", RECURRENCES[node.op](before, node.args[0]), node.number)
    for last in node.args[1:]:
        count = call("where", call("le", TIME, last), call("either", 0, node.number), count)
    return count


def derived(node: Expr) -> Expr:
    """Return one of the `DERIVED` operations as a tree of others."""
    if node.op == "jumped":
        return call("where", call("lt", call("abs", call("sub", TIME, *node.args)), _HALF), 1, 0)
    steps = TIME if node.op == "instant" else call("max", Expr("streak", node.args) + -1, 0)
    return in_seconds(steps, node)


def in_seconds(steps: Expr, node: Expr) -> Expr:
    """Return steps times the period, which is `node.value`.

    The period is applied as a fraction if it is one: 3 * 0.1 is above 0.3, but 3 * 1 / 10 is not.
    """
    if node.value is None:
        return steps
    ratio = Fraction(node.number).limit_denominator(_MAX_DENOMINATOR)
    if float(ratio) != node.number:
        return steps * node.number
    return call("div", steps * ratio.numerator, ratio.denominator)


def in_steps(time: float, period: float | None) -> float:
    """Return time / period, made whole if it nearly is: 0.6 / 0.2 is 2.9999999999999996."""
    steps = time / (period or 1)
    return round(steps, 0) if abs(steps - round(steps, 0)) <= SNAP else steps
