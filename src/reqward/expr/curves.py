"""Functions of one number, and the band between two parallel lines that holds each.

On [l, u] take the chord's slope s. Then f(x) - s x is extreme at an end, at a kink, or where
f'(x) = s, so a curve need only name those points.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.numeric import Array

MARGIN = 1e-13
"""Outward margin of each operation, relative to its operands: about 900 roundings of float64."""


@dataclass(frozen=True)
class Curve:
    """A function, and `turns(s, l)`: its kinks and its points of slope s, from l on."""

    value: Callable[[Array], Array]
    turns: Callable[[Array, Array], Sequence[Any]]
    monotone: bool = True
    exact: bool = False  # float64 computes it without rounding
    limits: tuple[float, float] = (-math.inf, math.inf)
    periodic: bool = False
    third: Callable[[Array, Array], Any] | None = None  # bounds |f'''| on [l, u], if f is smooth


def outward(low: Array, high: Array) -> tuple[Array, Array]:
    """Widen computed bounds by the margin. An exact 0 stays 0, so signs are kept."""
    return low - MARGIN * np.abs(low), high + MARGIN * np.abs(high)


def band(curve: Curve, low: Array, high: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Return (s, m, r, least, most) such that, on [low, high], |f(x) - (s x + m)| <= r and
    least <= f(x) <= most. Where f is undefined at an end, all are NaN."""
    at_low, at_high = curve.value(low), curve.value(high)
    width = high - low
    flat = ~(width > 0) | (width > 3) if curve.periodic else ~(width > 0)
    slope = np.where(flat, 0.0, (at_high - at_low) / width)
    below, above = _extremes(curve, slope, low, high, at_low, at_high)
    if curve.monotone:
        least, most = np.minimum(at_low, at_high), np.maximum(at_low, at_high)
    else:
        least, most = _extremes(curve, np.zeros_like(slope), low, high, at_low, at_high)
    reach = np.maximum(np.abs(low), np.abs(high))
    rounding = MARGIN * (np.maximum(np.abs(least), np.abs(most)) + (np.abs(slope) + 1) * reach)
    if curve.periodic:
        least, most = least - rounding, most + rounding
    elif not curve.exact:
        least, most = outward(least, most)
    least, most = np.maximum(least, curve.limits[0]), np.minimum(most, curve.limits[1])
    return slope, (below + above) / 2, (above - below) / 2 + rounding, least, most


def _extremes(
    curve: Curve, slope: Array, low: Array, high: Array, at_low: Array, at_high: Array
) -> tuple[Array, Array]:
    first, last = at_low - slope * low, at_high - slope * high
    below, above = np.minimum(first, last), np.maximum(first, last)
    for turn in curve.turns(slope, low):
        point = np.fmin(np.fmax(turn, low), high)  # no such point (NaN) means an end
        offset = curve.value(point) - slope * point
        below, above = np.minimum(below, offset), np.maximum(above, offset)
    return below, above


def _both(point: Array) -> list[Array]:
    return [point, -point]


def _repeats(points: Sequence[Array], low: Array) -> list[Array]:
    return [point + math.tau * np.ceil((low - point) / math.tau) for point in points]


def _sine_turns(slope: Array, low: Array) -> list[Array]:
    return _repeats(_both(np.arccos(np.clip(slope, -1, 1))), low)


def _cosine_turns(slope: Array, low: Array) -> list[Array]:
    first = np.arcsin(np.clip(-slope, -1, 1))
    return _repeats([first, math.pi - first], low)


def _tanh_turns(slope: Array, _: Array) -> list[Array]:
    return _both(np.arccosh(1 / np.sqrt(np.clip(slope, 0, 1))))


def _nearest(low: Array, high: Array) -> Array:
    """The least |x| in [low, high]."""
    return np.asarray(np.maximum(np.maximum(low, -high), 0))


def _tanh_third(low: Array, high: Array) -> Any:
    """tanh''' = 2 (3 tanh^2 - 1) / cosh^2."""
    return np.minimum(2, 4 / np.cosh(_nearest(low, high)) ** 2)


def _wave(value: Callable[[Array], Array], turns: Callable[[Array, Array], Any]) -> Curve:
    return Curve(value, turns, monotone=False, limits=(-1, 1), periodic=True, third=lambda *_: 1)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def saturation(low: Array | float, high: Array | float, leak: float = 0.0) -> Curve:
    """The identity on [low, high], with slope `leak` outside: clip, ReLU, leaky ReLU."""

    def value(x: Array) -> Array:
        inside = np.minimum(np.maximum(x, low), high)
        return inside + leak * (x - inside) if leak else inside

    return Curve(value, lambda *_: [low, high], monotone=leak >= 0, exact=not leak)


def power(exponent: float) -> Curve:
    """x ** exponent. For a negative exponent the range must not hold 0."""

    def turns(slope: Array, _: Array) -> list[Any]:
        return [0.0, *_both(np.abs(slope / exponent) ** (1 / (exponent - 1)))]

    def third(low: Array, high: Array) -> Any:
        factor = abs(exponent * (exponent - 1) * (exponent - 2))
        sizes = np.array([_nearest(low, high), np.maximum(-low, high)])
        return factor and factor * (sizes ** (exponent - 3)).max(axis=0)

    return Curve(lambda x: np.power(x, exponent), turns, monotone=exponent % 2 != 0, third=third)


CURVES = {
    "abs": Curve(np.abs, lambda *_: [0.0], monotone=False, exact=True),
    "sqrt": Curve(np.sqrt, lambda s, _: [0.25 / (s * s)], third=lambda low, _: 0.375 * low**-2.5),
    "exp": Curve(np.exp, lambda s, _: [np.log(s)], third=lambda _, high: np.exp(high)),
    "log": Curve(np.log, lambda s, _: [1 / s], third=lambda low, _: 2 / low**3),
    "sin": _wave(np.sin, _sine_turns),
    "cos": _wave(np.cos, _cosine_turns),
    "asin": Curve(np.arcsin, lambda s, _: _both(np.sqrt(1 - 1 / (s * s)))),
    "acos": Curve(np.arccos, lambda s, _: _both(np.sqrt(1 - 1 / (s * s)))),
    "atan": Curve(np.arctan, lambda s, _: _both(np.sqrt(1 / s - 1)), third=lambda *_: 2),
    "tanh": Curve(np.tanh, _tanh_turns, limits=(-1, 1), third=_tanh_third),
    "sigmoid": Curve(
        _sigmoid,
        lambda s, x: [2 * t for t in _tanh_turns(4 * s, x)],
        limits=(0, 1),
        third=lambda low, high: _tanh_third(low / 2, high / 2) / 16,
    ),
}
