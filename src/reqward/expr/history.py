"""The operations that speak of time and of the past, as recurrences and as plain trees."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from reqward.expr.tree import TIME, Expr, call

_ONE = 0.5  # a count is at least 1 if it is above this, however its bounds were rounded

RECURRENCES: dict[str, Callable[..., Expr]] = {
    # The sum of e over steps 1 to now.
    "total": lambda before, e: call("where", call("gt", TIME, 0), before + e, 0),
    # How many states in a row, up to this one, have p.
    "streak": lambda before, p: call("where", p, before + 1, 0),
    # 1 from the first state with q on.
    "once": lambda before, q: call("where", call("or", call("gt", before, _ONE), q), 1, 0),
    # How many states have lacked p since the oldest trigger q that is not yet answered.
    "waiting": lambda before, p, q: call(
        "where", call("and", call("not", p), call("or", call("gt", before, _ONE), q)), before + 1, 0
    ),
}
"""Each gives its value from that in the state before, which at the start is 0."""

DERIVED = ("instant", "duration", "jumped")
"""The time, and the time since a condition began to hold, whose `value` is the period, if any; and
1 at the step that the argument gives."""

OVER_TIME = {*RECURRENCES, *DERIVED}


def recurrence(node: Expr, before: Expr) -> Expr:
    """A streak stops at its `value`, if it has one. Up to the step that a second argument gives,
    its past is unknown."""
    if node.op != "streak" or node.value is None:
        return RECURRENCES[node.op](before, *node.args)
    count = call("min", RECURRENCES[node.op](before, node.args[0]), node.number)
    for last in node.args[1:]:
        count = call("where", call("le", TIME, last), call("either", 0, node.number), count)
    return count


def derived(node: Expr) -> Expr:
    if node.op == "jumped":
        return call("where", call("lt", call("abs", call("sub", TIME, *node.args)), _ONE), 1, 0)
    steps = TIME if node.op == "instant" else call("max", Expr("streak", node.args) + -1, 0)
    return in_seconds(steps, node)


def in_seconds(steps: Expr, node: Expr) -> Expr:
    """3 * 0.1 is above 0.3, but 3 * 1 / 10 is not."""
    if node.value is None:
        return steps
    ratio = Fraction(node.number).limit_denominator(10**6)
    if float(ratio) != node.number:
        return steps * node.number
    return call("div", steps * ratio.numerator, ratio.denominator)


def in_steps(time: float, period: float | None) -> float:
    """0.6 / 0.2 is 2.9999999999999996, and must count as step 3."""
    steps = time / (period or 1)
    return round(steps, 0) if abs(steps - round(steps, 0)) <= 1e-9 else steps
