"""The audit's own table of the neurons' functions, on arrays whose last axis is the neuron.

On an interval, f(z) - s z is extreme at an end, at a kink, or where f'(z) = s. So a row need only
name those critical points, and the least and the greatest of their values bound f by two lines.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING, ExactArray
from reqward.audit.values import Numbers
from reqward.expr.numeric import Array, Indices, Mask
from reqward.policy.network import LOG, POWER, Activation

FAR = 50.0  # beyond this, a function is within 1e-19 of its asymptotes
_BRACKET = 1e-5  # a secant step in so narrow a bracket comes within 1e-15 of the extreme value
_TURN = 2 * math.pi
_GELU_CUBIC, _GELU_CUBIC_TIMES_3 = 0.044715, 0.134145  # Hendrycks and Gimpel, 2016


class NeuronParameters(NamedTuple):
    """As in `Activation`."""

    parameter: Numbers
    low: Numbers
    high: Numbers
    leak: float


NO_PARAMETERS = NeuronParameters(math.nan, math.nan, math.nan, math.nan)  # for an expression's call
_Plain = Callable[[Array], Array]
_CriticalPoints = Callable[[NeuronParameters, Array, Array, Array], Sequence[Numbers]]


class FunctionRow(NamedTuple):
    """Each callable takes the neurons' parameters first."""

    value: Callable[[NeuronParameters, Array], Array]  # at z
    derivative: Callable[[NeuronParameters, Array], Array]  # at z
    # From (slope, low, high): the kinks, and where f' is that slope. One may be NaN, or outside.
    critical_points: _CriticalPoints
    # At least |f''|: everywhere, or from (low, high) on that interval.
    curvature: float | Callable[[NeuronParameters, Array, Array], Array] = math.inf
    asymptotes: tuple[float, float] | None = None  # their slopes, on the left and on the right
    increasing: bool = False  # known to be, and to have one sign on each side of 0


class Residuals(NamedTuple):
    """Where f(z) - slope z can be extreme, and its values there. Both are (point, ..., neuron)."""

    points: Array
    values: Array


def _special(name: str, z: Array) -> Array:
    import scipy.special  # slow to import

    values: Array = getattr(scipy.special, name)(z)
    return values


def _logistic(z: Array) -> Array:
    small: Array = np.exp(-np.abs(z))
    return np.where(z < 0, small, 1) / (1 + small)


def _both_signs(z: Array) -> list[Array]:
    return [z, -z]


def _tanh_point(slope: Array) -> Array:
    """Return the z >= 0 at which tanh has this slope."""
    return np.arctanh(np.sqrt(1 - np.clip(slope, 0, 1)))


def _wave_points(phase: float) -> _CriticalPoints:
    """Return those of sin(z + phase). Each period moves f(z) - s z by as much, so the first and the
    last period suffice."""

    def critical_points(f: NeuronParameters, slope: Array, low: Array, high: Array) -> list[Array]:
        points = [z - phase for z in _both_signs(np.arccos(np.clip(slope, -1, 1)))]
        firsts = [z + _TURN * np.ceil((low - z) / _TURN) for z in points]
        return firsts + [z + _TURN * np.floor((high - z) / _TURN) for z in points]

    return critical_points


def _gated(
    gate: _Plain, rate: _Plain, first: float, second: float, curvature: float
) -> FunctionRow:
    """Return the row of z gate(z), where the gate has the derivative `rate`. It has two
    inflections, `first` and `second`, so its own derivative is monotone on three pieces."""

    def derivative(z: Array) -> Array:
        return gate(z) + z * rate(z)

    def critical_points(f: NeuronParameters, slope: Array, low: Array, high: Array) -> list[Array]:
        pieces = pairwise((-FAR, first, second, FAR))
        return [_root(derivative, slope, np.clip(low, *e), np.clip(high, *e)) for e in pieces]

    return FunctionRow(
        lambda f, z: z * gate(z), lambda f, z: derivative(z), critical_points, curvature, (0, 1)
    )


def _root(derivative: _Plain, slope: Array, low: Array, high: Array) -> Array:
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


def _cubic_gate(z: Array) -> Array:
    gate: Array = (1 + np.tanh(math.sqrt(2 / math.pi) * (z + _GELU_CUBIC * z * z * z))) / 2
    return gate


def _cubic_rate(z: Array) -> Array:
    gate = _cubic_gate(z)
    return 2 * gate * (1 - gate) * math.sqrt(2 / math.pi) * (1 + _GELU_CUBIC_TIMES_3 * z * z)


def _mish_gate(z: Array) -> Array:
    return np.tanh(np.logaddexp(0, z))


def _saturation(f: NeuronParameters, z: Array) -> Array:
    inside = np.minimum(np.maximum(z, f.low), f.high)
    return inside + f.leak * (z - inside) if f.leak else inside


def _power_curvature(f: NeuronParameters, low: Array, high: Array) -> Array:
    p, sizes = f.parameter, np.abs([np.clip(0, low, high), low, high])
    return np.where(low >= f.low, np.abs(p * (p - 1)) * (sizes ** (p - 2)).max(axis=0), np.inf)


def _elu_curvature(f: NeuronParameters, low: Array, high: Array) -> Array:
    kinked = (f.parameter != 1) & (low < 0) & (high > 0)
    return np.where(kinked, np.inf, (low < 0) * f.parameter * np.exp(np.minimum(high, 0)))


ROWS = {
    "saturation": FunctionRow(
        _saturation,
        lambda f, z: np.where((f.low < z) & (z < f.high), 1.0, f.leak),
        lambda f, s, low, high: [f.low, f.high],
    ),
    "power": FunctionRow(
        lambda f, z: np.maximum(z, f.low) ** f.parameter,
        lambda f, z: np.where(z > f.low, f.parameter * z ** (f.parameter - 1), 0.0),
        lambda f, s, low, high: [
            *_both_signs(np.abs(s / f.parameter) ** (1 / (f.parameter - 1))),
            np.maximum(f.low, 0),
        ],
        _power_curvature,
    ),
    "exp": FunctionRow(
        lambda f, z: np.exp(z),
        lambda f, z: np.exp(z),
        lambda f, s, low, high: [np.log(s)],
        lambda f, low, high: np.exp(high),
    ),
    "log": FunctionRow(
        lambda f, z: np.log(z),
        lambda f, z: 1 / z,
        lambda f, s, low, high: [1 / s],
        lambda f, low, high: low**-2.0,
    ),
    "sin": FunctionRow(lambda f, z: np.sin(z), lambda f, z: np.cos(z), _wave_points(0), 1),
    "cos": FunctionRow(
        lambda f, z: np.cos(z), lambda f, z: -np.sin(z), _wave_points(math.pi / 2), 1
    ),
    "atan": FunctionRow(
        lambda f, z: np.arctan(z),
        lambda f, z: 1 / (1 + z * z),
        lambda f, s, low, high: _both_signs(np.sqrt(1 / np.minimum(s, 1) - 1)),
        0.65,
    ),
    "tanh": FunctionRow(
        lambda f, z: np.tanh(z),
        lambda f, z: 1 - np.tanh(z) ** 2,
        lambda f, s, low, high: _both_signs(_tanh_point(s)),
        0.77,
        (0, 0),
    ),
    "sigmoid": FunctionRow(
        lambda f, z: _logistic(z),
        lambda f, z: _logistic(z) * _logistic(-z),
        lambda f, s, low, high: _both_signs(2 * _tanh_point(4 * s)),
        0.097,
        (0, 0),
        increasing=True,
    ),
    "erf": FunctionRow(
        lambda f, z: _special("erf", z),
        lambda f, z: np.exp(-z * z) * 2 / math.sqrt(math.pi),
        lambda f, s, low, high: _both_signs(np.sqrt(np.log(2 / math.sqrt(math.pi) / s))),
        0.97,
        (0, 0),
        increasing=True,
    ),
    "softplus": FunctionRow(
        lambda f, z: np.logaddexp(0, z),
        lambda f, z: _logistic(z),
        lambda f, s, low, high: [np.log(s) - np.log1p(-s)],
        0.25,
        (0, 1),
        increasing=True,
    ),
    "elu": FunctionRow(
        lambda f, z: np.where(z > 0, z, f.parameter * np.expm1(z)),
        lambda f, z: np.where(z > 0, 1, f.parameter * np.exp(z)),
        lambda f, s, low, high: [0.0, np.log(s / f.parameter)],
        _elu_curvature,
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
    "rounding": FunctionRow(
        lambda f, z: 0 * np.sign(z), lambda f, z: 0 * z, lambda f, s, low, high: [], 0, (0, 0)
    ),
}  # fmt: skip


def _groups(f: Activation) -> Iterator[tuple[Indices | slice, FunctionRow, NeuronParameters]]:
    for neurons, curve in f.groups:
        parameters = NeuronParameters(curve.parameter, curve.low, curve.high, curve.leak)
        yield neurons, ROWS[curve.name], parameters


def activate(f: Activation, z: Array) -> Array:
    h = np.array(z, float)
    for neurons, row, curve in _groups(f):
        h[..., neurons] = row.value(curve, h[..., neurons])
    return h


def derivative(f: Activation, z: Array) -> Array:
    slopes = np.ones(z.shape)
    for neurons, row, curve in _groups(f):
        slopes[..., neurons] = row.derivative(curve, z[..., neurons])
    return slopes


def curvatures(f: Activation, low: Array, high: Array) -> Array:
    """Bound each neuron's |f''| on [low, high]. At a kink that is infinite."""
    largest = np.full(low.shape, np.inf)
    for at, row, curve in _groups(f):
        bound = row.curvature
        largest[..., at] = bound(curve, low[..., at], high[..., at]) if callable(bound) else bound
    return largest


def defined(f: Activation, low: Array, high: Array) -> Mask:
    """Return whether each function has a value on all of [low, high], which may be unbounded."""
    power, floor = f.kind == POWER, np.maximum(low, f.low)
    pole = power & (f.parameter < 0) & (floor <= 0) & ((high >= 0) | (f.low >= 0))
    root = power & (f.parameter % 1 != 0) & (floor < 0)
    undefined: Mask = pole | root | ((f.kind == LOG) & (low <= 0))
    return ~undefined


def residuals(f: Activation, slope: Numbers, low: Array, high: Array) -> Residuals:
    """Return the ends of [low, high] and the critical points in it, with their values of
    f(z) - slope z. Those are NaN where f is not `defined`."""
    slope, low, high, _ = np.broadcast_arrays(slope, low, high, f.kind)
    found = [
        (at, row.critical_points(curve, slope[..., at], low[..., at], high[..., at]))
        for at, row, curve in _groups(f)
    ]
    points = np.empty((2 + max((len(inner) for _, inner in found), default=0), *low.shape))
    points[:], points[1] = low, high
    for at, inner in found:
        for place, z in enumerate(inner, 2):
            points[place][..., at] = np.minimum(np.fmax(z, low[..., at]), high[..., at])
    values = activate(f, points) - np.where(slope == 0, 0, slope * points)
    gapped = ((f.kind == POWER) | (f.kind == LOG)).any()
    return Residuals(points, np.where(defined(f, low, high), values, np.nan) if gapped else values)


def chord(f: Activation, low: Array, high: Array) -> Array:
    """Return the slope of the secant."""
    return np.where(high > low, (activate(f, high) - activate(f, low)) / (high - low), 0.0)


def lowest(f: Activation, c: ExactArray, nu: ExactArray, low: Array, high: Array) -> Array:
    """Return lower bounds on c f(z) - nu z on [low, high], for neurons that are not LINEAR.
    All arrays are (neuron,). A bound is -inf where there is none."""
    low, high, falls = low.copy(), high.copy(), np.zeros(len(low), bool)
    for j in np.flatnonzero(np.isinf(low) | np.isinf(high)).tolist():
        ends = _deciding_range(f.curves[j].name, c[j], nu[j], float(low[j]), float(high[j]))
        falls[j], (low[j], high[j]) = ends is None, ends or (0.0, 0.0)
    c, nu = c.astype(float), nu.astype(float)
    points, values = residuals(f, np.divide(nu, c, out=np.zeros(len(c)), where=c != 0), low, high)
    of_f, of_z = c * activate(f, points), np.where(nu != 0, nu * points, 0)
    sizes = np.abs(c) * (1 + np.nan_to_num(np.abs(points), posinf=0))
    sizes += np.abs(of_f) + np.abs(of_z)
    terms = np.where(of_f == math.inf, of_f, of_f - of_z - ROUNDING * sizes)
    least = np.nan_to_num(terms, nan=-math.inf, posinf=math.inf, neginf=-math.inf).min(axis=0)
    return np.where(falls | np.isnan(values).any(axis=0), -math.inf, least)


def _deciding_range(
    name: str, c: float | Fraction, nu: float | Fraction, low: float, high: float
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
