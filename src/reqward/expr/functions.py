"""The table of functions of one number: each one's value, its derivative and what encloses it.

Expressions and network layers both use it. A row is plain arithmetic, so that it runs on NumPy's
arrays, and compiles for one number and for lanes.

On [l, u] take the chord's slope s. Then f(x) - s x is extreme at an end, at a kink, or where
f'(x) = s, so a row need only name those points. If they have no closed form, it names the two
inflections of f, and `_searched` finds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.special import erf, erfc
from reqward.expr.tree import Expr, call

NONE = math.nan  # in place of a point, or of a bound
FAR = 50.0  # beyond this, a function that has `asymptotes` is within 1e-19 of them
SEARCH_TOLERANCE = 1e-15  # of |x|: how far f(x) - s x at a searched point is from its extreme
_SECANT_STEPS, _STEPS = 12, 120  # of a search; 108 halvings leave no float64 to choose from
_GELU_GAIN, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715  # Hendrycks and Gimpel, 2016


class Accuracy(NamedTuple):
    """What a proof assumes of a float32 implementation: it is right to
    relative |f(x)| + absolute max(1, |parameter|) + of_argument |x|, apart from underflow."""

    relative: float = 0.0
    absolute: float = 0.0
    of_argument: float = 0.0


@dataclass(frozen=True)
class Function:
    """Each part takes a `Curve` first, for its parameters."""

    value: Callable[[Any, Any], Any]  # at x
    derivative: Callable[[Any, Any, Any], Any]  # at x, where the value is y
    turns: Callable[[Any, Any, Any, Any], Any]  # three points from l on: kinks, and where f' = s
    third: Callable[[Any, Any, Any], Any] = lambda f, low, high: NONE  # bounds |f'''| on [l, u]
    monotone: bool = True
    exact: bool = False  # float64 computes it without rounding
    periodic: bool = False
    underflows: bool = False  # float64 may give 0 where the value is not
    limits: tuple[float, float] = (-math.inf, math.inf)
    searched: bool = False  # its value and its turns are right to a share of |x|, not of |f(x)|
    asymptotes: tuple[float, float] | None = None  # their slopes, on the left and on the right
    # The derivative again, as a tree over x and y. Expressions may call a function that has one.
    tree: Callable[[Expr, Expr], Expr] | None = None
    operator: str = ""  # the ONNX operator that is just this function
    float32: Accuracy = Accuracy(NONE)  # noqa: RUF009  (it is a tuple)


def _tangent_point(derivative: Any, slope: float, a: float, b: float) -> float:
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


def _searched(
    value: Callable[[Any], Any],
    derivative: Callable[[Any], Any],
    inflections: tuple[float, float],
    third: float,
    least: float,
    **facts: Any,
) -> Function:
    """Return the row of a smooth rectifier. Its derivative is monotone on each side of its two
    `inflections` and between them, `third` bounds |f'''|, and it is at least `least`."""
    first, second = inflections

    def turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
        return (
            _tangent_point(derivative, slope, max(low, -FAR), min(high, first)),
            _tangent_point(derivative, slope, max(low, first), min(high, second)),
            _tangent_point(derivative, slope, max(low, second), min(high, FAR)),
        )

    return Function(
        lambda f, x: value(x),
        lambda f, x, y: derivative(x),
        turns,
        lambda f, low, high: third,
        monotone=False,
        limits=(least, math.inf),
        searched=True,
        asymptotes=(0.0, 1.0),
        **facts,
    )


def _one_less_square(x: Expr) -> Expr:
    return call("sub", 1, call("pow", x, 2))


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return np.maximum(x, 0.0) + np.log1p(np.exp(-abs(x)))


def _normal(x: Any) -> Any:
    """The standard normal distribution function."""
    return 0.5 * erfc(-math.sqrt(0.5) * x)


def _gelu_gate(x: Any) -> Any:
    """(1 + tanh(u)) / 2 = sigmoid(2 u), for u = sqrt(2 / pi) (x + 0.044715 x^3)."""
    return _sigmoid(_GELU_GAIN * (x + _GELU_CUBIC * x * x * x))


def _gelu_tanh_derivative(x: Any) -> Any:
    gate = _gelu_gate(x)
    return gate + gate * (1 - gate) * x * _GELU_GAIN * (1 + 3 * _GELU_CUBIC * x * x)


def _silu_derivative(x: Any) -> Any:
    gate = _sigmoid(x)
    return gate + gate * (1 - gate) * x


def _mish_derivative(x: Any) -> Any:
    gate = np.tanh(_softplus(x))
    return gate + (1 - gate * gate) * _sigmoid(x) * x


def _erf_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.sqrt(np.maximum(-np.log(abs(slope) * (math.sqrt(math.pi) / 2)), 0.0))
    return x, -x, NONE


def _sine_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.arccos(np.minimum(np.maximum(slope, -1.0), 1.0))
    turn = 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), turn * np.ceil((low + x) / turn) - x, NONE


def _cosine_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.arcsin(np.minimum(np.maximum(-slope, -1.0), 1.0))
    y, turn = math.pi - x, 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), y + turn * np.ceil((low - y) / turn), NONE


def _arcsine_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.sqrt(1 - 1 / (slope * slope))
    return x, -x, NONE


def _arctangent_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.sqrt(1 / slope - 1)
    return x, -x, NONE


def _tanh_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.arccosh(1 / np.sqrt(np.minimum(abs(slope), 1.0)))
    return x, -x, NONE


def _sigmoid_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = 2 * np.arccosh(1 / np.sqrt(np.minimum(4 * abs(slope), 1.0)))
    return x, -x, NONE


def _power_turns(f: Any, slope: Any, low: Any, high: Any) -> Any:
    x = np.power(abs(slope / f.parameter), 1 / (f.parameter - 1))
    return x, -x, max(f.low, 0.0)


def _tanh_third(f: Any, low: Any, high: Any) -> Any:
    """With t = tanh^2, tanh''' = 2 (3 t - 1) (1 - t). Its size falls from 2 at t = 0, has a last
    peak of 2/3 at t = 2/3, and is at most 4 (1 - t)."""
    sech2 = 1 / np.cosh(max(low, -high, 0.0)) ** 2
    return 1.0001 * max(2 * (3 * sech2 - 2) * sech2, min(2 / 3, 4 * sech2))


def _sigmoid_third(f: Any, low: Any, high: Any) -> Any:
    """sigmoid(x) = (1 + tanh(x / 2)) / 2."""
    sech2 = 1 / np.cosh(max(low, -high, 0.0) / 2) ** 2
    return 1.0001 * max(2 * (3 * sech2 - 2) * sech2, min(2 / 3, 4 * sech2)) / 16


def _power_third(f: Any, low: Any, high: Any) -> Any:
    p, near, far = f.parameter, max(low, -high, 0.0), max(-low, high)
    if low < f.low:
        return NONE
    return 0.0 if p == 2 else abs(p * (p - 1) * (p - 2)) * max(near ** (p - 3), far ** (p - 3))


def _saturation(f: Any, x: Any) -> Any:
    """The identity on [low, high], with slope `leak` outside: clip, ReLU, leaky ReLU."""
    inside = np.minimum(np.maximum(x, f.low), f.high)
    return inside + f.leak * (x - inside) if f.leak else inside


FUNCTIONS = {
    "saturation": Function(
        _saturation,
        lambda f, x, y: f.leak + (1 - f.leak) * (x >= f.low) * (x <= f.high),
        lambda f, s, low, high: (f.low, f.high, NONE),
        exact=True,
        float32=Accuracy(),
    ),
    "abs": Function(
        lambda f, x: abs(x),
        lambda f, x, y: 2.0 * (x >= 0) - 1.0,
        lambda f, s, low, high: (0.0, NONE, NONE),
        monotone=False,
        exact=True,
    ),
    # Of max(x, low). That floor keeps a variance's root defined where a bound on it is loose.
    "power": Function(
        lambda f, x: np.power(np.maximum(x, f.low), f.parameter),
        lambda f, x, y: (
            (x >= f.low) * f.parameter * np.power(np.maximum(x, f.low), f.parameter - 1)
        ),
        _power_turns,
        _power_third,
        underflows=True,
        float32=Accuracy(5e-7),
    ),
    "sqrt": Function(
        lambda f, x: np.sqrt(x),
        lambda f, x, y: 0.5 / y,
        lambda f, s, low, high: (0.25 / (s * s), NONE, NONE),
        lambda f, low, high: 0.375 * low**-2.5,
        tree=lambda x, y: call("div", 0.5, y),
    ),
    "exp": Function(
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
    "log": Function(
        lambda f, x: np.log(x),
        lambda f, x, y: 1 / x,
        lambda f, s, low, high: (1 / s, NONE, NONE),
        lambda f, low, high: 2 / low**3,
        tree=lambda x, y: call("div", 1, x),
        operator="Log",
        float32=Accuracy(1e-6, 1e-7),
    ),
    "sin": Function(
        lambda f, x: np.sin(x),
        lambda f, x, y: np.cos(x),
        _sine_turns,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
        tree=lambda x, y: call("cos", x),
        operator="Sin",
        float32=Accuracy(0, 1e-6, 1e-7),
    ),
    "cos": Function(
        lambda f, x: np.cos(x),
        lambda f, x, y: -np.sin(x),
        _cosine_turns,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
        tree=lambda x, y: call("neg", call("sin", x)),
        operator="Cos",
        float32=Accuracy(0, 1e-6, 1e-7),
    ),
    "asin": Function(
        lambda f, x: np.arcsin(x),
        lambda f, x, y: 1 / np.sqrt(1 - x * x),
        _arcsine_turns,
        tree=lambda x, y: call("div", 1, call("sqrt", _one_less_square(x))),
    ),
    "acos": Function(
        lambda f, x: np.arccos(x),
        lambda f, x, y: -1 / np.sqrt(1 - x * x),
        _arcsine_turns,
        tree=lambda x, y: call("div", -1, call("sqrt", _one_less_square(x))),
    ),
    "atan": Function(
        lambda f, x: np.arctan(x),
        lambda f, x, y: 1 / (1 + x * x),
        _arctangent_turns,
        lambda f, low, high: 2.0,
        tree=lambda x, y: call("div", 1, call("pow", x, 2) + 1),
        operator="Atan",
        float32=Accuracy(1e-6),
    ),
    "tanh": Function(
        lambda f, x: np.tanh(x),
        lambda f, x, y: 1 - y * y,
        _tanh_turns,
        _tanh_third,
        limits=(-1, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: _one_less_square(y),
        operator="Tanh",
        float32=Accuracy(1e-6),
    ),
    "sigmoid": Function(
        lambda f, x: _sigmoid(x),
        lambda f, x, y: y * (1 - y),
        _sigmoid_turns,
        _sigmoid_third,
        underflows=True,
        limits=(0, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: y * call("sub", 1, y),
        operator="Sigmoid",
        float32=Accuracy(0, 6e-7),
    ),
    "erf": Function(
        lambda f, x: erf(x),
        lambda f, x, y: 2 / math.sqrt(math.pi) * np.exp(-(x * x)),
        _erf_turns,
        lambda f, low, high: 2.26,  # 4 / sqrt(pi), at 0
        limits=(-1, 1),
        asymptotes=(0.0, 0.0),
        tree=lambda x, y: call("exp", call("neg", call("pow", x, 2))) * (2 / math.sqrt(math.pi)),
        operator="Erf",
        float32=Accuracy(0, 1e-6),
    ),
    "softplus": Function(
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
    "elu": Function(
        lambda f, x: np.maximum(x, 0.0) + f.parameter * np.expm1(np.minimum(x, 0.0)),
        lambda f, x, y: (x >= 0) + (x < 0) * (y + f.parameter),
        lambda f, s, low, high: (np.log(s / f.parameter), 0.0, NONE),
        lambda f, low, high: 0.0 if low >= 0 else f.parameter * np.exp(high) if high <= 0 else NONE,
        underflows=True,
        asymptotes=(0.0, 1.0),
        float32=Accuracy(0, 5e-7),
    ),
    "gelu": _searched(
        lambda x: x * _normal(x),
        lambda x: _normal(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
        inflections=(-math.sqrt(2), math.sqrt(2)),
        third=0.78,
        least=-0.17,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "gelu_tanh": _searched(
        lambda x: x * _gelu_gate(x),
        _gelu_tanh_derivative,
        inflections=(-1.4185040087908283, 1.4185040087908283),
        third=0.78,
        least=-0.1701,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "silu": _searched(
        lambda x: x * _sigmoid(x),
        _silu_derivative,
        inflections=(-2.3993572805154675, 2.3993572805154675),
        third=0.309,
        least=-0.2785,
        float32=Accuracy(0, 0, 1e-6),
    ),
    "mish": _searched(
        lambda x: x * np.tanh(_softplus(x)),
        _mish_derivative,
        inflections=(-2.256376396360793, 1.4905711794854284),
        third=0.589,
        least=-0.3089,
        operator="Mish",
        float32=Accuracy(0, 0, 3e-6),
    ),
    # 0 in real numbers. In float32 it stands for |x| roundings that no other neuron accounts for.
    "rounding": Function(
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
NAMES = tuple(FUNCTIONS)
ROWS = {name: row for row, name in enumerate(NAMES)}
TREES = {name: f.tree for name, f in FUNCTIONS.items() if f.tree}


class Curve(NamedTuple):
    """A row of the table, with its parameters."""

    name: str
    parameter: Any = 1.0  # a power's exponent, or an ELU's alpha
    low: Any = -math.inf
    high: Any = math.inf
    leak: float = 0.0

    def __call__(self, x: Any) -> Any:
        return FUNCTIONS[self.name].value(self, x)

    def turns(self, slope: Any, low: Any, high: Any) -> Any:
        return FUNCTIONS[self.name].turns(self, slope, low, high)
