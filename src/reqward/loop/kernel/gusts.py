"""Bounds what a disturbance that varies within a step adds to the run under its mean.

Let x follow w(t) in [m - r, m + r], and y its mean c over the step of length h. By the mean value
theorem e = x - y has e' = J e + B (w - c), with J and B among the rates' derivatives over the step.
Since |int_0^t (w - c)| <= r h / 2, which is 0 at t = h, and int |w - c| <= r h:

    |e(t)| <= E   if   h (|mid B| / 2 + rad B) r + h |J| E < E,
    |e(h)| <= h (rad B) r + h |J| E.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.layout import PIECES, Reach
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import jit
from reqward.native.memory import Floats, Record
from reqward.sets.forms import between, larger, number, up
from reqward.sets.layout import Forms

_ROUNDS, _SPARE = 8, 1.1  # of the search for E; the factor on each guess
_FLOOR = 1e-3  # of the most that any state is pushed, so that the search need not reach each


class Gusts(Record):
    """Each is by state, but for the first."""

    means: Forms  # c, by disturbance
    varies: int  # whether any has a range
    push: Floats  # h (|mid B| / 2 + rad B) r
    bulge: Floats  # E
    stray: Floats  # h (rad B) r
    coupled: Floats  # h |J| E


@jit
def pieces_differ(r: Reach) -> bool:
    p, differ = r.program, False
    for i in range(p.pieces.count):
        x, first = r.frame[p.pieces.at[i]], r.frame[p.pieces.at[i - i % PIECES]]
        differ |= x.low != first.low or x.high != first.high
    return differ


@jit
def draw(r: Reach, w: Gusts, first: float, last: float) -> None:
    """Give each disturbance's mean a new symbol, for a step between two shares of the period."""
    p, w.varies = r.program, 0
    for j in range(p.ode_disturbances.count):
        low, high = math.inf, -math.inf
        for piece in range(int(first * PIECES), min(math.ceil(last * PIECES), PIECES)):
            x = r.frame[p.pieces.at[j * PIECES + piece]]
            low, high = min(low, x.low), max(high, x.high)
        w.means[j], w.varies = between(r.space, low, high), w.varies | (low < high)


@jit
def _pushes(r: Reach, w: Gusts, h: float) -> None:
    s, p, n = r.space, r.program, r.program.moving.count
    for j in range(p.ode_disturbances.count):
        for i in range(p.directions.count):
            r.frame[p.directions.at[i]] = number(s, i == n + j)
        run(r, p.deviate, p.deviate.count, False)
        radius = (w.means[j].high - w.means[j].low) / 2
        for i in range(n):
            b = r.frame[p.deviations.at[i]]
            w.stray[i] = up(w.stray[i] + h * radius * (b.high - b.low) / 2)
            w.push[i] = up(
                w.push[i] + h * radius * (abs(b.low + b.high) / 4 + (b.high - b.low) / 2)
            )


@jit
def deviate(r: Reach, w: Gusts, h: float, scales: Floats, smooth: bool) -> bool:
    """Set the bounds, over the states in the frame. Return whether any were found. Unless `smooth`,
    the step is of order 1, whose remainder holds all of this."""
    s, p, n = r.space, r.program, r.program.moving.count
    for i in range(n):
        w.push[i] = w.bulge[i] = w.stray[i] = w.coupled[i] = 0.0
    if not (w.varies and smooth):
        return True
    for group in (p.moving, p.ode_disturbances):  # intervals will do, and are quicker
        for i in range(group.count):
            x = r.frame[group.at[i]]
            r.frame[group.at[i]] = between(s, x.low, x.high)
    _pushes(r, w, h)
    floor = 0.0
    for i in range(n):
        floor = max(floor, _FLOOR * w.push[i] / scales[i])
    for _ in range(_ROUNDS):
        for i in range(p.directions.count):
            r.frame[p.directions.at[i]] = s.false
        for i in range(n):
            w.bulge[i] = _SPARE * (w.push[i] + w.coupled[i]) + floor * scales[i] + 1e-200
            r.frame[p.directions.at[i]] = between(s, -w.bulge[i], w.bulge[i])
        run(r, p.deviate, p.deviate.count, False)
        enough = True
        for i in range(n):
            x = r.frame[p.deviations.at[i]]
            w.coupled[i] = up(h * larger(-x.low, x.high))
            enough &= up(w.push[i] + w.coupled[i]) < w.bulge[i]
        if enough:
            return True
    return False
