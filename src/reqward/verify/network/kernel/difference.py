"""Encloses d = f(t + z) - f(t), by which a neuron differs from its twin in another copy.

By the mean value theorem d = s z, where s lies between the least slope a and the greatest slope b
of f from t to t + z. So d lies in a sector (as in ReluDiff: Paulsen, Wang and Wang, 2020):

    min(a z, b z) <= d <= max(a z, b z).

The upper edge is convex, so its chord over the range of z lies above it; and likewise below.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.sets import functions
from reqward.sets.layout import MARGIN, SATURATION, TINY, CurveRecord
from reqward.verify.network.kernel.layout import HEADROOM, RELAXATION, NetworkMemory

_PIECES = 8  # at least, into which the range of a smooth function is cut


@jit
def hull(m: NetworkMemory, j: int, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Return a range that holds both t and t + z."""
    least, most = lower[m.twin[j]] + min(lower[j], 0.0), upper[m.twin[j]] + max(upper[j], 0.0)
    return least - MARGIN * abs(least), most + MARGIN * abs(most)


@jit
def slope_range(f: CurveRecord, least: float, most: float) -> tuple[float, float]:
    """Return bounds on f' over [least, most], in which a saturation has a kink.

    On a piece of width w, f' is within max|f'''| w^2 / 8 of its own chord. The pieces' ends are
    multiples of a power of 2, so that a kink at 0 is one of them.
    """
    if f.row == SATURATION:
        return min(f.leak, 1.0), max(f.leak, 1.0)
    if not 0 < most - least < math.inf or functions.has_pole(f, least, most):
        return -math.inf, math.inf
    step = 2.0 ** math.floor(math.log2(max((most - least) / _PIECES, MARGIN * abs(most), TINY)))
    low, high, start = math.inf, -math.inf, least
    while start < most:
        end = min((math.floor(start / step) + 1) * step, most)
        first, last = functions.derivative(f, start), functions.derivative(f, end or -TINY)
        error = functions.third_derivative_bound(f, start, end) * (end - start) ** 2 / 8
        error += MARGIN * (1 + abs(first) + abs(last) + error)
        if not error < math.inf:
            return -math.inf, math.inf
        low, high, start = min(low, first - error, last - error), max(high, first + error), end
        high = max(high, last + error)
    return low, high


@jit
def relax(m: NetworkMemory, j: int, f: CurveRecord, lower: Floats, upper: Floats) -> None:
    """Set the neuron's `relaxation` to the chords of the sector's edges, and its `gap`."""
    lines, least, most = at(m.relaxation, RELAXATION * j), lower[j], upper[j]
    a, b = slope_range(f, *hull(m, j, lower, upper))
    extra = HEADROOM * m.roundoff * max(-a, b) * m.term_sum[j] if max(-a, b) > 1 else 0.0
    positive_share = 1.0 if least >= 0 else 0.0 if most <= 0 else most / (most - least)
    below, above = b + positive_share * (a - b), a + positive_share * (b - a)
    lines[0], lines[2] = below, above
    lines[1] = min(min((a - below) * most, (b - below) * least), 0.0) - extra
    lines[3] = max(max((b - above) * most, (a - above) * least), 0.0) + extra
    m.gap[j] = (b - a) * (max(-least, most) + TINY)
