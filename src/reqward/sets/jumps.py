"""Conditions on forms, and the operations that jump or have a kink."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.sets.arena import blank, note
from reqward.sets.curves import through, times
from reqward.sets.forms import (
    between,
    combined,
    finish,
    is_lost,
    linear,
    negated,
    number,
    span,
    within,
)
from reqward.sets.layout import ARCTANGENT, MARGIN, RECIPROCAL, RECTIFIER, SLOPED, AffineForm, Space

_HALF_TURN = math.pi + 1e-15  # above pi


@jit
def holds(condition: AffineForm) -> bool:
    """Whether it holds on the whole set."""
    return condition.low > 0


@jit
def fails(condition: AffineForm) -> bool:
    """Whether it fails on the whole set."""
    return condition.high < 1


@jit
def _either(s: Space) -> AffineForm:
    z = blank(s, 0)
    z.centre, z.slack, z.high = 0.5, 0.5, 1.0
    return z


@jit
def switched(s: Space, guard: AffineForm, level: float) -> AffineForm:
    """Return the open condition with this guard, or the side that a case has taken."""
    for i in range(s.depth if s.switch >= 0 else 0):
        case = at(s.cases, i)
        if case.switch == s.switch:
            case.guard = guard
            return s.true if case.side > 0 else s.false
    if s.open < 0 and not is_lost(guard):
        s.open, s.open_level = s.switch, level
    z = _either(s)
    z.guard = guard
    return z


@jit
def by_guard(s: Space, guard: AffineForm) -> AffineForm:
    """Return the condition that holds above 0 and fails below, and may do either at 0."""
    return s.true if guard.low > 0 else s.false if guard.high < 0 else switched(s, guard, 0.0)


@jit
def at_most(s: Space, x: AffineForm, y: AffineForm, strict: bool) -> AffineForm:
    """The intervals alone are exact at a saturation; the difference cancels what both share."""
    if x.high < y.low or (x.high == y.low and not strict):
        return s.true
    if x.low > y.high or (x.low == y.high and strict):
        return s.false
    return by_guard(s, linear(s, 1.0, y, -1.0, x))


@jit
def both(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    return s.false if fails(x) or fails(y) else s.true if holds(x) and holds(y) else _either(s)


@jit
def opposite(s: Space, x: AffineForm) -> AffineForm:
    if holds(x) or fails(x):
        return s.false if holds(x) else s.true
    guard = negated(s, x.guard) if x.guard else x.guard
    z = _either(s)
    z.guard = guard
    return z


@jit
def leaning(
    s: Space, lead: AffineForm, slope: float, below: float, above: float, low: float, high: float
) -> AffineForm:
    """Return slope * lead + [below, above], within [low, high]. The tape takes the slope to be
    inversely proportional to the lead's width."""
    z = combined(s, slope, lead, 0.0, s.false, (below + above) / 2)
    symbol = finish(s, z, (above - below) / 2 + MARGIN * max(-below, above), low, high)
    if s.taping:
        note(s, SLOPED, z, slope, lead, 0.0, s.false, symbol)
    return z


@jit
def choose(s: Space, condition: AffineForm, x: AffineForm, y: AffineForm) -> AffineForm:
    """Return x where the condition holds, and else y.

    An open condition is g / max |g| + [0, 1] for its guard g. The slope costs no error, and
    keeps the feedback of a controller that switches at every step.
    """
    if holds(condition) or fails(condition):
        return x if holds(condition) else y
    if is_lost(x) or is_lost(y):
        return number(s, math.nan)
    lower, upper, guard = x if x.low < y.low else y, x if x.high > y.high else y, condition.guard
    if not guard:
        return span(s, lower, upper)
    slope = (1 - MARGIN) / max(-guard.low, guard.high, 1e-150)
    share = leaning(s, guard, slope, 0.0, 1.0, 0.0, 1.0)
    mixed = linear(s, 1.0, y, 1.0, times(s, linear(s, 1.0, x, -1.0, y), share))
    return within(s, mixed, lower, upper)


@jit
def greater(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """max(x, y) = y + max(x - y, 0)."""
    if x.low >= y.high or y.low >= x.high:
        return x if x.low >= y.high else y
    z = linear(s, 1.0, y, 1.0, through(s, at(s.curves, RECTIFIER), linear(s, 1.0, x, -1.0, y)))
    return within(s, z, x if x.low > y.low else y, x if x.high > y.high else y)


@jit
def floor(s: Space, x: AffineForm) -> AffineForm:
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
    return between(s, least, most)


@jit
def sign(s: Space, x: AffineForm) -> AffineForm:
    """It has two switches: x > 0, and x < 0."""
    if is_lost(x):
        return x
    least, most = float((x.low > 0) - (x.low < 0)), float((x.high > 0) - (x.high < 0))
    if least == most or s.switch < 0:
        return between(s, least, most)
    above = at_most(s, s.false, x, True)
    s.switch += 1
    rest = choose(s, at_most(s, x, s.false, True), number(s, -1.0), s.false)
    return within(s, choose(s, above, s.true, rest), number(s, least), number(s, most))


@jit
def quotient(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    if y.low == y.high and 1e-300 < abs(y.low) < 1e300:
        return linear(s, 1 / y.low, x, 0.0, s.false)
    return times(s, x, through(s, at(s.curves, RECIPROCAL), y))


@jit
def remainder(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """x - floor(x / y) y, which lies between 0 and y."""
    z = linear(s, 1.0, x, -1.0, times(s, floor(s, quotient(s, x, y)), y))
    return within(s, z, s.false if y.low > 0 else y, s.false if y.high < 0 else y)


@jit
def angle(s: Space, y: AffineForm, x: AffineForm) -> AffineForm:
    """atan2, through whichever quotient is defined on the whole set."""
    arctangent = at(s.curves, ARCTANGENT)
    if is_lost(x) or is_lost(y):
        return number(s, math.nan)
    if x.low > 0:
        return through(s, arctangent, quotient(s, y, x))
    if y.low > 0 or y.high < 0:
        across = through(s, arctangent, quotient(s, x, y))
        return linear(s, math.pi / 2 if y.low > 0 else -math.pi / 2, s.true, -1.0, across)
    if not x.high < 0:
        return between(s, -_HALF_TURN, _HALF_TURN)
    half = choose(s, switched(s, y, 0.0), number(s, math.pi), number(s, -math.pi))
    z = linear(s, 1.0, through(s, arctangent, quotient(s, y, x)), 1.0, half)
    return within(s, z, number(s, -_HALF_TURN), number(s, _HALF_TURN))
