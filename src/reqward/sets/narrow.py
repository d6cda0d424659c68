"""Narrows forms to the part of their set on which another, the guard, lies within limits."""

from __future__ import annotations

from reqward.native.compiler import jit
from reqward.native.lanes import every, total
from reqward.sets.forms import between, bounded, is_lost, is_number, linear, within
from reqward.sets.layout import AffineForm, Forms, Space

_DEEP = 0.8  # the new symbol forgets how the guard arose, so must leave at most this share of it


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
    """What the limits leave of the guard g is a new form g' that equals it. So x = x + gain (g' -
    g) for any gain, and that which removes most of x's terms is taken."""
    length = _dot(guard, guard)
    if is_lost(guard) or not length > 0:
        return
    low, high = min(max(least, guard.low), guard.high), min(max(most, guard.low), guard.high)
    nothing = linear(s, 1.0, between(s, low, high), -1.0, guard)
    deep = high - low < 2 * _DEEP * guard.spread
    for i in range(count):
        x = forms[i]
        if not is_number(x):
            cut = bounded(s, x, _dot(x, guard) / length, nothing, x, x)
            if not is_lost(cut):  # else the limits leave nothing, and any set will do
                forms[i] = cut if deep else within(s, x, cut, cut)
