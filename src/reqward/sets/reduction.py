"""Order reduction: encloses a zonotope in one with fewer generators.

It is the PCA method (Kopetzki, Schürmann and Althoff, 2017), which boxes some generators along
their own principal axes. That has far less wrapping effect than boxing along the coordinates.

The generators to be boxed, each form's slack among them, are the columns of G (form, generator),
whose rows are divided by their forms' radii. Jacobi rotations turn [G, I] into [A, V], where the
rows of A are orthogonal. Then G = V^T A, so for every e in [-1, 1]^n

    G e = sum_k V_k (A e)_k,   |(A e)_k| <= sum_j |A_kj|,

and the new generators are V_k sum_j |A_kj|. The residual G - V^T A goes to the slack, so soundness
does not need the rotations to converge.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, total
from reqward.native.memory import LANES, Floats, Ints, Rows, fields
from reqward.sets.arena import (
    allocate,
    as_floats,
    as_ints,
    blank_form,
    new_forms,
    push_entry,
    rows_for,
    term,
    zero_rows,
    zeros,
)
from reqward.sets.forms import is_number, margin, size, tighten
from reqward.sets.layout import MIN_DIVISOR, REDUCTION, TINY, Forms, ReductionEntry, Space

as_reduction_entry, _ENTRY_WORDS = viewing(ReductionEntry), len(fields(ReductionEntry))
_MAX_SWEEPS = 12
_ORTHOGONAL = 1e-12  # the squared cosine below which two rows need no rotation
_NEGLIGIBLE = 1e-28  # the squared length of a row that is only rounding


@jit
def dot(x: Rows, y: Rows, rows: int) -> float:
    products = every(0.0)
    for i in range(rows):
        products += x[i] * y[i]
    return total(products)


@jit
def _rotate(matrix: Rows, count: int, rows: int, width: int) -> None:
    """Orthogonalise the lines of `matrix` (count, width) over their first `rows` entries, by
    one-sided Jacobi rotations (Hestenes, 1958)."""
    for _ in range(_MAX_SWEEPS):
        rotated = False
        for p in range(count):
            for q in range(p):
                x, y = at(matrix, p * width), at(matrix, q * width)
                xx, yy, xy = dot(x, x, rows), dot(y, y, rows), dot(x, y, rows)
                if xy * xy > _ORTHOGONAL * xx * yy and min(xx, yy) > _NEGLIGIBLE:
                    ratio, rotated = (yy - xx) / (2 * xy), True
                    tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio**2))
                    cosine = 1 / math.sqrt(1 + tangent**2)
                    sine = cosine * tangent
                    for i in range(width):
                        x[i], y[i] = cosine * x[i] - sine * y[i], sine * x[i] + cosine * y[i]
        if not rotated:
            break


@jit
def _put_largest_first(
    s: Space, x: Forms, count: int, scales: Floats, order: Ints, first: int, kept: int
) -> None:
    """Order the symbols from `first` on, so that the longest generators come before `kept`."""
    norms = zero_rows(s, rows_for(s.used))
    for i in range(count):
        for row in range(x[i].rows):
            share = x[i].terms[row] * (1 / scales[i])
            norms[row] += share * share
    norm = as_floats(norms)
    for place in range(first, kept):
        best = place
        for other in range(place + 1, s.used):
            best = other if norm[other] > norm[best] else best
        norm[place], norm[best] = norm[best], norm[place]
        order[place], order[best] = order[best], order[place]


@jit
def reduce_order(s: Space, forms: Forms, items: int, fixed: int, kept: int) -> None:
    """Reduce `forms` (items), in place, to `kept` old symbols and one new one for each varying
    form.

    The first `fixed` symbols stay as they are, and the other kept ones are the longest generators.
    All later symbols are renumbered, so no other form that is still needed may use them.
    """
    x, count = new_forms(s, items), 0
    for i in range(items):
        if not is_number(forms[i]):
            x[count], count = forms[i], count + 1
    order, scales, lengths = as_ints(allocate(s, s.used)), zeros(s, count), zeros(s, count)
    for j in range(s.used):
        order[j] = j
    for i in range(count):
        scales[i] = max(x[i].spread + x[i].slack, MIN_DIVISOR)
    if kept > fixed:
        _put_largest_first(s, x, count, scales, order, fixed, kept)
    boxed = s.used - kept
    rows = rows_for(boxed + count)
    width = rows + rows_for(count)
    matrix, original = zero_rows(s, count * width), zero_rows(s, count * rows)
    for i in range(count):
        line = as_floats(at(matrix, i * width))
        for j in range(boxed):
            line[j] = term(x[i], order[kept + j]) / scales[i]
        line[boxed + i], line[rows * LANES + i] = x[i].slack / scales[i], 1.0
        for row in range(rows):
            original[i * rows + row] = matrix[i * width + row]
    _rotate(matrix, count, rows, width)
    for k in range(count):
        for row in range(rows):
            lengths[k] += total(abs(matrix[k * width + row]))
    results, rounding = new_forms(s, count), margin(rows + count)
    for i in range(count):
        z = results[i] = blank_form(s, rows_for(kept + count))
        for row in range(z.rows):
            z.terms[row] = x[i].terms[row] if row < x[i].rows else every(0.0)
        terms, residual, radius = as_floats(z.terms), 0.0, 0.0
        for j in range(fixed, z.rows * LANES):
            terms[j] = term(x[i], order[j]) if j < kept else 0.0
        for k in range(count):
            axis = as_floats(at(matrix, k * width + rows))[i]
            terms[kept + k] = lengths[k] * axis * scales[i]
            radius += abs(terms[kept + k])
            for row in range(rows):  # V is orthogonal only to rounding: find what V' A misses
                original[i * rows + row] -= axis * matrix[k * width + row]
        for row in range(rows):
            residual += total(abs(original[i * rows + row]))
        z.centre, z.slack = (
            x[i].centre,
            residual * scales[i] + rounding * (size(x[i]) + radius) + TINY,
        )
        tighten(z, x[i].low, x[i].high)
    place, s.used = 0, kept + count
    for i in range(items):
        if not is_number(forms[i]):
            forms[i], place = results[place], place + 1
    if s.taping:
        entry = as_reduction_entry(push_entry(s, REDUCTION, _ENTRY_WORDS))
        entry.inputs, entry.outputs, entry.count, entry.order = x, results, count, order
        entry.kept, entry.boxed, entry.scales, entry.lengths = kept, boxed, scales, lengths
        entry.matrix, entry.width = matrix, width
