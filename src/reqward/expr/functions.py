"""The table of functions of one number: each one's value, its derivative and what encloses it.

Expressions and network layers both use it. A row is plain arithmetic, so that it runs on NumPy's
arrays, and compiles for one number and for lanes.

A linear relaxation of f on [l, u] with the slope s is

    min g <= f(x) - s x <= max g,   where g(x) = f(x) - s x on [l, u].

g is extreme at an end or at a critical point: a kink, or a solution of f'(x) = s. So a row need
only list its critical points. A point too many is harmless, and one too few is unsound. If they
have no closed form, `_smooth_rectifier` finds them from the two inflection points of f.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reqward.expr.special import erf, erfc
from reqward.expr.tree import Expr, call

Real: TypeAlias = Any
"""A float, an array of floats or the kernel's `Lanes`: one formula serves all three."""
Points = tuple[float, float, float]  # critical points, padded with NONE

NONE = math.nan  # no such point, or no known bound
FAR = 50.0  # beyond this, a function that has `asymptotes` is within 1e-19 of them
SEARCH_TOLERANCE = 1e-15  # of |x|: how far f(x) - s x at a searched point is from its extreme
_SECANT_STEPS, _STEPS = 12, 120  # of a search; 108 halvings leave no float64 to choose from
_ROUND_UP = 1.0001  # the factor on a computed bound on a third derivative, to cover its rounding
_GELU_GAIN, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715  # Hendrycks and Gimpel, 2016


class Accuracy(NamedTuple):
    """The error that a proof assumes of a float32 implementation, apart from underflow:

    |error| <= relative |f(x)| + absolute max(1, |parameter|) + of_argument |x|.
    """

    relative: float = 0.0
    absolute: float = 0.0
    of_argument: float = 0.0


@dataclass(frozen=True)
class ScalarFunction:
    """A row of the table. Each callable takes a `Curve` first, for its parameters."""

    value: Callable[[Curve, Real], Real]  # f(x)
    derivative: Callable[[Curve, Real, Real], Real]  # f'(x), given x and y = f(x)
    # Given s, l and u: the kinks, and the solutions of f'(x) = s. Those outside [l, u] are ignored.
    # A periodic function gives the first ones from l on.
    critical_points: Callable[[Curve, float, float, float], Points]
    # Given l and u: a bound on the size of the third derivative, for second-order relaxations.
    third_derivative_bound: Callable[[Curve, float, float], float] = lambda f, low, high: NONE
    monotone: bool = True
    exact: bool = False  # float64 computes it without rounding
    periodic: bool = False  # with the period 2 pi
    underflows: bool = False  # float64 may give 0 where the value is not
    limits: tuple[float, float] = (-math.inf, math.inf)  # bounds on all its values
    # Its critical points are found numerically, so errors are relative to |x| and not to |f(x)|.
    searched: bool = False
    asymptotes: tuple[float, float] | None = None  # their slopes, on the left and on the right
    # The derivative again, as a tree over x and y. Expressions may call a function that has one.
    tree: Callable[[Expr, Expr], Expr] | None = None
    operator: str = ""  # the ONNX operator that is just this function
    float32: Accuracy = Accuracy(NONE)  # noqa: RUF009  (it is a tuple)


def _tangent_point(derivative: Callable[[float], float], slope: float, a: float, b: float) -> float:
    """Return p in [a, b] with f'(p) = slope, where f' is monotone, or NONE if there is none.

    It is regula falsi with the Illinois rule, and then bisection. Where g = f - slope x is convex
    or concave and [a, b] holds both p and the root of g', g(p) is within |g'(p)| (b - a) of its
    extreme, so the search ends once that is below the tolerance.
    """
    if not a < b:
        return NONE
    at_a, at_b = derivative(a) - slope, derivative(b) - slope
    if (at_a > 0) == (at_b > 0):
        return NONE
    for step in range(_STEPS):
        point = b - at_b * (b - a) / (at_b - at_a)
        if step >= _SECANT_STEPS or not min(a, b) < point < max(a, b):
            point = (a + b) / 2
        excess = derivative(point) - slope
        if (excess > 0) == (at_b > 0):
            at_a /= 2
        else:
            a, at_a = b, at_b
        b, at_b = point, excess
        if abs(excess * (b - a)) <= SEARCH_TOLERANCE * max(abs(a), abs(b)):
            break
    return b


def _smooth_rectifier(
    value: Callable[[Real], Real],
    derivative: Callable[[Real], Real],
    inflections: tuple[float, float],
    third: float,
    least: float,
    float32: Accuracy,
    operator: str = "",
) -> ScalarFunction:
    """Return the row of a function such as GELU, whose critical points have no closed form.

    f' is monotone on each of the three pieces into which the `inflections` cut the line, so each
    holds at most one solution of f'(x) = s. `third` bounds the size of the third derivative, and
    `least` is a lower bound on f.
    """
    first, second = inflections

    def critical_points(f: Curve, slope: float, low: float, high: float) -> Points:
        return (
            _tangent_point(derivative, slope, max(low, -FAR), min(high, first)),
            _tangent_point(derivative, slope, max(low, first), min(high, second)),
            _tangent_point(derivative, slope, max(low, second), min(high, FAR)),
        )

    return ScalarFunction(
        lambda f, x: value(x),
        lambda f, x, y: derivative(x),
        critical_points,
        lambda f, low, high: third,
        monotone=False,
        limits=(least, math.inf),
        searched=True,
        asymptotes=(0.0, 1.0),
        operator=operator,
        float32=float32,
    )


def _one_less_square(x: Expr) -> Expr:
    return call("sub", 1, call("pow", x, 2))


def _sigmoid(x: Real) -> Real:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Real) -> Real:
    """log(1 + exp(x)), without overflow."""
    return np.maximum(x, 0.0) + np.log1p(np.exp(-abs(x)))


def _normal_cdf(x: Real) -> Real:
    """The standard normal distribution function."""
    return 0.5 * erfc(-math.sqrt(0.5) * x)


def _gelu_gate(x: Real) -> Real:
    """(1 + tanh(u)) / 2 = sigmoid(2 u), for u = sqrt(2 / pi) (x + 0.044715 x^3)."""
    return _sigmoid(_GELU_GAIN * (x + _GELU_CUBIC * x * x * x))


def _gelu_tanh_derivative(x: Real) -> Real:
    gate = _gelu_gate(x)
    return gate + gate * (1 - gate) * x * _GELU_GAIN * (1 + 3 * _GELU_CUBIC * x * x)


def _silu_derivative(x: Real) -> Real:
    gate = _sigmoid(x)
    return gate + gate * (1 - gate) * x


def _mish_derivative(x: Real) -> Real:
    gate = np.tanh(_softplus(x))
    return gate + (1 - gate * gate) * _sigmoid(x) * x


def _erf_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve f' = 2 exp(-x^2) / sqrt(pi) = s."""
    x = np.sqrt(np.maximum(-np.log(abs(slope) * (math.sqrt(math.pi) / 2)), 0.0))
    return x, -x, NONE


def _sine_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve cos x = s."""
    x = np.arccos(np.minimum(np.maximum(slope, -1.0), 1.0))
    turn = 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), turn * np.ceil((low + x) / turn) - x, NONE


def _cosine_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve -sin x = s."""
    x = np.arcsin(np.minimum(np.maximum(-slope, -1.0), 1.0))
    y, turn = math.pi - x, 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), y + turn * np.ceil((low - y) / turn), NONE


def _arcsine_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve |f'| = 1 / sqrt(1 - x^2) = |s|, for asin and acos."""
    x = np.sqrt(1 - 1 / (slope * slope))
    return x, -x, NONE


def _arctangent_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve 1 / (1 + x^2) = s."""
    x = np.sqrt(1 / slope - 1)
    return x, -x, NONE


def _tanh_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve 1 / cosh(x)^2 = s."""
    x = np.arccosh(1 / np.sqrt(np.minimum(abs(slope), 1.0)))
    return x, -x, NONE


def _sigmoid_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve 1 / (4 cosh(x / 2)^2) = s."""
    x = 2 * np.arccosh(1 / np.sqrt(np.minimum(4 * abs(slope), 1.0)))
    return x, -x, NONE


def _power_points(f: Curve, slope: float, low: float, high: float) -> Points:
    """Solve p x^(p - 1) = s. The third point is the floor `low`, or 0."""
    x = np.power(abs(slope / f.parameter), 1 / (f.parameter - 1))
    return x, -x, max(f.low, 0.0)


def _tanh_third_derivative(f: Curve, low: float, high: float) -> float:
    """With t = tanh^2, tanh''' = 2 (3 t - 1) (1 - t). Its size falls from 2 at t = 0, has a last
    peak of 2/3 at t = 2/3, and is at most 4 (1 - t)."""
    sech2 = 1 / np.cosh(max(low, -high, 0.0)) ** 2
    return _ROUND_UP * max(2 * (3 * sech2 - 2) * sech2, min(2 / 3, 4 * sech2))


def _sigmoid_third_derivative(f: Curve, low: float, high: float) -> float:
    """sigmoid(x) = (1 + tanh(x / 2)) / 2."""
    sech2 = 1 / np.cosh(max(low, -high, 0.0) / 2) ** 2
    return _ROUND_UP * max(2 * (3 * sech2 - 2) * sech2, min(2 / 3, 4 * sech2)) / 16


def _power_third_derivative(f: Curve, low: float, high: float) -> float:
    p, near, far = f.parameter, max(low, -high, 0.0), max(-low, high)
    if low < f.low:
        return NONE
    return 0.0 if p == 2 else abs(p * (p - 1) * (p - 2)) * max(near ** (p - 3), far ** (p - 3))


def _saturation(f: Curve, x: Real) -> Real:
    """The identity on [low, high], with slope `leak` outside: clip, ReLU, leaky ReLU."""
    inside = np.minimum(np.maximum(x, f.low), f.high)
    return inside + f.leak * (x - inside) if f.leak else inside


FUNCTIONS = {
    "saturation": ScalarFunction(
        _saturation,
        lambda f, x, y: f.leak + (1 - f.leak) * (x >= f.low) * (x <= f.high),
        lambda f, s, low, high: (f.low, f.high, NONE),
        exact=True,
        float32=Accuracy(),
    ),
    "abs": ScalarFunction(
        lambda f, x: abs(x),
        lambda f, x, y: 2.0 * (x >= 0) - 1.0,
        lambda f, s, low, high: (0.0, NONE, NONE),
        monotone=False,
        exact=True,
    ),
    # max(x, low)^p. That floor keeps a variance's root defined where a bound on it is loose.
    "power": ScalarFunction(
        lambda f, x: np.power(np.maximum(x, f.low), f.parameter),
        lambda f, x, y: (
            (x >= f.low) * f.parameter * np.power(np.maximum(x, f.low), f.parameter - 1)
        ),
        _power_points,
        _power_third_derivative,
        underflows=True,
        float32=Accuracy(5e-7),
    ),
    "sqrt": ScalarFunction(
        lambda f, x: np.sqrt(x),
        lambda f, x, y: 0.5 / y,
        lambda f, s, low, high: (0.25 / (s * s), NONE, NONE),
        lambda f, low, high: 0.375 * low**-2.5,
        tree=lambda x, y: call("div", 0.5, y),
    ),
    "exp": ScalarFunction(
        lambda f, x: np.exp(x),
        lambda f, x, y: y,
        lambda f, s, low, high: (np.log(s), NONE, NONE),
        lambda f, low, high: np.exp(high),
        underflows=True,
        limits=(0, math.inf),
        tree=lambda x, y: y,
        operator="Exp",
        float32=Accuracy(1e-6),
    ),
    "log": ScalarFunction(
        lambda f, x: np.log(x),
        lambda f, x, y: 1 / x,
        lambda f, s, low, high: (1 / s, NONE, NONE),
        lambda f, low, high: 2 / low**3,
        tree=lambda x, y: call("div", 1, x),
        operator="Log",
        float32=Accuracy(1e-6, 1e-7),
    ),
    "sin": ScalarFunction(
        lambda f, x: np.sin(x),
        lambda f, x, y: np.cos(x),
        _sine_points,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
        tree=lambda x, y: call("cos", x),
        operator="Sin",
        float32=Accuracy(0, 1e-6, 1e-7),
    ),
    "cos": ScalarFunction(
        lambda f, x: np.cos(x),
        lambda f, x, y: -np.sin(x),
        _cosine_points,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
        tree=lambda x, y: call("neg", call("sin", x)),
        operator="Cos",
        float32=Accuracy(0, 1e-6, 1e-7),
    ),
    "asin": ScalarFunction(
        lambda f, x: np.arcsin(x),
        lambda f, x, y: 1 / np.sqrt(1 - x * x),
        _arcsine_points,
        tree=lambda x, y: call("div", 1, call("sqrt", _one_less_square(x))),
    ),
    "acos": ScalarFunction(
        lambda f, x: np.arccos(x),
        lambda f, x, y: -1 / np.sqrt(1 - x * x),
        _arcsine_points,
        tree=lambda x, y: call("div", -1, call("sqrt", _one_less_square(x))),
    ),
    "atan": ScalarFunction(
        lambda f, x: np.arctan(x),
        lambda f, x, y: 1 / (1 + x * x),
        _arctangent_points,
        lambda f, low, high: 2.0,
        tree=lambda x, y: call("div", 1, call("pow", x, 2) + 1),
        operator="Atan",
        float32=Accuracy(1e-6),
    ),
    "tanh": ScalarFunction(
        lambda f, x: np.tanh(x),
        lambda f, x, y: 1 - y * y,
        _tanh_points,
        _tanh_third_derivative,
        limits=(-1, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: _one_less_square(y),
        operator="Tanh",
        float32=Accuracy(1e-6),
    ),
    "sigmoid": ScalarFunction(
        lambda f, x: _sigmoid(x),
        lambda f, x, y: y * (1 - y),
        _sigmoid_points,
        _sigmoid_third_derivative,
        underflows=True,
        limits=(0, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: y * call("sub", 1, y),
        operator="Sigmoid",
        float32=Accuracy(0, 6e-7),
    ),
    "erf": ScalarFunction(
        lambda f, x: erf(x),
        lambda f, x, y: 2 / math.sqrt(math.pi) * np.exp(-(x * x)),
        _erf_points,
        lambda f, low, high: 2.26,  # 4 / sqrt(pi), at 0
        limits=(-1, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: call("exp", call("neg", call("pow", x, 2))) * (2 / math.sqrt(math.pi)),
        operator="Erf",
        float32=Accuracy(0, 1e-6),
    ),
    "softplus": ScalarFunction(
        lambda f, x: _softplus(x),
        lambda f, x, y: _sigmoid(x),
        lambda f, s, low, high: (np.log(s / (1 - s)), NONE, NONE),
        lambda f, low, high: 0.0963,  # sqrt(3) / 18, the largest |sigmoid''|
        underflows=True,
        limits=(0, math.inf),
        asymptotes=(0.0, 1.0),
        tree=lambda x, y: call("sigmoid", x),
        operator="Softplus",
        float32=Accuracy(5e-7, 5e-7),
    ),
    # x above 0, and alpha (exp(x) - 1) below, for an alpha above 0.
    "elu": ScalarFunction(
        lambda f, x: np.maximum(x, 0.0) + f.parameter * np.expm1(np.minimum(x, 0.0)),
        lambda f, x, y: (x >= 0) + (x < 0) * (y + f.parameter),
        lambda f, s, low, high: (np.log(s / f.parameter), 0.0, NONE),
        lambda f, low, high: 0.0 if low >= 0 else f.parameter * np.exp(high) if high <= 0 else NONE,
        underflows=True,
        asymptotes=(0.0, 1.0),
        float32=Accuracy(0, 5e-7),
    ),
    "gelu": _smooth_rectifier(
        lambda x: x * _normal_cdf(x),
        lambda x: _normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
        inflections=(-math.sqrt(2), math.sqrt(2)),
        third=0.78,
        least=-0.17,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "gelu_tanh": _smooth_rectifier(
        lambda x: x * _gelu_gate(x),
        _gelu_tanh_derivative,
        inflections=(-1.4185040087908283, 1.4185040087908283),
        third=0.78,
        least=-0.1701,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "silu": _smooth_rectifier(
        lambda x: x * _sigmoid(x),
        _silu_derivative,
        inflections=(-2.3993572805154675, 2.3993572805154675),
        third=0.309,
        least=-0.2785,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "mish": _smooth_rectifier(
        lambda x: x * np.tanh(_softplus(x)),
        _mish_derivative,
        inflections=(-2.256376396360793, 1.4905711794854284),
        third=0.589,
        least=-0.3089,
        operator="Mish",
        float32=Accuracy(0, 0, 3e-6),
    ),
    # 0 in real numbers. In float32 its error is |x| unit roundoffs, which lets a reader of a
    # network account for roundings that belong to no other neuron.
    "rounding": ScalarFunction(
        lambda f, x: 0.0 * np.minimum(abs(x), 1.0),
        lambda f, x, y: y,
        lambda f, s, low, high: (NONE, NONE, NONE),
        lambda f, low, high: 0.0,
        exact=True,
        limits=(0, 0),
        asymptotes=(0.0, 0.0),
        float32=Accuracy(0, 0, 2.0**-24),
    ),
}
NAMES = tuple(FUNCTIONS)  # by row number
ROWS = {name: row for row, name in enumerate(NAMES)}
TREES = {name: f.tree for name, f in FUNCTIONS.items() if f.tree}  # those that expressions may call


class Curve(NamedTuple):
    """A row of the table, with its parameters."""

    name: str
    parameter: Real = 1.0  # a power's exponent, or an ELU's alpha
    low: Real = -math.inf  # a saturation's limits; `low` is also a power's floor
    high: Real = math.inf
    leak: float = 0.0  # a saturation's slope beyond its limits

    def __call__(self, x: Real) -> Real:
        return FUNCTIONS[self.name].value(self, x)

    def critical_points(self, slope: float, low: float, high: float) -> tuple[float, ...]:
        return FUNCTIONS[self.name].critical_points(self, slope, low, high)
