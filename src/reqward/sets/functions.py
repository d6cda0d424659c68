"""Compiles the rows of `expr.functions`, for one number and for lanes."""

from __future__ import annotations

from typing import Any

import reqward.native.elementary  # noqa: F401  (it lets the rows take lanes)
from reqward.expr.functions import FUNCTIONS
from reqward.native.compiler import jit, switch
from reqward.native.memory import Lanes
from reqward.sets.layout import Curve


def _column(part: str, *hints: Any) -> Any:
    return switch([getattr(row, part) for row in FUNCTIONS.values()], Curve, *hints)


_value, _derivative = _column("value", float, float), _column("derivative", float, float, float)
_values, _derivatives = _column("value", Lanes, Lanes), _column("derivative", Lanes, Lanes, Lanes)
_turns = _column("turns", float, float, tuple[float, float, float])
_third = _column("third", float, float, float)


@jit
def value(f: Curve, x: float) -> float:
    return _value(f.row, (f, x))


@jit
def derivative(f: Curve, x: float) -> float:
    return _derivative(f.row, (f, x, value(f, x)))


@jit
def values(f: Curve, x: Lanes) -> Lanes:
    return _values(f.row, (f, x))


@jit
def derivatives(f: Curve, x: Lanes, y: Lanes) -> Lanes:
    return _derivatives(f.row, (f, x, y))


@jit
def turns(f: Curve, slope: float, low: float) -> tuple[float, float, float]:
    return _turns(f.row, (f, slope, low))


@jit
def third(f: Curve, low: float, high: float) -> float:
    return _third(f.row, (f, low, high))
