"""Compiles the rows of `expr.functions` for lanes."""

from __future__ import annotations

import reqward.native.elementary  # noqa: F401  (it lets the rows take lanes)
from reqward.native.compiler import jit
from reqward.native.memory import Lanes
from reqward.sets.functions import compiled_column
from reqward.sets.layout import CurveRecord

_values, _derivatives = (
    compiled_column("value", Lanes, Lanes),
    compiled_column("derivative", Lanes, Lanes, Lanes),
)


@jit
def values(f: CurveRecord, x: Lanes) -> Lanes:
    return _values(f.row, (f, x))


@jit
def derivatives(f: CurveRecord, x: Lanes, y: Lanes) -> Lanes:
    return _derivatives(f.row, (f, x, y))
