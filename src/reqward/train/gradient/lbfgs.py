"""Minimises a function by limited-memory BFGS (Nocedal, 1980), which needs no learning rate.

Its line search asks only for the weak Wolfe conditions, so it also works where the function has
kinks (Lewis and Overton, 2013). Points and gradients have the shape (coordinate,).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array

_MEMORY = 40  # curvature pairs
_ARMIJO, _CURVATURE = 1e-4, 0.9  # Wolfe's constants c1 and c2, at their usual values
_FIRST_STEP, _LONGEST_STEP = 0.1, 2.0  # lengths, in coordinates of about unit size
_TRIALS = 12  # of one line search
_CURVATURE_TRIALS = 4  # after so many, a sufficient decrease alone is accepted
_EXPAND, _BACKTRACK, _BISECT = 2.5, 0.3, 0.5  # factors by which the line search moves
_WINDOW, _PROGRESS = 8, 0.005  # it ends once so many iterations gain less than this share


class ObjectiveValue(NamedTuple):
    """Call `gradient` at most once, and before the objective is evaluated again."""

    value: float
    gradient: Callable[[], Array]
    good_enough: bool = False  # which ends the minimisation


Objective = Callable[[Array], ObjectiveValue]


class _CurvaturePair(NamedTuple):
    s: Array  # the step
    y: Array  # the gradient's change over it
    rho: float  # 1 / (s . y)


class _AcceptedStep(NamedTuple):
    step: Array
    reached: ObjectiveValue
    gradient: Array


@np.errstate(all="ignore")
def minimise(
    objective: Objective, x: Array, iterations: int, should_stop: Callable[[], bool]
) -> tuple[Array, float]:
    """Return the best point found from x, and its value."""
    current, pairs = objective(x), deque[_CurvaturePair](maxlen=_MEMORY)
    values, gradient = [current.value], current.gradient()
    for _ in range(iterations):
        if current.good_enough or should_stop() or not 0 < float(gradient @ gradient) < math.inf:
            break
        direction = _direction(gradient, pairs)
        if not (found := _line_search(objective, x, current.value, gradient, direction)):
            if not pairs:
                break
            pairs.clear()  # restart from steepest descent
            continue
        step, current, next_gradient = found
        if (curvature := float(step @ (next_gradient - gradient))) > 0:
            pairs.append(_CurvaturePair(step, next_gradient - gradient, 1 / curvature))
        x, gradient = x + step, next_gradient
        values.append(current.value)
        if len(values) > _WINDOW and current.value > (1 - _PROGRESS) * values[-1 - _WINDOW]:
            break
    return x, current.value


def _direction(gradient: Array, pairs: deque[_CurvaturePair]) -> Array:
    """Return -H g by the two-loop recursion. The initial scale of H is the median of s.y / y.y
    over all pairs, in place of the usual latest pair's."""
    if not pairs:
        return np.asarray(-_FIRST_STEP / np.linalg.norm(gradient) * gradient)
    direction, alphas = -gradient, []
    for s, y, rho in reversed(pairs):
        alphas.append(rho * s.dot(direction))
        direction -= alphas[-1] * y
    direction *= np.median([1 / (rho * y.dot(y)) for _, y, rho in pairs])
    for (s, y, rho), alpha in zip(pairs, reversed(alphas), strict=True):
        direction += (alpha - rho * y.dot(direction)) * s
    return np.asarray(direction * min(1.0, _LONGEST_STEP / float(np.linalg.norm(direction))))


def _line_search(
    objective: Objective, x: Array, value: float, gradient: Array, direction: Array
) -> _AcceptedStep | None:
    """Look for a step t d with f(x + t d) <= f(x) + c1 t g.d and g(x + t d).d >= c2 g.d. Return
    the last that met the first condition, if any did."""
    derivative, best = float(gradient @ direction), None
    low, high, length = 0.0, math.inf, 1.0  # the bracket on t, and t
    for trial in range(_TRIALS if derivative < 0 else 0):
        reached = objective(x + length * direction)
        if reached.value <= value + _ARMIJO * length * derivative:
            best = _AcceptedStep(length * direction, reached, reached.gradient())
            flat_enough = best.gradient @ direction >= _CURVATURE * derivative
            if reached.good_enough or flat_enough or trial >= _CURVATURE_TRIALS:
                break
            low = length
        else:
            high = length
        if high == math.inf:
            length = _EXPAND * length
        else:
            length = low + (high - low) * (_BISECT if low else _BACKTRACK)
    return best
