"""Bounds what a disturbance that varies within a Taylor step adds to the run under its mean.

Let x follow w(t) in [m - r, m + r], and y its mean c over the step of length h. By the mean value
theorem, e = x - y has e' = J e + B (w - c). J (state, state) and B (state, disturbance) lie in the
interval Jacobians of the rates over the step. Since |int_0^t (w - c)| <= r h / 2, which is 0 at t =
h, and int |w - c| <= r h:

    |e(t)| <= E   if   h (|mid B| / 2 + rad B) r + h |J| E < E,
    |e(h)| <= h (rad B) r + h |J| E.

E is found by fixed-point iteration with inflation, and accepted only if that inequality holds.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.layout import PIECES, ReachRecord
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import jit
from reqward.native.memory import Floats, Record
from reqward.sets.forms import interval, larger, number, up
from reqward.sets.layout import Forms

# These guide the search for E, and have no bearing on soundness.
_ROUNDS = 8
_INFLATION = 1.1  # the factor on each guess
_FLOOR = 1e-3  # of the greatest forcing: added to every state, so that none waits to be reached
_NONZERO = 1e-200  # lets the strict inequality hold for a state that nothing moves


class DisturbanceBounds(Record):
    """The terms of the inequalities above. `means` is (disturbance), and the rest (state)."""

    means: Forms  # c
    varies: int  # whether any has a range
    forcing: Floats  # h (|mid B| / 2 + rad B) r
    deviation: Floats  # E
    residual: Floats  # h (rad B) r
    propagated: Floats  # h |J| E


@jit
def pieces_differ(r: ReachRecord) -> bool:
    """Whether a disturbance has different ranges in the pieces of a period, as a replay's does."""
    p, differ = r.program, False
    for i in range(p.pieces.count):
        x, first = r.frame[p.pieces.at[i]], r.frame[p.pieces.at[i - i % PIECES]]
        differ |= x.low != first.low or x.high != first.high
    return differ


@jit
def draw_means(r: ReachRecord, w: DisturbanceBounds, first: float, last: float) -> None:
    """Give each disturbance's mean a new symbol, for a step between two shares of the period."""
    p, w.varies = r.program, 0
    for j in range(p.ode_disturbances.count):
        low, high = math.inf, -math.inf
        for piece in range(int(first * PIECES), min(math.ceil(last * PIECES), PIECES)):
            x = r.frame[p.pieces.at[j * PIECES + piece]]
            low, high = min(low, x.low), max(high, x.high)
        w.means[j], w.varies = interval(r.space, low, high), w.varies | (low < high)


@jit
def _bound_forcing(r: ReachRecord, w: DisturbanceBounds, h: float) -> None:
    """Add up `forcing` and `residual`, from one column of B at a time."""
    s, p, n = r.space, r.program, r.program.moving.count
    for j in range(p.ode_disturbances.count):
        for i in range(p.directions.count):
            r.frame[p.directions.at[i]] = number(s, i == n + j)
        run(r, p.deviate, p.deviate.count, False)
        radius = (w.means[j].high - w.means[j].low) / 2
        for i in range(n):
            b = r.frame[p.deviations.at[i]]
            w.residual[i] = up(w.residual[i] + h * radius * (b.high - b.low) / 2)
            w.forcing[i] = up(
                w.forcing[i] + h * radius * (abs(b.low + b.high) / 4 + (b.high - b.low) / 2)
            )


@jit
def bound_deviation(
    r: ReachRecord, w: DisturbanceBounds, h: float, scales: Floats, smooth: bool
) -> bool:
    """Set the bounds, over the states in the frame. Return whether an E was found. Unless `smooth`,
    the step is of order 1, whose remainder already covers the disturbance."""
    s, p, n = r.space, r.program, r.program.moving.count
    for i in range(n):
        w.forcing[i] = w.deviation[i] = w.residual[i] = w.propagated[i] = 0.0
    if not (w.varies and smooth):
        return True
    for group in (p.moving, p.ode_disturbances):  # intervals will do, and are quicker
        for i in range(group.count):
            x = r.frame[group.at[i]]
            r.frame[group.at[i]] = interval(s, x.low, x.high)
    _bound_forcing(r, w, h)
    floor = 0.0
    for i in range(n):
        floor = max(floor, _FLOOR * w.forcing[i] / scales[i])
    for _ in range(_ROUNDS):
        for i in range(p.directions.count):
            r.frame[p.directions.at[i]] = s.false
        for i in range(n):
            w.deviation[i] = (
                _INFLATION * (w.forcing[i] + w.propagated[i]) + floor * scales[i] + _NONZERO
            )
            r.frame[p.directions.at[i]] = interval(s, -w.deviation[i], w.deviation[i])
        run(r, p.deviate, p.deviate.count, False)
        valid = True
        for i in range(n):
            x = r.frame[p.deviations.at[i]]
            w.propagated[i] = up(h * larger(-x.low, x.high))
            valid &= up(w.forcing[i] + w.propagated[i]) < w.deviation[i]
        if valid:
            return True
    return False
