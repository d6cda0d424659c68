"""Affine arithmetic (Stolfi and de Figueiredo, 1997): linear operations, and new noise symbols.

Every operation has the form z = a x + b y + c +- error. Each form also carries an interval from
interval arithmetic, and its bounds are the tighter of the two. Rounding is covered by a relative
outward `MARGIN`, and not by directed rounding.
"""

from __future__ import annotations

import math

from reqward.native.compiler import jit
from reqward.native.lanes import every, total
from reqward.native.memory import LANES
from reqward.sets.arena import as_floats, blank_form, record_operation, rows_for, set_term
from reqward.sets.layout import (
    BOUNDED,
    CONDENSE,
    LINEAR,
    MARGIN,
    ROUNDING,
    SPAN,
    TINY,
    AffineForm,
    Space,
)

_MIN_SYMBOL_ERROR = 8 * MARGIN  # of a form's size; a smaller error is rounding, and joins the slack


@jit
def smaller(a: float, b: float) -> float:
    """Return the minimum. Unlike `min`, it propagates NaN."""
    return a if a < b or a != a else b


@jit
def larger(a: float, b: float) -> float:
    return a if a > b or a != a else b


@jit
def down(x: float) -> float:
    """Move a computed bound outward by the margin. An exact 0 stays 0, so signs are kept."""
    return x - MARGIN * abs(x)


@jit
def up(x: float) -> float:
    return x + MARGIN * abs(x)


@jit
def product_down(a: float, b: float) -> float:
    """Return a lower bound on a b, even if that underflows."""
    if abs(a * b) < TINY and a != 0 and b != 0:
        return 0.0 if (a > 0) == (b > 0) else -2 * TINY
    return down(a * b)


@jit
def margin(terms: int) -> float:
    """Return the relative margin for a sum of this many terms."""
    return max(MARGIN, (terms + 8) * ROUNDING)


@jit
def size(x: AffineForm) -> float:
    """Return the sum of the magnitudes of x's parts, which scales the rounding margin."""
    return abs(x.centre) + x.spread + x.slack


@jit
def is_number(x: AffineForm) -> bool:
    return x.rows == 0 and x.slack == 0


@jit
def is_lost(x: AffineForm) -> bool:
    """Whether x is NaN, so that nothing is known of it."""
    return not x.low <= x.high


@jit
def number(s: Space, value: float) -> AffineForm:
    z = blank_form(s, 0)
    z.centre, z.low, z.high = value, value, value
    return z


@jit
def combined(s: Space, a: float, x: AffineForm, b: float, y: AffineForm, c: float) -> AffineForm:
    """Return a x + b y + c, without its bounds: `add_error` or `tighten` must follow.

    slack = |a| x.slack + |b| y.slack + MARGIN (|a| size(x) + |b| size(y) + |c|) + TINY.
    """
    z, shared = blank_form(s, max(x.rows, y.rows)), min(x.rows, y.rows)
    terms, first, second = z.terms, x.terms, y.terms
    for i in range(shared):
        terms[i] = a * first[i] + b * second[i]
    factor, longer = (a, first) if x.rows > shared else (b, second)
    for i in range(shared, z.rows):
        terms[i] = factor * longer[i]
    z.centre = a * x.centre + b * y.centre + c
    magnitude = abs(a) * size(x) + abs(b) * size(y) + abs(c)
    z.slack = abs(a) * x.slack + abs(b) * y.slack + MARGIN * magnitude + TINY
    return z


@jit
def tighten(z: AffineForm, low: float, high: float) -> None:
    """Set z's bounds to the intersection of [low, high] with centre +- (spread + slack)."""
    magnitudes = every(0.0)
    for i in range(z.rows):
        magnitudes += abs(z.terms[i])
    z.spread = total(magnitudes)
    radius = z.spread + z.slack + margin(z.rows) * size(z)
    z.low, z.high = larger(low, z.centre - radius), smaller(high, z.centre + radius)
    z.low_by_terms, z.high_by_terms = z.low > low, z.high < high
    if z.low != z.low or z.high != z.high:
        z.centre, z.low, z.high = math.nan, math.nan, math.nan


@jit
def add_error(s: Space, z: AffineForm, error: float, low: float, high: float) -> int:
    """Add +-error to z, and bound it within [low, high]. Return the new symbol that holds the
    error, or -1 if the slack does."""
    symbol, s.error = -1, error
    if s.lumping or error <= _MIN_SYMBOL_ERROR * max(-low, high):
        z.slack += up(error)
    else:
        symbol, s.used = s.used, s.used + 1
        set_term(s, z, symbol, up(error))
    tighten(z, low, high)
    return symbol


@jit
def interval(s: Space, low: float, high: float) -> AffineForm:
    """Return any value in [low, high], independent of every other form."""
    z = number(s, low)
    if low != high:
        z.centre, z.slack = (low + high) / 2, MARGIN * max(-low, high) + TINY
        add_error(s, z, (high - low) / 2, low, high)
    return z


@jit
def interval_hull(s: Space, x: AffineForm, y: AffineForm) -> AffineForm:
    """Return any value in [x.low, y.high], with a tape entry for those two ends."""
    symbol = s.used
    z = interval(s, x.low, y.high)
    if s.taping:
        record_operation(s, SPAN, z, 0.0, x, 0.0, y, symbol if s.used > symbol else -1)
    return z


@jit
def _scaled_low(a: float, x: AffineForm) -> float:
    """Return a lower bound on a x."""
    end = x.low if a >= 0 else x.high
    return a * end if abs(a) == 1 else product_down(a, end)


@jit
def linear(s: Space, a: float, x: AffineForm, b: float, y: AffineForm) -> AffineForm:
    """Return a x + b y."""
    z = combined(s, a, x, b, y, 0.0)
    low, high = _scaled_low(a, x) + _scaled_low(b, y), -_scaled_low(-a, x) - _scaled_low(-b, y)
    tighten(z, down(low), up(high))
    if s.taping:
        record_operation(s, LINEAR, z, a, x, b, y, -1)
    return z


@jit
def negated(s: Space, x: AffineForm) -> AffineForm:
    """Return -x, which needs no rounding."""
    z = blank_form(s, x.rows)
    z.centre, z.slack, z.low, z.high, z.spread = -x.centre, x.slack, -x.high, -x.low, x.spread
    for i in range(x.rows):
        z.terms[i] = -x.terms[i]
    if s.taping:
        record_operation(s, LINEAR, z, -1.0, x, 0.0, s.false, -1)
    return z


@jit
def bounded(
    s: Space, x: AffineForm, b: float, y: AffineForm, low_from: AffineForm, high_from: AffineForm
) -> AffineForm:
    """Return x + b y, which the caller knows to lie in [low_from.low, high_from.high]."""
    z = combined(s, 1.0, x, b, y, 0.0)
    tighten(z, low_from.low, high_from.high)
    if s.taping:
        entry = record_operation(s, BOUNDED, z, 1.0, x, b, y, -1)
        entry.low_from, entry.high_from = low_from, high_from
    return z


@jit
def intersected(s: Space, x: AffineForm, low_from: AffineForm, high_from: AffineForm) -> AffineForm:
    """Return x, which the caller knows to lie in [low_from.low, high_from.high] as well."""
    if is_lost(low_from) or is_lost(high_from):
        return number(s, math.nan)
    raises, lowers = low_from.low > x.low, high_from.high < x.high
    if not (raises or lowers):
        return x
    return bounded(s, x, 0.0, s.false, low_from if raises else x, high_from if lowers else x)


@jit
def truncated(s: Space, x: AffineForm, first: int) -> tuple[AffineForm, float]:
    """Return x's centre and its terms before `first`, without bounds, and an upper bound on sum_i
    |terms[i]| over the rest."""
    z, rest = blank_form(s, min(x.rows, rows_for(first))), every(0.0)
    for i in range(z.rows):
        z.terms[i] = x.terms[i]
    for i in range(z.rows, x.rows):
        rest += abs(x.terms[i])
    terms, spread = as_floats(z.terms), total(rest)
    for i in range(first, z.rows * LANES):
        spread += abs(terms[i])
        terms[i] = 0.0
    z.centre = x.centre
    return z, spread * (1 + margin(x.rows + LANES))


@jit
def condensed(s: Space, x: AffineForm, first: int) -> AffineForm:
    """Return x with one new symbol in place of its slack and of its symbols from `first` on.

    Its coefficient is slack + sum_i |terms[i]| over those. Later steps can cancel a symbol, but
    never a slack.
    """
    z, spread = truncated(s, x, first)
    symbol = add_error(s, z, spread + x.slack, x.low, x.high)
    if s.taping:
        record_operation(s, CONDENSE, z, 1.0, x, 1.0, x, symbol).first = first
    return z


@jit
def linear_part(s: Space, x: AffineForm, first: int) -> AffineForm:
    """Return a new quantity, defined as x's centre plus its terms before `first`. It does not
    enclose x."""
    z = truncated(s, x, first)[0]
    z.slack = TINY
    tighten(z, -math.inf, math.inf)
    if s.taping:
        record_operation(s, CONDENSE, z, 1.0, x, 0.0, x, -1).first = first
    return z
