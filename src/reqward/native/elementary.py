"""exp, tanh, sin, cos and whole powers on `Lanes`, to a few parts in 10^16 of their largest values.

Each reduces its argument and sums a Taylor series by Horner's rule. libm takes one number at a
time, and several times as long. Only simulation uses these; no bound rests on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload

from reqward.native.compiler import jit
from reqward.native.lanes import every, lanes_type, power_of_two, where
from reqward.native.memory import Lanes

# Each constant in two parts, the first short enough for its multiples to be exact (Cody and Waite).
_LOG2_HEAD, _LOG2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_PI_HEAD, _PI_TAIL = 3.1415926534682512, 1.2154201013012384e-10
_EXP_TERMS = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_SIN_TERMS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_LARGEST_EXPONENT = 708.0  # exp(-708) and exp(708) are normal float64 numbers
_LARGEST_POWER = 8  # a higher one is left to libm


@jit
def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return (s, p) such that exp(x) = s (1 + p), where s is a power of two."""
    x = np.minimum(np.maximum(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)  # type: ignore[call-overload]
    n = np.rint(x * (1 / math.log(2)))
    rest, series = x - n * _LOG2_HEAD - n * _LOG2_TAIL, every(0.0)
    for term in _EXP_TERMS:
        series = series * rest + term
    return power_of_two(n), series * rest


@jit
def _exp(x: Lanes) -> Lanes:
    scale, part = _exp_parts(x)
    return where(x > _LARGEST_EXPONENT, math.inf, scale + scale * part)


@jit
def _expm1(x: Lanes) -> Lanes:
    scale, part = _exp_parts(x)
    return scale * part + (scale - 1.0)


@jit
def _tanh(x: Lanes) -> Lanes:
    """tanh(x) = e / (e + 2) for e = exp(2 x) - 1."""
    e = _expm1(2.0 * x)
    return e / (e + 2.0)


@jit
def _shifted_sine(x: Lanes, phase: float) -> Lanes:
    """Return sin(x + phase pi)."""
    n = np.rint(x * (1 / math.pi) + phase)  # type: ignore[call-overload]
    rest, series = x - (n - phase) * _PI_HEAD - (n - phase) * _PI_TAIL, every(0.0)
    for term in _SIN_TERMS:
        series = series * (rest * rest) + term
    odd = n - 2.0 * np.floor(0.5 * n)
    return np.minimum(np.maximum((1.0 - 2.0 * odd) * series * rest, -1.0), 1.0)


@jit
def _power(x: Lanes, exponent: float) -> Lanes:
    if exponent != math.floor(exponent) or abs(exponent) > _LARGEST_POWER:
        return np.float_power(x, exponent)  # type: ignore[call-overload]
    product = every(1.0)
    for _ in range(int(abs(exponent))):
        product = product * x
    return product if exponent >= 0 else 1.0 / product


def _for_lanes(function: np.ufunc, implementation: Callable[..., Lanes]) -> None:
    def choose(*args: types.Type) -> Callable[..., Lanes] | None:
        return implementation if args[0] == lanes_type else None

    overload(function, strict=False)(choose)


_for_lanes(np.exp, lambda x: _exp(x))
_for_lanes(np.expm1, lambda x: _expm1(x))
_for_lanes(np.tanh, lambda x: _tanh(x))
_for_lanes(np.sin, lambda x: _shifted_sine(x, 0.0))
_for_lanes(np.cos, lambda x: _shifted_sine(x, 0.5))
_for_lanes(np.power, lambda x, exponent: _power(x, exponent))
