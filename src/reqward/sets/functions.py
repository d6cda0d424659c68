"""Compiles the rows of `expr.functions` for one number, and encloses each between two lines.

A kernel that imports this is compiled from `expr/functions.py` and `sets/layout.py` too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numba.extending import overload

from reqward.expr import special
from reqward.expr.functions import FUNCTIONS, SEARCH_TOLERANCE
from reqward.native.compiler import jit, switch
from reqward.sets.layout import IDENTITY, POWER, CurveRecord

overload(special.erf, strict=False)(lambda x: lambda x: math.erf(x))
overload(special.erfc, strict=False)(lambda x: lambda x: math.erfc(x))
_ABSOLUTE = 4 * SEARCH_TOLERANCE  # of |x|: a search's tolerance, and the rounding of f and f'


def compiled_column(part: str, *hints: object) -> Callable[..., Any]:
    """Compile one field of every row into a jump table. `hints` are the types of the arguments
    after the curve, and then of the result."""
    return switch([getattr(row, part) for row in FUNCTIONS.values()], CurveRecord, *hints)


_value, _derivative = (
    compiled_column("value", float, float),
    compiled_column("derivative", float, float, float),
)
_critical_points = compiled_column(
    "critical_points", float, float, float, tuple[float, float, float]
)
_third_derivative_bound = compiled_column("third_derivative_bound", float, float, float)


@jit
def value(f: CurveRecord, x: float) -> float:
    return x if f.row == IDENTITY else _value(f.row, (f, x))


@jit
def derivative(f: CurveRecord, x: float) -> float:
    return 1.0 if f.row == IDENTITY else _derivative(f.row, (f, x, value(f, x)))


@jit
def critical_points(
    f: CurveRecord, slope: float, low: float, high: float
) -> tuple[float, float, float]:
    return _critical_points(max(f.row, 0), (f, slope, low, high))


@jit
def third_derivative_bound(f: CurveRecord, low: float, high: float) -> float:
    """Bound the size of the third derivative on [low, high]. It is NaN if none is known."""
    return _third_derivative_bound(f.row, (f, low, high))


@jit
def has_pole(f: CurveRecord, low: float, high: float) -> bool:
    """Whether f is infinite within [low, high]. Any other gap in a domain shows at an end."""
    return f.row == POWER and f.parameter < 0 and max(low, f.low) <= 0 <= max(high, f.low)


@jit
def _include_critical_points(
    f: CurveRecord, slope: float, start: float, low: float, high: float, least: float, most: float
) -> tuple[float, float]:
    """Widen [least, most] to f(p) - slope p, for the critical points p from `start` on that lie in
    [low, high]."""
    for point in critical_points(f, slope, start, high):
        if low < point < high:
            offset = value(f, point) - slope * point
            least, most = min(least, offset), max(most, offset)
    return least, most


@jit
def offsets(f: CurveRecord, slope: float, low: float, high: float) -> tuple[float, float]:
    """Return the least and greatest f(x) - slope x on [low, high], to a few roundings of
    |f(x)| + |slope x|. They are not finite unless f is defined and finite on all of it.

    A periodic f has f(x + 2 pi) - slope (x + 2 pi) = f(x) - slope x - 2 pi slope, so the extremes
    lie in the first period or the last.
    """
    if not (low <= high and abs(slope) < math.inf):
        return math.nan, math.nan
    if not high - low < math.inf:
        return (f.least, f.most) if slope == 0 else (-math.inf, math.inf)
    at_low, at_high = value(f, low) - slope * low, value(f, high) - slope * high
    if has_pole(f, low, high) or not abs(at_low) + abs(at_high) < math.inf:
        return math.nan, math.nan
    least, most = _include_critical_points(
        f, slope, low, low, high, min(at_low, at_high), max(at_low, at_high)
    )
    if f.periodic:
        least, most = _include_critical_points(f, slope, high - 2 * math.pi, low, high, least, most)
    error = _ABSOLUTE * max(-low, high) if f.periodic or f.searched else 0.0
    return least - error, most + error
