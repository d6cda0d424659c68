"""The audit's own table of the neurons' functions, on arrays whose last axis is the neuron.

On an interval, f(z) - s z is extreme at an end, at a kink, or where f'(z) = s.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from reqward.policy.network import LOG, POWER, Activation

FAR = 50.0  # beyond this, a function is within 1e-19 of its asymptotes
_BRACKET = 1e-5  # a secant step in so narrow a bracket comes within 1e-15 of the extreme value
_TURN = 2 * math.pi


class Row(NamedTuple):
    """Each part takes the neurons' parameters first."""

    value: Callable[[Any, Any], Any]  # at z
    derivative: Callable[[Any, Any], Any]  # at z
    turns: Callable[[Any, Any, Any, Any], list[Any]]  # for a slope on [low, high]; NaN for none
    bend: float | Callable[[Any, Any, Any], Any] = math.inf  # at least |f''| on [low, high]
    asymptotes: tuple[float, float] | None = None  # their slopes, on the left and on the right
    rising: bool = False  # known to be, with one sign on each side of 0


def _special(name: str, z: Any) -> Any:
    import scipy.special  # slow to import

    return getattr(scipy.special, name)(z)


def _logistic(z: Any) -> Any:
    small = np.exp(-np.abs(z))
    return np.where(z < 0, small, 1) / (1 + small)


def _both_signs(z: Any) -> list[Any]:
    return [z, -z]


def _tanh_point(slope: Any) -> Any:
    return np.arctanh(np.sqrt(1 - np.clip(slope, 0, 1)))


def _wave_turns(phase: float) -> Callable[[Any, Any, Any, Any], list[Any]]:
    """Of sin(z + phase). Each period moves f(z) - s z alike, so the first and the last suffice."""

    def turns(f: Any, slope: Any, low: Any, high: Any) -> list[Any]:
        points = [z - phase for z in _both_signs(np.arccos(np.clip(slope, -1, 1)))]
        firsts = [z + _TURN * np.ceil((low - z) / _TURN) for z in points]
        return firsts + [z + _TURN * np.floor((high - z) / _TURN) for z in points]

    return turns


def _gated(
    gate: Callable[[Any], Any], rate: Callable[[Any], Any], first: float, second: float, bend: float
) -> Row:
    """Return the row of z gate(z), where the gate has the derivative `rate`. It has two
    inflections, so its own derivative is monotone on three pieces."""

    def derivative(z: Any) -> Any:
        return gate(z) + z * rate(z)

    def turns(f: Any, slope: Any, low: Any, high: Any) -> list[Any]:
        pieces = pairwise((-FAR, first, second, FAR))
        return [_root(derivative, slope, np.clip(low, *e), np.clip(high, *e)) for e in pieces]

    return Row(lambda f, z: z * gate(z), lambda f, z: derivative(z), turns, bend, (0, 1))


def _root(derivative: Callable[[Any], Any], slope: Any, low: Any, high: Any) -> Any:
    """Return where a monotone derivative is `slope`, by bisection and a last secant step."""
    slope, low, high = np.broadcast_arrays(slope, low, high)
    before, found = derivative(low) - slope, np.array(low, float)
    crosses = before * (derivative(high) - slope) < 0
    if not crosses.any():
        return found
    a, width, slope, sign = low[crosses], (high - low)[crosses], slope[crosses], before[crosses] > 0
    for _ in range(math.ceil(math.log2(max(width.max() / _BRACKET, 1)))):
        width = width / 2
        a = a + width * ((derivative(a + width) > slope) == sign)
    at_a, at_b = derivative(a) - slope, derivative(a + width) - slope
    found[crosses] = a + width * np.fmin(np.fmax(at_a / (at_a - at_b), 0), 1)
    return found


def _cubic_gate(z: Any) -> Any:
    return (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))) / 2


def _cubic_rate(z: Any) -> Any:
    gate = _cubic_gate(z)
    return 2 * gate * (1 - gate) * math.sqrt(2 / math.pi) * (1 + 0.134145 * z * z)


def _mish_gate(z: Any) -> Any:
    return np.tanh(np.logaddexp(0, z))


def _saturation(f: Any, z: Any) -> Any:
    inside = np.minimum(np.maximum(z, f.low), f.high)
    return inside + f.leak * (z - inside) if f.leak else inside


def _power_bend(f: Any, low: Any, high: Any) -> Any:
    p, sizes = f.parameter, np.abs([np.clip(0, low, high), low, high])
    return np.where(low >= f.low, np.abs(p * (p - 1)) * (sizes ** (p - 2)).max(axis=0), np.inf)


def _elu_bend(f: Any, low: Any, high: Any) -> Any:
    kinked = (f.parameter != 1) & (low < 0) & (high > 0)
    return np.where(kinked, np.inf, (low < 0) * f.parameter * np.exp(np.minimum(high, 0)))


ROWS = {
    "saturation": Row(
        _saturation,
        lambda f, z: np.where((f.low < z) & (z < f.high), 1.0, f.leak),
        lambda f, s, low, high: [f.low, f.high],
    ),
    "power": Row(
        lambda f, z: np.maximum(z, f.low) ** f.parameter,
        lambda f, z: np.where(z > f.low, f.parameter * z ** (f.parameter - 1), 0.0),
        lambda f, s, low, high: [
            *_both_signs(np.abs(s / f.parameter) ** (1 / (f.parameter - 1))),
            np.maximum(f.low, 0),
        ],
        _power_bend,
    ),
    "exp": Row(
        lambda f, z: np.exp(z),
        lambda f, z: np.exp(z),
        lambda f, s, low, high: [np.log(s)],
        lambda f, low, high: np.exp(high),
    ),
    "log": Row(
        lambda f, z: np.log(z),
        lambda f, z: 1 / z,
        lambda f, s, low, high: [1 / s],
        lambda f, low, high: low**-2.0,
    ),
    "sin": Row(lambda f, z: np.sin(z), lambda f, z: np.cos(z), _wave_turns(0), 1),
    "cos": Row(lambda f, z: np.cos(z), lambda f, z: -np.sin(z), _wave_turns(math.pi / 2), 1),
    "atan": Row(
        lambda f, z: np.arctan(z),
        lambda f, z: 1 / (1 + z * z),
        lambda f, s, low, high: _both_signs(np.sqrt(1 / np.minimum(s, 1) - 1)),
        0.65,
    ),
    "tanh": Row(
        lambda f, z: np.tanh(z),
        lambda f, z: 1 - np.tanh(z) ** 2,
        lambda f, s, low, high: _both_signs(_tanh_point(s)),
        0.77,
        (0, 0),
    ),
    "sigmoid": Row(
        lambda f, z: _logistic(z),
        lambda f, z: _logistic(z) * _logistic(-z),
        lambda f, s, low, high: _both_signs(2 * _tanh_point(4 * s)),
        0.097,
        (0, 0),
        rising=True,
    ),
    "erf": Row(
        lambda f, z: _special("erf", z),
        lambda f, z: np.exp(-z * z) * 2 / math.sqrt(math.pi),
        lambda f, s, low, high: _both_signs(np.sqrt(np.log(2 / math.sqrt(math.pi) / s))),
        0.97,
        (0, 0),
        rising=True,
    ),
    "softplus": Row(
        lambda f, z: np.logaddexp(0, z),
        lambda f, z: _logistic(z),
        lambda f, s, low, high: [np.log(s) - np.log1p(-s)],
        0.25,
        (0, 1),
        rising=True,
    ),
    "elu": Row(
        lambda f, z: np.where(z > 0, z, f.parameter * np.expm1(z)),
        lambda f, z: np.where(z > 0, 1, f.parameter * np.exp(z)),
        lambda f, s, low, high: [0.0, np.log(s / f.parameter)],
        _elu_bend,
        (0, 1),
    ),
    "gelu": _gated(
        lambda z: _special("ndtr", z),
        lambda z: np.exp(-z * z / 2) / math.sqrt(_TURN),
        -math.sqrt(2), math.sqrt(2), 0.8,
    ),
    "gelu_tanh": _gated(_cubic_gate, _cubic_rate, -1.418504008790828, 1.418504008790828, 0.8),
    "silu": _gated(
        _logistic,
        lambda z: _logistic(z) * _logistic(-z),
        -2.399357280515468, 2.399357280515468, 0.5,
    ),
    "mish": _gated(
        _mish_gate,
        lambda z: (1 - _mish_gate(z) ** 2) * _logistic(z),
        -2.256376396360793, 1.490571179485428, 0.65,
    ),
    "rounding": Row(
        lambda f, z: 0 * np.sign(z), lambda f, z: 0 * z, lambda f, s, low, high: [], 0, (0, 0)
    ),
}  # fmt: skip


def _groups(f: Activation) -> Iterator[tuple[Any, Row, Any]]:
    for neurons, curve in f.groups:
        yield neurons, ROWS[curve.name], curve


def activate(f: Activation, z: Any) -> Any:
    h = np.array(z, float)
    for neurons, row, curve in _groups(f):
        h[..., neurons] = row.value(curve, h[..., neurons])
    return h


def derivative(f: Activation, z: Any) -> Any:
    slopes = np.ones(z.shape)
    for neurons, row, curve in _groups(f):
        slopes[..., neurons] = row.derivative(curve, z[..., neurons])
    return slopes


def bends(f: Activation, low: Any, high: Any) -> Any:
    """Bound each neuron's |f''| on [low, high]. At a kink that is infinite."""
    largest = np.full(low.shape, np.inf)
    for at, row, curve in _groups(f):
        bend = row.bend
        largest[..., at] = bend(curve, low[..., at], high[..., at]) if callable(bend) else bend
    return largest


def defined(f: Activation, low: Any, high: Any) -> Any:
    """Return whether each function has a value on all of [low, high], which may be unbounded."""
    power, floor = f.kind == POWER, np.maximum(low, f.low)
    pole = power & (f.parameter < 0) & (floor <= 0) & ((high >= 0) | (f.low >= 0))
    root = power & (f.parameter % 1 != 0) & (floor < 0)
    return ~(pole | root | ((f.kind == LOG) & (low <= 0)))


def offsets(f: Activation, slope: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Return the points of [low, high] where f(z) - slope z can be extreme, and its values, along
    a new first axis. The values are NaN where f is not `defined`."""
    slope, low, high, _ = np.broadcast_arrays(slope, low, high, f.kind)
    found = [
        (at, row.turns(curve, slope[..., at], low[..., at], high[..., at]))
        for at, row, curve in _groups(f)
    ]
    points = np.empty((2 + max((len(turns) for _, turns in found), default=0), *low.shape))
    points[:], points[1] = low, high
    for at, turns in found:
        for place, turn in enumerate(turns, 2):
            points[place][..., at] = np.minimum(np.fmax(turn, low[..., at]), high[..., at])
    values = activate(f, points) - np.where(slope == 0, 0, slope * points)
    gapped = ((f.kind == POWER) | (f.kind == LOG)).any()
    return points, np.where(defined(f, low, high), values, np.nan) if gapped else values


def chord(f: Activation, low: Any, high: Any) -> Any:
    return np.where(high > low, (activate(f, high) - activate(f, low)) / (high - low), 0.0)


def lowest(f: Activation, c: Any, nu: Any, low: Any, high: Any) -> Any:
    """Return lower bounds on c f(z) - nu z on [low, high], for neurons that are not LINEAR."""
    low, high, falls = low.copy(), high.copy(), np.zeros(len(low), bool)
    for j in np.flatnonzero(np.isinf(low) | np.isinf(high)).tolist():
        ends = _deciding_range(f.curves[j].name, c[j], nu[j], float(low[j]), float(high[j]))
        falls[j], (low[j], high[j]) = ends is None, ends or (0.0, 0.0)
    c, nu = c.astype(float), nu.astype(float)
    points, values = offsets(f, np.divide(nu, c, out=np.zeros(len(c)), where=c != 0), low, high)
    rising, falling = c * activate(f, points), np.where(nu != 0, nu * points, 0)
    sizes = np.abs(c) * (1 + np.nan_to_num(np.abs(points), posinf=0))
    sizes += np.abs(rising) + np.abs(falling)
    terms = np.where(rising == math.inf, rising, rising - falling - 2e-14 * sizes)
    least = np.nan_to_num(terms, nan=-math.inf, posinf=math.inf, neginf=-math.inf).min(axis=0)
    return np.where(falls | np.isnan(values).any(axis=0), -math.inf, least)


def _deciding_range(
    name: str, c: Any, nu: Any, low: float, high: float
) -> tuple[float, float] | None:
    """Return the part of an unbounded range on which c f(z) - nu z is least, or None if it may
    fall without limit. That is decided exactly, if c and nu are fractions."""
    if far := ROWS[name].asymptotes:
        left, right = (c * slope - nu for slope in far)
        if (math.isinf(low) and left > 0) or (math.isinf(high) and right < 0):
            return None
        low = low if low > -math.inf else min(high, -FAR)
        return low, high if high < math.inf else max(low, FAR)
    if nu:
        return None
    return (0.0, _TURN) if name in ("sin", "cos") else (low, high)
