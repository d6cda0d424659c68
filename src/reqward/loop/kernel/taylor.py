"""One step of validated integration, by Taylor series.

If x(t) - x(0) stays in a box D up to time h, then x(t) = x_0 + ... + x_(p-1) t^(p-1) + r t^p, where
r is an average of the coefficient x_p over x(0) + D. If that polynomial keeps strictly inside D, no
run can be the first to leave it. The order p drops to 2 across a kink, and to 1 across a jump.
The series is that of the run under the disturbances' means, to which `gusts` adds the rest.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.gusts import Gusts, deviate
from reqward.loop.kernel.layout import Reach
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats, Record
from reqward.sets.arena import keep_only
from reqward.sets.curves import times
from reqward.sets.forms import between, down, folded, larger, linear, smaller, up, within
from reqward.sets.layout import MARGIN, AffineForm, Forms

_GUESSES, _INFLATION = 3, 0.1  # of the box D; the share of its width by which each is widened


class Segment(Record):
    """The runs from the share `first` of a period to the share `last`."""

    first: float
    last: float
    seconds: float
    order: int  # 0 if the runs could not be enclosed
    start: Forms  # (k, state): x_k at the start
    rest: Forms  # the remainder's coefficient r
    low: Floats  # bounds on x(t) - x(0)
    high: Floats
    guess_low: Floats
    guess_high: Floats
    scales: Floats  # by which the states' errors are compared
    gusts: Gusts


@jit
def _set_means(r: Reach, g: Segment) -> None:
    for j in range(r.program.ode_disturbances.count):
        r.frame[r.program.ode_disturbances.at[j]] = g.gusts.means[j]


@jit
def _widened(r: Reach, x: AffineForm, error: float) -> AffineForm:
    if error == 0 or not r.program.ode_disturbances.count:
        return x
    return linear(r.space, 1.0, x, 1.0, between(r.space, -error, error))


@jit
def expand(r: Reach, g: Segment) -> None:
    """Find the coefficients below the order, from x_0."""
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
def _over_guess(r: Reach, g: Segment, order: int) -> None:
    p, s = r.program, r.space
    for i in range(p.moving.count):
        moves = between(s, g.guess_low[i], g.guess_high[i])
        r.frame[p.moving.at[i]] = linear(s, 1.0, g.start[i], 1.0, moves)
    _set_means(r, g)
    run(r, p.flow, p.lengths[order], False)


@jit
def _best_order(r: Reach, g: Segment) -> int:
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
            rest, rate = r.frame[p.series.at[(order - 1) * n + i]], r.frame[p.series.at[i]]
            low, high = _drift(g, n, i, order, rest)
            known = high - low + rate.high - rate.low < math.inf
            error += rest.slack * g.seconds**order / g.scales[i] if known else math.inf
        if error < least:
            best, least = order, error
    return best


@jit
def validate(r: Reach, g: Segment) -> None:
    """Set the order, the remainder and the drift, for a step of `seconds`."""
    p, s = r.program, r.space
    n, mark, taping = p.moving.count, s.top, s.taping
    for i in range(n):
        low, high = _drift(g, n, i, r.order, s.false)
        g.guess_low[i], g.guess_high[i] = (
            (low, high) if high - low < math.inf else _drift(g, n, i, 2, s.false)
        )
    s.taping, inside = 0, False
    for _ in range(_GUESSES + 2 * g.gusts.varies):
        s.top = mark
        for i in range(n):
            x, width = g.start[i], g.guess_high[i] - g.guess_low[i]
            spare = _INFLATION * width + MARGIN * max(-x.low, x.high) + 1e-200
            g.guess_low[i], g.guess_high[i] = g.guess_low[i] - spare, g.guess_high[i] + spare
        _over_guess(r, g, r.order)
        g.order = _best_order(r, g)
        if g.order and not deviate(r, g.gusts, g.seconds, g.scales, g.order > 1):
            g.order = 0
        inside = g.order > 0
        for i in range(n if inside else 0):
            g.rest[i] = r.frame[p.series.at[(g.order - 1) * n + i]]
            low, high = _drift(g, n, i, g.order, g.rest[i])
            g.low[i], g.high[i] = down(low - g.gusts.bulge[i]), up(high + g.gusts.bulge[i])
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
    keep_only(s, g.rest, n * inside, mark)
    s.taping = taping
    if taping and 0 < g.order <= 2:  # above that, the remainder is too small to be worth the tape
        _over_guess(r, g, g.order)
        for i in range(n):
            g.rest[i] = r.frame[p.series.at[(g.order - 1) * n + i]]


@jit
def hull(r: Reach, g: Segment, i: int) -> AffineForm:
    """Enclose one state over the whole segment, roughly. If it moves one way, an end is exact."""
    s, x = r.space, g.start[i]
    z = linear(s, 1.0, x, 1.0, between(s, g.low[i], g.high[i]))
    z.low, z.high = z.low if g.low[i] else x.low, z.high if g.high[i] else x.high
    return z


@jit
def part(r: Reach, g: Segment, first: float, last: float) -> None:
    """Set the moving states to the runs between two shares of the period."""
    s, n, rate = r.space, r.program.moving.count, g.seconds / (g.last - g.first)
    t = between(s, (first - g.first - MARGIN) * rate, (last - g.first + MARGIN) * rate)
    for i in range(n):
        x = g.rest[i]
        for k in range(g.order - 1, -1, -1):
            x = linear(s, 1.0, times(s, x, t), 1.0, at(g.start, k * n)[i])
        rough = hull(r, g, i)
        r.frame[r.program.moving.at[i]] = within(s, _widened(r, x, g.gusts.bulge[i]), rough, rough)


@jit
def arrive(r: Reach, g: Segment) -> None:
    """Make the segment's end the start of the next. Each state's errors become one symbol."""
    s, n = r.space, r.program.moving.count
    for i in range(n):
        x, s.lumping = g.rest[i], 1
        for k in range(g.order - 1, -1, -1):
            x = linear(s, g.seconds, x, 1.0, at(g.start, k * n)[i])
        x, rough = _widened(r, x, up(g.gusts.stray[i] + g.gusts.coupled[i])), hull(r, g, i)
        x, s.lumping = within(s, x, rough, rough), 0
        g.start[i] = folded(s, x, s.used)
