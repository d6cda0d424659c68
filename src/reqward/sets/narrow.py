"""Guard intersection: encloses the part of a zonotope on which one form lies within limits."""

from __future__ import annotations

from reqward.native.compiler import jit
from reqward.native.lanes import every, total
from reqward.sets.forms import bounded, intersected, interval, is_lost, is_number, linear
from reqward.sets.layout import AffineForm, Forms, Space

# Narrowing replaces the guard's own symbols by a new one, which loses their correlations. That pays
# only if at most this share of the guard's range remains; otherwise just the intervals are
# tightened. It is a heuristic, with no bearing on soundness.
_MAX_REMAINING = 0.8


@jit
def _dot(x: AffineForm, y: AffineForm) -> float:
    products = every(0.0)
    for i in range(min(x.rows, y.rows)):
        products += x.terms[i] * y.terms[i]
    return total(products)


@jit
def narrow(
    s: Space, forms: Forms, count: int, guard: AffineForm, least: float, most: float
) -> None:
    """Narrow `forms` (count), in place, to where least <= guard <= most.

    There the guard g equals a new form g', which is any value of its range within the limits. So

        x = x + k (g' - g)   for any gain k.

    k = <x, g> / <g, g>, over the coefficients, minimises the Euclidean norm of those of x - k g.
    """
    squared_norm = _dot(guard, guard)
    if is_lost(guard) or not squared_norm > 0:
        return
    low, high = min(max(least, guard.low), guard.high), min(max(most, guard.low), guard.high)
    zero = linear(s, 1.0, interval(s, low, high), -1.0, guard)
    deep = high - low < 2 * _MAX_REMAINING * guard.spread
    for i in range(count):
        x = forms[i]
        if not is_number(x):
            cut = bounded(s, x, _dot(x, guard) / squared_norm, zero, x, x)
            if not is_lost(cut):  # else the limits leave nothing, and any set will do
                forms[i] = cut if deep else intersected(s, x, cut, cut)
