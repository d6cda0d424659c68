"""Numbers, ranges and names as a task file writes them."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Collection, Mapping, Sequence

from reqward.errors import InputError
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.plant.model import Range

_RESERVED = ("obs", "state", "action", "info", "env", "np", "numpy", "math", "during")


def read_number(text: str, constants: Mapping[str, float]) -> float:
    if re.search(r"\+/-|±", text):
        raise InputError(
            f'"{text}" is not one number.',
            'Write a range as [low, high]; a constant with a range belongs under "uncertain".',
        )
    value = Scope(constants).constant(parse(text))
    if not math.isfinite(value):
        raise InputError(f"{text} is not a finite number.")
    return value


def read_range(ends: Sequence[str], constants: Mapping[str, float], wide: bool = False) -> Range:
    low, high = (read_number(end, constants) for end in ends)
    if low > high:
        raise InputError(f"the range [{low:g}, {high:g}] is reversed.", "Put the low end first.")
    if math.isinf(high - low):
        raise InputError(f"the range [{low:g}, {high:g}] is too wide to compute with.")
    if wide and low == high:
        raise InputError(f"the range [{low:g}, {high:g}] has no width.")
    return low, high


def check_name(name: str, taken: Collection[str]) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
        raise InputError(
            f'"{name}" cannot be a name.',
            f"Use letters, digits and _, and avoid Python's keywords and {', '.join(_RESERVED)}.",
        )
    if name in taken:
        raise InputError(f'the name "{name}" is already in use.', "Rename one of the two.")
