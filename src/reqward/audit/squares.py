"""Second-order terms for the audit. After the n paired symbols come the rows of 2 e_i^2 - 1, and
then those of e_i e_j for i < j; each lies in [-1, 1], as a symbol does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING

_POINTS = 65


@cache
def _pairs(count: int) -> Any:
    return np.triu_indices(count, 1)


def add_product(terms: Any, first: Any, second: Any) -> Any:
    """Add the product of two sums over the paired symbols to `terms`, and return its size."""
    count, (i, j) = len(first), _pairs(len(first))
    squares = first * second / 2
    terms[0] += squares.sum(axis=0)
    terms[1 + count : 1 + 2 * count] += squares
    terms[1 + 2 * count : 1 + 2 * count + len(i)] += first[i] * second[j] + first[j] * second[i]
    return np.abs(first).sum(axis=0) * np.abs(second).sum(axis=0)


def parabola(
    f: Callable[[Any], Any], slope: Any, low: Any, high: Any, bend: Any, size: Any, rest: Any
) -> tuple[Any, Any, Any]:
    """Return (k, m, r) with |f(x) - slope x - k p^2 - m| <= r on [low, high], where |f''| <= bend
    and x - (low + high) / 2 is p, at most `size`, plus something that is at most `rest`."""
    middle, width = (low + high) / 2, high - low
    points = np.clip(np.linspace(low, high, _POINTS), low, high)
    values = f(points)
    square = 2 * (values[0] + values[-1] - 2 * values[_POINTS // 2]) / width**2
    left = values - slope * points - square * (points - middle) ** 2
    error = (
        np.ptp(left, axis=0) / 2 + (bend + 2 * np.abs(square)) * (width / (_POINTS - 1)) ** 2 / 7.9
    )
    error += 4 * ROUNDING * (np.abs(values) + np.abs(slope * points)).max(axis=0)
    error += np.abs(square) * rest * (2 * size + rest) * (1 + ROUNDING)
    return square, (left.max(axis=0) + left.min(axis=0)) / 2, error
