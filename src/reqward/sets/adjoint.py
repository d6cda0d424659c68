"""Reverse-mode differentiation of a loss on the bounds of forms, along their tape.

Each entry is z = a x + b y + c +- error, within an interval. `_linear_back` is the adjoint of the
linear part for all of them. The rules differ only in how a, b, c, the error and the interval depend
on the intervals of x and y. A name that begins with `d_` is the loss's derivative with respect to
the rest. No verdict rests on a gradient.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total
from reqward.native.memory import LANES, Floats, Lanes
from reqward.sets.arena import as_floats, rows_for, term, zero_rows, zeros
from reqward.sets.dense import multiply_back
from reqward.sets.functions import derivative
from reqward.sets.layout import (
    BOUNDED,
    CONDENSE,
    CURVE,
    LAYER,
    LINEAR,
    MIN_DIVISOR,
    PRODUCT,
    REDUCTION,
    SLOPED,
    SPAN,
    AffineForm,
    LayerEntry,
    ReductionEntry,
    Space,
    TapeEntry,
)
from reqward.sets.network import as_layer_entry
from reqward.sets.reduction import as_reduction_entry, dot

# The derivative of a principal axis has 1 / gap in it, for the gap between two eigenvalues. It is
# damped to gap / (gap^2 + (_MIN_GAP sum)^2 + _NONZERO), as equal ones leave the axes free.
_MIN_GAP, _NONZERO = 1e-3, 1e-40


@jit
def _signs(x: Lanes) -> Lanes:
    return (x > 0.0) - (x < 0.0)


@jit
def d_terms(s: Space, x: AffineForm) -> Floats:
    """Return the adjoints of x's terms, which are allocated at first use."""
    if not x.d_terms:
        x.d_terms = zero_rows(s, x.rows)
    return as_floats(x.d_terms)


@jit
def _bounds_back(s: Space, z: AffineForm) -> bool:
    """Pass the adjoints of z's spread, and of the bounds that its terms gave, on to its centre,
    slack and terms. Return whether the loss depends on z at all."""
    if not (z.d_terms or z.d_centre or z.d_slack or z.d_low or z.d_high or z.d_spread):
        return False
    d_low, d_high = z.d_low * z.low_by_terms, z.d_high * z.high_by_terms
    z.d_low, z.d_high, z.d_centre = z.d_low - d_low, z.d_high - d_high, z.d_centre + d_low + d_high
    z.d_slack, d_spread = z.d_slack + d_high - d_low, z.d_spread + d_high - d_low
    d_terms(s, z)
    for i in range(z.rows if d_spread else 0):
        z.d_terms[i] += d_spread * _signs(z.terms[i])
    return True


@jit
def _linear_back(s: Space, z: AffineForm, a: float, x: AffineForm) -> float:
    """For z = a x + ..., add to x's adjoints, and return that of a."""
    d_terms(s, x)
    products = every(0.0)
    for i in range(x.rows):
        products += z.d_terms[i] * x.terms[i]
        x.d_terms[i] += a * z.d_terms[i]
    x.d_centre, x.d_slack = x.d_centre + a * z.d_centre, x.d_slack + abs(a) * z.d_slack
    return total(products) + z.d_centre * x.centre + z.d_slack * math.copysign(x.slack, a)


@jit
def _interval_back(z: AffineForm, a: float, x: AffineForm) -> None:
    """For z = a x + ... in interval arithmetic, add to the adjoints of x's bounds."""
    x.d_low += a * (z.d_low if a >= 0 else z.d_high)
    x.d_high += a * (z.d_high if a >= 0 else z.d_low)


@jit
def _product_bound_back(x: AffineForm, y: AffineForm, side: float, d_bound: float) -> None:
    """Pass the adjoint of a product's lower (side 1) or upper (-1) bound on to the ends of x and y
    that attain it."""
    best, corner = math.inf, 0
    for k in range(4):
        product = side * (x.high if k & 1 else x.low) * (y.high if k & 2 else y.low)
        best, corner = (product, k) if product < best else (best, corner)
    by_x = d_bound * (y.high if corner & 2 else y.low)
    by_y = d_bound * (x.high if corner & 1 else x.low)
    x.d_low, x.d_high = (x.d_low, x.d_high + by_x) if corner & 1 else (x.d_low + by_x, x.d_high)
    y.d_low, y.d_high = (y.d_low, y.d_high + by_y) if corner & 2 else (y.d_low + by_y, y.d_high)


@jit
def _product_back(entry: TapeEntry, d_a: float, d_b: float, d_error: float) -> None:
    """a and b are the middles of y and x, c = -a b, and the error is the product of the radii."""
    z, x, y = entry.z, entry.x, entry.y
    for own, other, d_middle in (
        (x, y, d_b - z.d_centre * entry.a),
        (y, x, d_a - z.d_centre * entry.b),
    ):
        own.d_low += d_middle / 2 - d_error * (other.high - other.low) / 4
        own.d_high += d_middle / 2 + d_error * (other.high - other.low) / 4
    _product_bound_back(x, y, 1.0, z.d_low)
    _product_bound_back(x, y, -1.0, z.d_high)


@jit
def _curve_back(entry: TapeEntry, d_slope: float, d_error: float) -> None:
    """The band's edges are f(p) - slope p at extreme points p. By the envelope theorem, only a p at
    an end of the interval counts as moving. entry.b is 1 if the slope is the chord's, and 0 if it
    is 0."""
    z, x, slope = entry.z, entry.x, entry.a
    d_below, d_above = (z.d_centre - d_error) / 2, (z.d_centre + d_error) / 2
    d_slope -= d_below * entry.below_at + d_above * entry.above_at
    d_chord = d_slope / (x.high - x.low) if entry.b else 0.0
    for end, outward in ((x.low, -1.0), (x.high, 1.0)):
        tangent = derivative(entry.curve, end)
        d_end = (d_below * (entry.below_at == end) + d_above * (entry.above_at == end)) * (
            tangent - slope
        )
        d_end += (z.d_low * (entry.least_at == end) + z.d_high * (entry.most_at == end)) * tangent
        d_end *= 1.0 if x.low < x.high else 0.5
        d_end += outward * d_chord * (tangent - slope)
        if abs(d_end) < math.inf:  # a root's slope is infinite at 0
            x.d_low, x.d_high = x.d_low + d_end * (outward < 0), x.d_high + d_end * (outward > 0)


@jit
def _condense_back(s: Space, entry: TapeEntry, d_error: float) -> None:
    """entry.b is 1 for `condensed`, and 0 for `linear_part`."""
    z, x = entry.z, entry.x
    into = d_terms(s, x)
    for i in range(x.rows * LANES):
        if i < entry.first:
            into[i] += as_floats(z.d_terms)[i]
        elif term(x, i) != 0:
            into[i] += entry.b * d_error * math.copysign(1.0, term(x, i))
    x.d_centre, x.d_slack = x.d_centre + z.d_centre, x.d_slack + entry.b * d_error
    _interval_back(z, entry.b, x)


@jit
def _operation_back(s: Space, entry: TapeEntry) -> None:
    z, x, y, kind = entry.z, entry.x, entry.y, entry.kind
    d_error = z.d_slack if entry.symbol < 0 else as_floats(z.d_terms)[entry.symbol]
    if s.error_shares and kind in (SPAN, CURVE, SLOPED, PRODUCT):
        s.error_shares[entry.source] += d_error * entry.error
    if kind == CONDENSE:
        _condense_back(s, entry, d_error)
    elif kind == SPAN:
        x.d_low += z.d_low + (z.d_centre - d_error) / 2
        y.d_high += z.d_high + (z.d_centre + d_error) / 2
    elif kind == CURVE:
        _curve_back(entry, _linear_back(s, z, entry.a, x), d_error)
    elif kind == SLOPED:
        d_width = -_linear_back(s, z, entry.a, x) * entry.a / max(x.high - x.low, MIN_DIVISOR)
        x.d_low, x.d_high = x.d_low - d_width, x.d_high + d_width
    elif kind == PRODUCT:
        _product_back(
            entry, _linear_back(s, z, entry.a, x), _linear_back(s, z, entry.b, y), d_error
        )
    else:
        _linear_back(s, z, entry.a, x)
        _linear_back(s, z, entry.b, y)
    if kind == LINEAR:
        _interval_back(z, entry.a, x)
        _interval_back(z, entry.b, y)
    elif kind == BOUNDED:
        entry.low_from.d_low += z.d_low
        entry.high_from.d_high += z.d_high


@jit
def _layer_back(s: Space, entry: LayerEntry, d_weights: Floats) -> None:
    x, z, size, count, weights = entry.inputs, entry.outputs, entry.size, entry.count, entry.weights
    for i in range(size):
        d_terms(s, x[i])
    for j in range(count):
        _bounds_back(s, z[j])
        d_terms(s, z[j])
        d_weights[count * size + j] += z[j].d_centre + z[j].d_low + z[j].d_high
        for i in range(size):
            weight = weights[j * size + i]
            low, high = (x[i].low, x[i].high) if weight >= 0 else (x[i].high, x[i].low)
            d_weight = z[j].d_centre * x[i].centre + z[j].d_low * low + z[j].d_high * high
            d_weights[j * size + i] += d_weight + z[j].d_slack * math.copysign(x[i].slack, weight)
            x[i].d_centre += weight * z[j].d_centre
            x[i].d_slack += abs(weight) * z[j].d_slack
            _interval_back(z[j], weight, x[i])
    mark = s.top
    terms, d_in, d_out = zero_rows(s, size), zero_rows(s, size), zero_rows(s, count)
    for row in range(z[0].rows):
        for i in range(size):
            terms[i] = x[i].terms[row] if row < x[i].rows else every(0.0)
        for j in range(count):
            d_out[j] = z[j].d_terms[row]
        multiply_back(d_out, count, weights, size, terms, d_in, d_weights)
        for i in range(size):
            if row < x[i].rows:
                x[i].d_terms[row] += d_in[i]
    s.top = mark


@jit
def _reduction_back(s: Space, entry: ReductionEntry) -> None:
    """In the terms of `sets.reduction`, the new generators are B_k = V_k sum_j |A_kj|. As G moves
    the axes turn, dV = W V, by the antisymmetric W that keeps the rows of A = V G orthogonal."""
    x, z, count, kept, width = entry.inputs, entry.outputs, entry.count, entry.kept, entry.width
    rows, matrix, scales = rows_for(entry.boxed + count), entry.matrix, entry.scales
    for i in range(count):
        _bounds_back(s, z[i])
        d_terms(s, z[i])
        d_terms(s, x[i])
    mark, axes = s.top, width - rows
    d_box, d_along = zero_rows(s, count * axes), zero_rows(s, count * rows)
    d_rows, d_line, turning = zero_rows(s, count * rows), zero_rows(s, rows), zeros(s, count**2)
    for k in range(count):
        for i in range(count):
            as_floats(at(d_box, k * axes))[i] = as_floats(z[i].d_terms)[kept + k] * scales[i]
        d_length = dot(at(d_box, k * axes), at(matrix, k * width + rows), axes)
        for row in range(rows):
            d_along[k * rows + row] = d_length * _signs(matrix[k * width + row])
        for m in range(count):
            by_axis = dot(at(d_box, k * axes), at(matrix, m * width + rows), axes)
            by_row = dot(at(d_along, k * rows), at(matrix, m * width), rows)
            turning[k * count + m] = by_row + entry.lengths[k] * by_axis
    squares = zeros(s, count)
    for k in range(count):
        squares[k] = dot(at(matrix, k * width), at(matrix, k * width), rows)
    for k in range(count):
        for row in range(rows):
            d_rows[k * rows + row] = d_along[k * rows + row]
        for m in range(count):
            gap, near = squares[k] - squares[m], _MIN_GAP * (squares[k] + squares[m])
            share = (turning[k * count + m] - turning[m * count + k]) * gap
            share /= gap * gap + near * near + _NONZERO
            for row in range(rows):
                d_rows[k * rows + row] += share * matrix[m * width + row]
    for i in range(count):
        for row in range(rows):
            d_line[row] = every(0.0)
            for k in range(count):
                axis = as_floats(at(matrix, k * width + rows))[i]
                d_line[row] += (axis / scales[i]) * d_rows[k * rows + row]
        into, d_out, line = as_floats(x[i].d_terms), as_floats(z[i].d_terms), as_floats(d_line)
        d_slack = line[entry.boxed + i]
        d_scale = -d_slack * x[i].slack
        for k in range(count):
            d_scale += d_out[kept + k] * term(z[i], kept + k)
        for j in range(kept + entry.boxed):
            if entry.order[j] < x[i].rows * LANES:
                into[entry.order[j]] += d_out[j] if j < kept else line[j - kept]
                d_scale -= 0.0 if j < kept else line[j - kept] * term(x[i], entry.order[j])
        x[i].d_spread += d_scale / scales[i]
        x[i].d_slack += d_slack + d_scale / scales[i]
        x[i].d_centre += z[i].d_centre
        _interval_back(z[i], 1.0, x[i])
    s.top = mark


@jit
def backward(s: Space, d_weights: Floats) -> None:
    """Propagate the adjoints that are set on forms to every earlier form, and add to `d_weights`,
    which is laid out as `Layers.weights` is."""
    entry = s.tape
    while entry:
        if entry.kind == LAYER:
            _layer_back(s, as_layer_entry(entry), at(d_weights, as_layer_entry(entry).offset))
        elif entry.kind == REDUCTION:
            _reduction_back(s, as_reduction_entry(entry))
        elif _bounds_back(s, entry.z):
            _operation_back(s, entry)
        entry = entry.previous
