"""Encloses a zonotope in one with fewer generators, by boxing some along their own principal axes
(Kopetzki, Schürmann and Althoff, 2017). That wraps far less than boxing along the coordinates.

The generators to be boxed, each form's slack among them, are the columns of a matrix G, whose rows
are divided by their forms' radii. Jacobi's rotations turn [G, I] into [A, V], where the rows of A
are orthogonal. Then G = V' A, so G e lies in the box that has the generators V_k sum_j |A_kj|.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, total
from reqward.native.memory import LANES, Floats, Ints, Rows, fields
from reqward.sets.arena import (
    as_floats,
    as_ints,
    blank,
    new_forms,
    push,
    rows_for,
    take,
    term,
    zero_rows,
    zeros,
)
from reqward.sets.forms import is_number, margin, size, tighten
from reqward.sets.layout import REDUCTION, TINY, Forms, ReductionEntry, Space

as_reduction_entry, _ENTRY_WORDS = viewing(ReductionEntry), len(fields(ReductionEntry))
_SWEEPS, _ORTHOGONAL = 12, 1e-12  # the most, and the squared cosine at which two rows are left
_NEGLIGIBLE = 1e-28  # the squared length of a row that is only rounding


@jit
def dot(x: Rows, y: Rows, rows: int) -> float:
    products = every(0.0)
    for i in range(rows):
        products += x[i] * y[i]
    return total(products)


@jit
def _rotate(matrix: Rows, count: int, rows: int, width: int) -> None:
    """Make the leading `rows` of the matrix's lines orthogonal (Hestenes, 1958)."""
    for _ in range(_SWEEPS):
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
    merits = zero_rows(s, rows_for(s.used))
    for i in range(count):
        for row in range(x[i].rows):
            share = x[i].terms[row] * (1 / scales[i])
            merits[row] += share * share
    merit = as_floats(merits)
    for place in range(first, kept):
        best = place
        for other in range(place + 1, s.used):
            best = other if merit[other] > merit[best] else best
        merit[place], merit[best] = merit[best], merit[place]
        order[place], order[best] = order[best], order[place]


@jit
def reduce(s: Space, forms: Forms, items: int, fixed: int, kept: int) -> None:
    """Box all symbols but `kept`. The first `fixed` stay as they are, and the other kept ones are
    the longest of the rest. No form that is still needed, other than these, may have those."""
    x, count = new_forms(s, items), 0
    for i in range(items):
        if not is_number(forms[i]):
            x[count], count = forms[i], count + 1
    order, scales, lengths = as_ints(take(s, s.used)), zeros(s, count), zeros(s, count)
    for j in range(s.used):
        order[j] = j
    for i in range(count):
        scales[i] = max(x[i].spread + x[i].slack, 1e-150)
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
        z = results[i] = blank(s, rows_for(kept + count))
        for row in range(z.rows):
            z.terms[row] = x[i].terms[row] if row < x[i].rows else every(0.0)
        terms, missed, reach = as_floats(z.terms), 0.0, 0.0
        for j in range(fixed, z.rows * LANES):
            terms[j] = term(x[i], order[j]) if j < kept else 0.0
        for k in range(count):
            axis = as_floats(at(matrix, k * width + rows))[i]
            terms[kept + k] = lengths[k] * axis * scales[i]
            reach += abs(terms[kept + k])
            for row in range(rows):  # V is orthogonal only to rounding: find what V' A misses
                original[i * rows + row] -= axis * matrix[k * width + row]
        for row in range(rows):
            missed += total(abs(original[i * rows + row]))
        z.centre, z.slack = x[i].centre, missed * scales[i] + rounding * (size(x[i]) + reach) + TINY
        tighten(z, x[i].low, x[i].high)
    place, s.used = 0, kept + count
    for i in range(items):
        if not is_number(forms[i]):
            forms[i], place = results[place], place + 1
    if s.taping:
        entry = as_reduction_entry(push(s, REDUCTION, _ENTRY_WORDS))
        entry.inputs, entry.outputs, entry.count, entry.order = x, results, count, order
        entry.kept, entry.boxed, entry.scales, entry.lengths = kept, boxed, scales, lengths
        entry.matrix, entry.width = matrix, width
