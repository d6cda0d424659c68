"""One step of validated integration, by Taylor series with a high-order a priori enclosure (Corliss
and Rihm, 1996). At order 1 the test is that of Picard iteration.

If x(t) - x(0) stays in a box D up to the time h, then by Taylor's theorem

    x(t) = x_0 + x_1 t + ... + x_(p-1) t^(p-1) + r t^p,

where r is an average of the coefficient x_p over x(0) + D. If that polynomial, less x_0, keeps
strictly inside D for t in [0, h], no run can be the first to leave D, so the premise holds.

The order p drops to 2 across a kink, and to 1 across a jump. The series is that of the run under
the disturbances' means, and `disturbances` bounds what their variation adds.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.disturbances import DisturbanceBounds, bound_deviation
from reqward.loop.kernel.layout import ReachRecord
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats, Record
from reqward.sets.arena import compact
from reqward.sets.curves import product
from reqward.sets.forms import condensed, down, intersected, interval, larger, linear, smaller, up
from reqward.sets.layout import MARGIN, AffineForm, Forms

# These guide the search for the box D, and have no bearing on soundness.
_GUESSES, _MORE_IF_DISTURBED = 3, 2
_INFLATION = 0.1  # the share of its width by which each guess is widened
_NONZERO = 1e-200  # gives an interior to the box of a state that rests at 0


class Segment(Record):
    """One Taylor step: the runs from the share `first` of a period to the share `last`. Arrays are
    (state)."""

    first: float
    last: float
    seconds: float
    order: int  # 0 if the runs could not be enclosed
    start: Forms  # (k, state): x_k at the start
    remainder: Forms  # r
    low: Floats  # bounds on x(t) - x(0)
    high: Floats
    guess_low: Floats  # the box D
    guess_high: Floats
    scales: Floats  # by which the states' errors are compared
    disturbances: DisturbanceBounds


@jit
def _set_means(r: ReachRecord, g: Segment) -> None:
    for j in range(r.program.ode_disturbances.count):
        r.frame[r.program.ode_disturbances.at[j]] = g.disturbances.means[j]


@jit
def _widened(r: ReachRecord, x: AffineForm, error: float) -> AffineForm:
    if error == 0 or not r.program.ode_disturbances.count:
        return x
    return linear(r.space, 1.0, x, 1.0, interval(r.space, -error, error))


@jit
def expand(r: ReachRecord, g: Segment) -> None:
    """Set the Taylor coefficients x_1 to x_(order-1) at the start, from x_0."""
    p = r.program
    n = p.moving.count
    for i in range(n):
        r.frame[p.moving.at[i]] = g.start[i]
    _set_means(r, g)
    run(r, p.flow, p.lengths[r.order - 1], False)
    for i in range((r.order - 1) * n):
        g.start[n + i] = r.frame[p.series.at[i]]


@jit
def _drift(g: Segment, n: int, i: int, order: int, last: AffineForm) -> tuple[float, float]:
    """Bound x_1 t + ... + x_(order-1) t^(order-1) + last t^order, for t in [0, h]."""
    low, high, power = 0.0, 0.0, 1.0
    for k in range(1, order + 1):
        x, power = g.start[k * n + i] if k < order else last, power * g.seconds
        low, high = low + smaller(x.low, 0.0) * power, high + larger(x.high, 0.0) * power
    return down(low), up(high)


@jit
def _series_over_guess(r: ReachRecord, g: Segment, order: int) -> None:
    """Evaluate the coefficients up to `order` on x_0 + D, into the frame."""
    p, s = r.program, r.space
    for i in range(p.moving.count):
        moves = interval(s, g.guess_low[i], g.guess_high[i])
        r.frame[p.moving.at[i]] = linear(s, 1.0, g.start[i], 1.0, moves)
    _set_means(r, g)
    run(r, p.flow, p.lengths[order], False)


@jit
def _best_order(r: ReachRecord, g: Segment) -> int:
    """Return the order with the least remainder, of those that the flags allow; or 0 if none."""
    p, highest = r.program, r.order
    n = p.moving.count
    for i in range(p.flags.count):
        flag = r.frame[p.flags.at[i]]
        if flag.low != flag.high:
            highest = min(highest, 2 if i < p.kinks else 1)
    best, least = 0, math.inf
    for order in (r.order, 2, 1):
        error = 0.0 if order <= highest else math.inf
        for i in range(n):
            remainder, rate = r.frame[p.series.at[(order - 1) * n + i]], r.frame[p.series.at[i]]
            low, high = _drift(g, n, i, order, remainder)
            known = high - low + rate.high - rate.low < math.inf
            error += remainder.slack * g.seconds**order / g.scales[i] if known else math.inf
        if error < least:
            best, least = order, error
    return best


@jit
def validate(r: ReachRecord, g: Segment) -> None:
    """Find an a priori enclosure D for a step of `seconds`, and set the order, the remainder and
    the bounds on x(t) - x(0). The order is 0 if none is found."""
    p, s = r.program, r.space
    n, mark, taping = p.moving.count, s.top, s.taping
    for i in range(n):
        low, high = _drift(g, n, i, r.order, s.false)
        g.guess_low[i], g.guess_high[i] = (
            (low, high) if high - low < math.inf else _drift(g, n, i, 2, s.false)
        )
    s.taping, inside = 0, False
    for _ in range(_GUESSES + _MORE_IF_DISTURBED * g.disturbances.varies):
        s.top = mark
        for i in range(n):
            x, width = g.start[i], g.guess_high[i] - g.guess_low[i]
            spare = _INFLATION * width + MARGIN * max(-x.low, x.high) + _NONZERO
            g.guess_low[i], g.guess_high[i] = g.guess_low[i] - spare, g.guess_high[i] + spare
        _series_over_guess(r, g, r.order)
        g.order = _best_order(r, g)
        if g.order and not bound_deviation(r, g.disturbances, g.seconds, g.scales, g.order > 1):
            g.order = 0
        inside = g.order > 0
        for i in range(n if inside else 0):
            g.remainder[i] = r.frame[p.series.at[(g.order - 1) * n + i]]
            low, high = _drift(g, n, i, g.order, g.remainder[i])
            g.low[i], g.high[i] = (
                down(low - g.disturbances.deviation[i]),
                up(high + g.disturbances.deviation[i]),
            )
            inside &= g.guess_low[i] < g.low[i] and g.high[i] < g.guess_high[i]
        if inside or not g.order:
            break
        for i in range(n):
            g.guess_low[i] = min(g.guess_low[i], g.low[i])
            g.guess_high[i] = max(g.guess_high[i], g.high[i])
    g.order *= inside
    for i in range(n if inside else 0):  # a rate that keeps its sign moves its state one way
        rate = r.frame[p.series.at[i]]
        g.low[i], g.high[i] = g.low[i] * (rate.low < 0), g.high[i] * (rate.high > 0)
    compact(s, g.remainder, n * inside, mark)
    s.taping = taping
    if taping and 0 < g.order <= 2:  # above that, the remainder is too small to be worth the tape
        _series_over_guess(r, g, g.order)
        for i in range(n):
            g.remainder[i] = r.frame[p.series.at[(g.order - 1) * n + i]]


@jit
def hull(r: ReachRecord, g: Segment, i: int) -> AffineForm:
    """Enclose state i over the whole segment, by x_0 + [low, high]. If it is monotone, one end is
    that of x_0."""
    s, x = r.space, g.start[i]
    z = linear(s, 1.0, x, 1.0, interval(s, g.low[i], g.high[i]))
    z.low, z.high = z.low if g.low[i] else x.low, z.high if g.high[i] else x.high
    return z


@jit
def enclose_times(r: ReachRecord, g: Segment, first: float, last: float) -> None:
    """Set the moving states to the runs between two shares of the period, by Horner's rule with an
    interval for t."""
    s, n, rate = r.space, r.program.moving.count, g.seconds / (g.last - g.first)
    t = interval(s, (first - g.first - MARGIN) * rate, (last - g.first + MARGIN) * rate)
    for i in range(n):
        x = g.remainder[i]
        for k in range(g.order - 1, -1, -1):
            x = linear(s, 1.0, product(s, x, t), 1.0, at(g.start, k * n)[i])
        rough = hull(r, g, i)
        x = _widened(r, x, g.disturbances.deviation[i])
        r.frame[r.program.moving.at[i]] = intersected(s, x, rough, rough)


@jit
def move_to_end(r: ReachRecord, g: Segment) -> None:
    """Evaluate the series at t = h, as the start of the next segment. Each state's errors become
    one symbol."""
    s, n = r.space, r.program.moving.count
    for i in range(n):
        x, s.lumping = g.remainder[i], 1
        for k in range(g.order - 1, -1, -1):
            x = linear(s, g.seconds, x, 1.0, at(g.start, k * n)[i])
        x, rough = (
            _widened(r, x, up(g.disturbances.residual[i] + g.disturbances.propagated[i])),
            hull(r, g, i),
        )
        x, s.lumping = intersected(s, x, rough, rough), 0
        g.start[i] = condensed(s, x, s.used)
