"""Second-order affine forms, which keep the products of the first n symbols, the paired ones.

After those n rows come the rows of 2 e_i^2 - 1, and then those of e_i e_j for i < j. Each lies in
[-1, 1], so all other code may take it for one more symbol.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING
from reqward.audit.values import Numbers
from reqward.expr.numeric import Array, Indices

INTERPOLATION = 7.9
"""Between points h apart, f is within max |f''| h^2 / 8 of its linear interpolant. Dividing by
this in place of 8 covers the rounding of the points."""
_POINTS = 65  # of the grid; odd, so that one is the middle


class Parabola(NamedTuple):
    square: Array
    shift: Array
    error: Array


def paired_rows(paired: int) -> int:
    """Return how many rows the centre, the paired symbols and their products take."""
    return 1 + paired * (paired + 3) // 2


@cache
def _pairs(count: int) -> tuple[Indices, Indices]:
    return np.triu_indices(count, 1)


def add_product(terms: Array, first: Array, second: Array) -> Array:
    """Add (sum a_i e_i)(sum b_i e_i) to `terms`, and return the bound sum |a_i| sum |b_i| on it.

    `first` has the a and `second` the b, as (paired symbol, box). The product is exact:
    sum a_i b_i / 2 + sum a_i b_i / 2 (2 e_i^2 - 1) + sum_{i<j} (a_i b_j + a_j b_i) e_i e_j.
    """
    count, (i, j) = len(first), _pairs(len(first))
    squares = first * second / 2
    terms[0] += squares.sum(axis=0)
    terms[1 + count : 1 + 2 * count] += squares
    terms[1 + 2 * count : 1 + 2 * count + len(i)] += first[i] * second[j] + first[j] * second[i]
    size: Array = np.abs(first).sum(axis=0) * np.abs(second).sum(axis=0)
    return size


def parabola(
    f: Callable[[Array], Array],
    slope: Array,
    low: Array,
    high: Array,
    curvature: Numbers,
    size: Array,
    rest: Array,
) -> Parabola:
    """Return numbers with |f(x) - slope x - square p^2 - shift| <= error on [low, high].

    Here x - (low + high) / 2 = p + q, with |p| <= size and |q| <= rest, and |f''| <= curvature.
    `square` is the second difference of f at the ends and the middle. The error is half the range
    of the residual on a grid, plus that of interpolating it, plus |square| times
    |(p + q)^2 - p^2| <= rest (2 size + rest). All arrays have one shape.
    """
    middle, width = (low + high) / 2, high - low
    points = np.clip(np.linspace(low, high, _POINTS), low, high)
    values = f(points)
    square = 2 * (values[0] + values[-1] - 2 * values[_POINTS // 2]) / width**2
    residual = values - slope * points - square * (points - middle) ** 2
    off_grid = (curvature + 2 * np.abs(square)) * (width / (_POINTS - 1)) ** 2 / INTERPOLATION
    error = np.ptp(residual, axis=0) / 2 + off_grid
    error += 4 * ROUNDING * (np.abs(values) + np.abs(slope * points)).max(axis=0)
    error += np.abs(square) * rest * (2 * size + rest) * (1 + ROUNDING)
    return Parabola(square, (residual.max(axis=0) + residual.min(axis=0)) / 2, error)
