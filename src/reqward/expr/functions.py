"""The table of functions of one number: each one's value, its derivative and what encloses it.

Expressions and network layers both use it. A row is plain arithmetic, so that it runs on NumPy's
arrays, and compiles for one number and for lanes.

On [l, u] take the chord's slope s. Then f(x) - s x is extreme at an end, at a kink, or where
f'(x) = s, so a row need only name those points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

NONE = math.nan  # in place of a point, or of a bound


@dataclass(frozen=True)
class Function:
    """Each part takes a `Curve` first, for its parameters."""

    value: Callable[[Any, Any], Any]  # at x
    derivative: Callable[[Any, Any, Any], Any]  # at x, where the value is y
    turns: Callable[[Any, Any, Any], Any]  # three points from l on: kinks, and where f' = s
    third: Callable[[Any, Any, Any], Any] = lambda f, low, high: NONE  # bounds |f'''| on [l, u]
    monotone: bool = True
    exact: bool = False  # float64 computes it without rounding
    periodic: bool = False
    underflows: bool = False  # float64 may give 0 where the value is not
    limits: tuple[float, float] = (-math.inf, math.inf)


def _sine_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.arccos(np.minimum(np.maximum(slope, -1.0), 1.0))
    turn = 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), turn * np.ceil((low + x) / turn) - x, NONE


def _cosine_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.arcsin(np.minimum(np.maximum(-slope, -1.0), 1.0))
    y, turn = math.pi - x, 2 * math.pi
    return x + turn * np.ceil((low - x) / turn), y + turn * np.ceil((low - y) / turn), NONE


def _arcsine_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.sqrt(1 - 1 / (slope * slope))
    return x, -x, NONE


def _arctangent_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.sqrt(1 / slope - 1)
    return x, -x, NONE


def _tanh_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.arccosh(1 / np.sqrt(np.minimum(abs(slope), 1.0)))
    return x, -x, NONE


def _sigmoid_turns(f: Any, slope: Any, low: Any) -> Any:
    x = 2 * np.arccosh(1 / np.sqrt(np.minimum(4 * abs(slope), 1.0)))
    return x, -x, NONE


def _power_turns(f: Any, slope: Any, low: Any) -> Any:
    x = np.power(abs(slope / f.exponent), 1 / (f.exponent - 1))
    return x, -x, 0.0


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
    p, near, far = f.exponent, max(low, -high, 0.0), max(-low, high)
    return 0.0 if p == 2 else abs(p * (p - 1) * (p - 2)) * max(near ** (p - 3), far ** (p - 3))


def _saturation(f: Any, x: Any) -> Any:
    """The identity on [low, high], with slope `leak` outside: clip, ReLU, leaky ReLU."""
    inside = np.minimum(np.maximum(x, f.low), f.high)
    return inside + f.leak * (x - inside) if f.leak else inside


FUNCTIONS = {
    "saturation": Function(
        _saturation,
        lambda f, x, y: f.leak + (1 - f.leak) * (x >= f.low) * (x <= f.high),
        lambda f, s, low: (f.low, f.high, NONE),
        exact=True,
    ),
    "abs": Function(
        lambda f, x: abs(x),
        lambda f, x, y: 2.0 * (x >= 0) - 1.0,
        lambda f, s, low: (0.0, NONE, NONE),
        monotone=False,
        exact=True,
    ),
    "power": Function(
        lambda f, x: np.power(x, f.exponent),
        lambda f, x, y: f.exponent * np.power(x, f.exponent - 1),
        _power_turns,
        _power_third,
        underflows=True,
    ),
    "sqrt": Function(
        lambda f, x: np.sqrt(x),
        lambda f, x, y: 0.5 / y,
        lambda f, s, low: (0.25 / (s * s), NONE, NONE),
        lambda f, low, high: 0.375 * low**-2.5,
    ),
    "exp": Function(
        lambda f, x: np.exp(x),
        lambda f, x, y: y,
        lambda f, s, low: (np.log(s), NONE, NONE),
        lambda f, low, high: np.exp(high),
        underflows=True,
        limits=(0, math.inf),
    ),
    "log": Function(
        lambda f, x: np.log(x),
        lambda f, x, y: 1 / x,
        lambda f, s, low: (1 / s, NONE, NONE),
        lambda f, low, high: 2 / low**3,
    ),
    "sin": Function(
        lambda f, x: np.sin(x),
        lambda f, x, y: np.cos(x),
        _sine_turns,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
    ),
    "cos": Function(
        lambda f, x: np.cos(x),
        lambda f, x, y: -np.sin(x),
        _cosine_turns,
        lambda f, low, high: 1.0,
        monotone=False,
        periodic=True,
        limits=(-1, 1),
    ),
    "asin": Function(
        lambda f, x: np.arcsin(x), lambda f, x, y: 1 / np.sqrt(1 - x * x), _arcsine_turns
    ),
    "acos": Function(
        lambda f, x: np.arccos(x), lambda f, x, y: -1 / np.sqrt(1 - x * x), _arcsine_turns
    ),
    "atan": Function(
        lambda f, x: np.arctan(x),
        lambda f, x, y: 1 / (1 + x * x),
        _arctangent_turns,
        lambda f, low, high: 2.0,
    ),
    "tanh": Function(
        lambda f, x: np.tanh(x), lambda f, x, y: 1 - y * y, _tanh_turns, _tanh_third, limits=(-1, 1)
    ),
    "sigmoid": Function(
        lambda f, x: 1 / (1 + np.exp(-x)),
        lambda f, x, y: y * (1 - y),
        _sigmoid_turns,
        _sigmoid_third,
        underflows=True,
        limits=(0, 1),
    ),
}


class Curve(NamedTuple):
    """A row of the table, with its parameters."""

    name: str
    exponent: float = 1.0
    low: Any = -math.inf
    high: Any = math.inf
    leak: float = 0.0

    def __call__(self, x: Any) -> Any:
        return FUNCTIONS[self.name].value(self, x)

    def turns(self, slope: Any, low: Any) -> Any:
        return FUNCTIONS[self.name].turns(self, slope, low)
