"""Second-order terms, which make an affine form a polynomial zonotope of degree 2.

Each product of two start symbols, e_i e_j or 2 e_i^2 - 1, lies in [-1, 1] and so can be one more
symbol. Linear operations need not know. Products and curves put their quadratic part there, and
not into a new error, so it can cancel and contract with the loop.
"""

from __future__ import annotations

import numpy as np

from reqward.expr.curves import MARGIN, Curve
from reqward.expr.numeric import Array

_INTERPOLATION = 0.06416  # max |t (t^2 - 1)| / 3! on [-1, 1], rounded up


class Pairs:
    """Rows 1 to `count` of a form are the start symbols; their products follow, up to `rows`."""

    def __init__(self, count: int) -> None:
        self.count, self.rows = count, 1 + count + count * (count + 1) // 2
        self._first, self._second = np.triu_indices(count, 1)

    def add(self, terms: Array, p: Array, q: Array) -> None:
        """Add (sum p_i e_i)(sum q_i e_i) to `terms`. Symbols are the first axis of all three."""
        squares, i, j, count = p * q / 2, self._first, self._second, self.count
        terms[0] += squares.sum(axis=0)
        terms[1 + count : 1 + 2 * count] += squares
        terms[1 + 2 * count : self.rows] += p[i] * q[j] + p[j] * q[i]


def parabola(
    curve: Curve, low: Array, high: Array, centre: Array, linear: Array, radius: Array
) -> tuple[Array, Array, Array, Array]:
    """Return (s, m, k, r) such that |f(x) - (s x + m + k p^2)| <= r for x in [low, high].

    x is within `radius` of `centre`, and p, at most `linear` in size, is its part in the start
    symbols. The parabola meets f at the ends and the middle.
    """
    assert curve.third
    middle, half = (low + high) / 2, (high - low) / 2
    first, inner, last = curve.value(np.array([low, middle, high]))
    slope, bend = (last - first) / (2 * half), (first + last - 2 * inner) / (2 * half * half)
    rest = radius - linear + np.abs(centre - middle)
    size = np.abs(first) + np.abs(inner) + np.abs(last) + np.abs(bend) * (linear + rest) ** 2
    size += (np.abs(slope) + np.abs(bend) * 2 * half + 1) * (np.abs(middle) + half)
    error = _INTERPOLATION * curve.third(low, high) * half**3 + MARGIN * size
    error += np.abs(bend) * rest * (2 * linear + rest)
    return slope, inner - slope * middle, bend, np.where(linear <= 2 * half, error, np.inf)
