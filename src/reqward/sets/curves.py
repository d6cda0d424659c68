"""Linear relaxations of a function of one form, and of the product of two.

With second-order sets, each uses a quadratic relaxation instead where that has less error.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.sets.arena import record_operation
from reqward.sets.forms import (
    add_error,
    combined,
    down,
    is_lost,
    is_number,
    larger,
    linear,
    number,
    product_down,
    size,
    smaller,
    up,
)
from reqward.sets.functions import critical_points, has_pole, third_derivative_bound, value
from reqward.sets.layout import (
    CURVE,
    IDENTITY,
    MARGIN,
    PRODUCT,
    SATURATION,
    SQUARE,
    TINY,
    AffineForm,
    CurveRecord,
    Space,
)
from reqward.sets.second_order import add_product, parts

_INTERPOLATION = 0.06416  # max |t (t^2 - 1)| / 3! on [-1, 1], rounded up
_MAX_PERIODIC_CHORD = 3.0  # under pi, so that no critical point recurs within the interval


@jit
def _extremes(
    f: CurveRecord, slope: float, x: AffineForm, at_low: float, at_high: float
) -> tuple[float, float, float, float]:
    """Return the least and greatest f(p) - slope p over x's interval, and the points p."""
    below = above = at_low - slope * x.low
    below_at = above_at = x.low
    first, second, last = critical_points(f, slope, x.low, x.high)
    for k, point in enumerate((x.high, first, second, last)):
        if k == 0 or x.low < point < x.high:
            offset = (value(f, point) if k else at_high) - slope * point
            if offset < below or offset != offset:
                below, below_at = offset, point
            if offset > above or offset != offset:
                above, above_at = offset, point
    return below, above, below_at, above_at


@jit
def _parabola(
    s: Space, f: CurveRecord, x: AffineForm, slope: float, at_low: float, at_high: float
) -> tuple[float, float, float]:
    """Return (m, k, r) such that |f(x) - (slope x + m + k p^2)| <= r, where p is x's part in the
    paired symbols.

    The parabola interpolates f at the ends and the middle of x's interval, of half-width h. With x
    - middle = p + q, Lagrange's remainder and (p + q)^2 - p^2 = q (2 p + q) give

        r = max |d^3 f / dx^3| h^3 max |t (t^2 - 1)| / 3! + |k| |q| (2 |p| + |q|) + rounding.
    """
    middle, half = (x.low + x.high) / 2, (x.high - x.low) / 2
    inner = value(f, middle)
    curvature = (at_low + at_high - 2 * inner) / (2 * half * half)
    paired, rest = parts(s, x, middle)
    magnitude = abs(at_low) + abs(inner) + abs(at_high) + abs(curvature) * (paired + rest) ** 2
    magnitude += (abs(slope) + abs(curvature) * 2 * half + f.periodic + f.searched) * (
        abs(middle) + half
    )
    error = _INTERPOLATION * third_derivative_bound(f, x.low, x.high) * half**3 + MARGIN * magnitude
    error += abs(curvature) * rest * (2 * paired + rest)
    return inner - slope * middle, curvature, error if paired <= 2 * half else math.inf


@jit
def apply_curve(s: Space, f: CurveRecord, x: AffineForm) -> AffineForm:
    """Enclose f(x) by the chord relaxation. It is NaN if f is undefined anywhere on x's interval.

    On [l, u], with the slope a = (f(u) - f(l)) / (u - l) and g(x) = f(x) - a x,

        f(x) = a x + (min g + max g) / 2 +- (max g - min g) / 2.

    For a convex or concave f this is the Chebyshev approximation of affine arithmetic. It holds for
    any a, and a is 0 on a point or on a wide interval of a periodic f.
    """
    if f.row == IDENTITY or (f.row == SATURATION and f.low <= x.low and x.high <= f.high):
        return x
    at_low, at_high = value(f, x.low), value(f, x.high)
    if is_lost(x) or has_pole(f, x.low, x.high):
        return number(s, math.nan)
    if f.exact and (is_number(x) or (f.monotone and at_low == at_high)):
        return number(s, at_low)
    width = x.high - x.low
    flat = not width > 0 or (f.periodic and width > _MAX_PERIODIC_CHORD)
    slope = 0.0 if flat else (at_high - at_low) / width
    below, above, below_at, above_at = _extremes(f, slope, x, at_low, at_high)
    least, most = smaller(at_low, at_high), larger(at_low, at_high)
    least_at, most_at = (x.low, x.high) if at_low <= at_high else (x.high, x.low)
    if not f.monotone:
        least, most, least_at, most_at = _extremes(f, 0.0, x, at_low, at_high)
    # A computed critical point is exact for a slightly different slope. That error is relative to
    # the slope or, for periodic and searched rows, absolute.
    absolute = f.periodic | f.searched
    rounding = MARGIN * (max(-least, most) + (abs(slope) + absolute) * max(-x.low, x.high))
    if absolute:
        least, most = least - rounding, most + rounding
    elif not f.exact:
        least, most = down(least), up(most)
    if f.underflows and abs(most) < TINY and (most_at != 0 or not f.monotone) and size(x) > 0:
        most = TINY
    if f.underflows and abs(least) < TINY:
        least = -TINY if least_at < 0 and f.monotone else 0.0
    shift, curvature, error = (below + above) / 2, 0.0, (above - below) / 2 + rounding
    if s.paired and x.rows and not flat:
        quadratic = _parabola(s, f, x, slope, at_low, at_high)
        if quadratic[2] < error:
            shift, curvature, error = quadratic
    z = combined(s, slope, x, 0.0, s.false, shift)
    if curvature != 0:
        add_product(s, z, curvature, x, x)
    symbol = add_error(s, z, error, larger(least, f.least), smaller(most, f.most))
    if s.taping:
        entry = record_operation(s, CURVE, z, slope, x, 0.0 if flat else 1.0, s.false, symbol)
        entry.curve, entry.below_at, entry.above_at = f, below_at, above_at
        entry.least_at, entry.most_at = least_at, most_at
    return z


@jit
def _least_product(low: float, high: float, y: AffineForm) -> float:
    """Return a lower bound on [low, high] times y."""
    first = smaller(product_down(low, y.low), product_down(low, y.high))
    return smaller(first, smaller(product_down(high, y.low), product_down(high, y.high)))


@jit
def product(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """Enclose x y. With a and b the middles of the intervals of x and y,

        x y = b x + a y - a b + (x - a) (y - b),   |(x - a) (y - b)| <= radius(x) radius(y).

    Second-order sets split x - a = p + p' and y - b = q + q' into paired symbols and the rest. They
    keep p q exactly, which leaves |p| |q'| + (|q| + |q'|) |p'|.
    """
    if is_number(x) or is_number(y):
        factor, other = (x.centre, y) if is_number(x) else (y.centre, x)
        return linear(s, factor, other, 0.0, s.false)
    if x is y:
        return apply_curve(s, at(s.curves, SQUARE), x)
    a, b = (x.low + x.high) / 2, (y.low + y.high) / 2
    z, error = combined(s, b, x, a, y, -a * b), (x.high - x.low) * (y.high - y.low) / 4
    z.slack += MARGIN * size(x) * size(y)  # the middles are rounded
    if s.paired and x.rows and y.rows:
        (p, x_rest), (q, y_rest) = parts(s, x, a), parts(s, y, b)
        quadratic = p * y_rest + (q + y_rest) * x_rest
        if quadratic < error:
            add_product(s, z, 1.0, x, y)
            error = quadratic
    low, high = _least_product(x.low, x.high, y), -_least_product(-x.high, -x.low, y)
    symbol = add_error(s, z, error, low, high)
    if s.taping:
        record_operation(s, PRODUCT, z, b, x, a, y, symbol)
    return z
