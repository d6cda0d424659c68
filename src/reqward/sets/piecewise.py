"""Conditions on forms, and the operations that have a jump or a kink.

A condition is `s.true`, `s.false`, or open: it may hold on part of the set. An open one may have a
guard, a form that is at least 0 where it holds and at most 0 elsewhere. A switch is a place in the
program where a condition may be open; `loop.kernel.step` can repeat a step for each of its cases.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.sets.arena import blank_form, record_operation
from reqward.sets.curves import apply_curve, product
from reqward.sets.forms import (
    add_error,
    combined,
    intersected,
    interval,
    interval_hull,
    is_lost,
    linear,
    negated,
    number,
)
from reqward.sets.layout import (
    ARCTANGENT,
    MARGIN,
    MIN_DIVISOR,
    RECIPROCAL,
    RECTIFIER,
    SLOPED,
    AffineForm,
    Space,
)

_HALF_TURN = math.pi + 1e-15  # above pi
_MIN_INVERTIBLE, _MAX_INVERTIBLE = 1e-300, 1e300  # between these, 1 / y is a normal float


@jit
def holds(condition: AffineForm) -> bool:
    """Whether it holds on the whole set."""
    return condition.low > 0


@jit
def fails(condition: AffineForm) -> bool:
    """Whether it fails on the whole set."""
    return condition.high < 1


@jit
def _open_condition(s: Space) -> AffineForm:
    z = blank_form(s, 0)
    z.centre, z.slack, z.high = 0.5, 0.5, 1.0
    return z


@jit
def switched(s: Space, guard: AffineForm, level: float) -> AffineForm:
    """Return the side of the current switch that a case has taken; or else an open condition with
    this guard, noting the switch if it is the step's first open one."""
    for i in range(s.depth if s.switch >= 0 else 0):
        case = at(s.cases, i)
        if case.switch == s.switch:
            case.guard = guard
            return s.true if case.side > 0 else s.false
    if s.open < 0 and not is_lost(guard):
        s.open, s.open_level = s.switch, level
    z = _open_condition(s)
    z.guard = guard
    return z


@jit
def from_guard(s: Space, guard: AffineForm) -> AffineForm:
    """Return the condition that holds above 0 and fails below, and may do either at 0."""
    return s.true if guard.low > 0 else s.false if guard.high < 0 else switched(s, guard, 0.0)


@jit
def at_most(s: Space, x: AffineForm, y: AffineForm, strict: bool) -> AffineForm:
    """Return the condition x <= y, or x < y if `strict`.

    The intervals are compared first, since they are exact at a saturation. Then comes y - x, in
    which shared symbols cancel.
    """
    if x.high < y.low or (x.high == y.low and not strict):
        return s.true
    if x.low > y.high or (x.low == y.high and strict):
        return s.false
    return from_guard(s, linear(s, 1.0, y, -1.0, x))


@jit
def conjunction(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    return (
        s.false if fails(x) or fails(y) else s.true if holds(x) and holds(y) else _open_condition(s)
    )


@jit
def negation(s: Space, x: AffineForm) -> AffineForm:
    if holds(x) or fails(x):
        return s.false if holds(x) else s.true
    guard = negated(s, x.guard) if x.guard else x.guard
    z = _open_condition(s)
    z.guard = guard
    return z


@jit
def sloped_band(
    s: Space, x: AffineForm, slope: float, below: float, above: float, low: float, high: float
) -> AffineForm:
    """Return slope x + [below, above], within [low, high]. For the gradient, the slope counts as
    inversely proportional to the width of x."""
    z = combined(s, slope, x, 0.0, s.false, (below + above) / 2)
    symbol = add_error(s, z, (above - below) / 2 + MARGIN * max(-below, above), low, high)
    if s.taping:
        record_operation(s, SLOPED, z, slope, x, 0.0, s.false, symbol)
    return z


@jit
def select(s: Space, condition: AffineForm, x: AffineForm, y: AffineForm) -> AffineForm:
    """Return x where the condition holds, and else y.

    For an open condition with the guard g, the result is y + (x - y) k, where the indicator k is 1
    if g > 0 and 0 if g < 0. In both cases

        0 <= k - g / max |g| <= 1.

    That band is as wide as the plain interval [0, 1], and its slope keeps the feedback of a
    controller that switches at every step.
    """
    if holds(condition) or fails(condition):
        return x if holds(condition) else y
    if is_lost(x) or is_lost(y):
        return number(s, math.nan)
    lower, upper, guard = x if x.low < y.low else y, x if x.high > y.high else y, condition.guard
    if not guard:
        return interval_hull(s, lower, upper)
    slope = (1 - MARGIN) / max(-guard.low, guard.high, MIN_DIVISOR)
    indicator = sloped_band(s, guard, slope, 0.0, 1.0, 0.0, 1.0)
    mixed = linear(s, 1.0, y, 1.0, product(s, linear(s, 1.0, x, -1.0, y), indicator))
    return intersected(s, mixed, lower, upper)


@jit
def maximum(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """max(x, y) = y + max(x - y, 0)."""
    if x.low >= y.high or y.low >= x.high:
        return x if x.low >= y.high else y
    z = linear(s, 1.0, y, 1.0, apply_curve(s, at(s.curves, RECTIFIER), linear(s, 1.0, x, -1.0, y)))
    return intersected(s, z, x if x.low > y.low else y, x if x.high > y.high else y)


@jit
def floor(s: Space, x: AffineForm) -> AffineForm:
    """Enclose floor(x). Its switch is x >= n, for the greatest integer n that x may reach."""
    if not abs(x.low) + abs(x.high) < math.inf:
        return number(s, math.nan)
    least, most = x.low // 1, x.high // 1
    if least < most and s.switch >= 0:
        level = most
        for i in range(s.depth):
            level = at(s.cases, i).level if at(s.cases, i).switch == s.switch else level
        above = switched(s, linear(s, 1.0, x, -1.0, number(s, level)), level)
        if holds(above):
            least = min(max(level, least), most)
        if fails(above):
            most = min(max(level - 1, least), most)
    return interval(s, least, most)


@jit
def sign(s: Space, x: AffineForm) -> AffineForm:
    """Enclose sign(x). It has two switches: x > 0, and x < 0."""
    if is_lost(x):
        return x
    least, most = float((x.low > 0) - (x.low < 0)), float((x.high > 0) - (x.high < 0))
    if least == most or s.switch < 0:
        return interval(s, least, most)
    above = at_most(s, s.false, x, True)
    s.switch += 1
    rest = select(s, at_most(s, x, s.false, True), number(s, -1.0), s.false)
    return intersected(s, select(s, above, s.true, rest), number(s, least), number(s, most))


@jit
def quotient(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    if y.low == y.high and _MIN_INVERTIBLE < abs(y.low) < _MAX_INVERTIBLE:
        return linear(s, 1 / y.low, x, 0.0, s.false)
    return product(s, x, apply_curve(s, at(s.curves, RECIPROCAL), y))


@jit
def remainder(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """x - floor(x / y) y, which lies between 0 and y."""
    z = linear(s, 1.0, x, -1.0, product(s, floor(s, quotient(s, x, y)), y))
    return intersected(s, z, s.false if y.low > 0 else y, s.false if y.high < 0 else y)


@jit
def arctan2(s: Space, y: AffineForm, x: AffineForm) -> AffineForm:
    """Enclose atan2(y, x), through whichever quotient is defined on the whole set:

    atan(y / x) if x > 0,   +-pi / 2 - atan(x / y) if y != 0,   atan(y / x) +- pi if x < 0.
    """
    arctangent = at(s.curves, ARCTANGENT)
    if is_lost(x) or is_lost(y):
        return number(s, math.nan)
    if x.low > 0:
        return apply_curve(s, arctangent, quotient(s, y, x))
    if y.low > 0 or y.high < 0:
        across = apply_curve(s, arctangent, quotient(s, x, y))
        return linear(s, math.pi / 2 if y.low > 0 else -math.pi / 2, s.true, -1.0, across)
    if not x.high < 0:
        return interval(s, -_HALF_TURN, _HALF_TURN)
    half = select(s, switched(s, y, 0.0), number(s, math.pi), number(s, -math.pi))
    z = linear(s, 1.0, apply_curve(s, arctangent, quotient(s, y, x)), 1.0, half)
    return intersected(s, z, number(s, -_HALF_TURN), number(s, _HALF_TURN))
