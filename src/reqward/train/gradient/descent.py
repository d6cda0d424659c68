"""Minimises a function by limited-memory BFGS (Nocedal, 1980), which needs no learning rate.

Its line search asks only for the weak Wolfe conditions, so it also works where the function has
kinks (Lewis and Overton, 2013).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array

_MEMORY, _TRIALS = 40, 12
_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's two constants
_FIRST_STEP, _LONGEST_STEP = 0.1, 2.0  # in coordinates of about unit size
_WINDOW, _PROGRESS = 8, 0.005  # it ends once so many iterations gain less than this share


class Point(NamedTuple):
    value: float
    gradient: Callable[
        [], Array
    ]  # to be called at most once, and before the next point is asked for
    good_enough: bool = False


Objective = Callable[[Array], Point]


@np.errstate(all="ignore")
def minimise(
    objective: Objective, x: Array, iterations: int, late: Callable[[], bool]
) -> tuple[Array, float]:
    """Return the best point found from x, and its value."""
    point, pairs = objective(x), deque[tuple[Array, Array, float]](maxlen=_MEMORY)
    values, gradient = [point.value], point.gradient()
    for _ in range(iterations):
        if point.good_enough or late() or not 0 < float(gradient @ gradient) < math.inf:
            break
        direction = _direction(gradient, pairs)
        if not (found := _search(objective, x, point.value, gradient, direction)):
            if not pairs:
                break
            pairs.clear()
            continue
        step, point, after = found
        if (curvature := float(step @ (after - gradient))) > 0:
            pairs.append((step, after - gradient, 1 / curvature))
        x, gradient = x + step, after
        values.append(point.value)
        if len(values) > _WINDOW and point.value > (1 - _PROGRESS) * values[-1 - _WINDOW]:
            break
    return x, point.value


def _direction(gradient: Array, pairs: deque[tuple[Array, Array, float]]) -> Array:
    if not pairs:
        return np.asarray(-_FIRST_STEP / np.linalg.norm(gradient) * gradient)
    direction, shares = -gradient, []
    for step, change, inverse in reversed(pairs):
        shares.append(inverse * step.dot(direction))
        direction -= shares[-1] * change
    direction *= np.median([1 / (inverse * change.dot(change)) for _, change, inverse in pairs])
    for (step, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - inverse * change.dot(direction)) * step
    return np.asarray(direction * min(1.0, _LONGEST_STEP / float(np.linalg.norm(direction))))


def _search(
    objective: Objective, x: Array, value: float, gradient: Array, direction: Array
) -> tuple[Array, Point, Array] | None:
    """Return a step that lowers the value enough, the point there and its gradient."""
    slope, short, long, length, best = float(gradient @ direction), 0.0, math.inf, 1.0, None
    for trial in range(_TRIALS if slope < 0 else 0):
        point = objective(x + length * direction)
        if point.value <= value + _DECREASE * length * slope:
            best = length * direction, point, point.gradient()
            if point.good_enough or best[2] @ direction >= _FLATTENING * slope or trial > 3:
                break
            short = length
        else:
            long = length
        length = (
            2.5 * length if long == math.inf else short + (long - short) * (0.5 if short else 0.3)
        )
    return best
