"""Numbers, ranges and names as a task file writes them."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from reqward.errors import InputError
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.plant.model import Range

_RESERVED = ("obs", "state", "action", "info", "env", "np", "numpy", "math", "during")
_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
DASHED = re.compile(rf"\s*{_NUMBER}\s*-\s*{_NUMBER}\s*")
_ABOUT = re.compile(r"\+-|\+/-|±")


def read_number(text: str, constants: Mapping[str, float]) -> float:
    value = Scope(constants).constant(parse(text))
    if not math.isfinite(value):
        raise InputError(f"{text} is not a finite number.")
    return value


def read_range(
    ends: Sequence[str], constants: Mapping[str, float], wide: bool = False, size: bool = False
) -> Range:
    """Read [low, high], "a +- b" or one number. One number x is [x, x] or, as a `size`, [-x, x].
    If `wide`, a range with no width is refused."""
    if ends[1:]:
        low, high = (read_number(end, constants) for end in ends)
    else:
        middle, radius = _about(ends[0], constants, size)
        # In decimals, as the user would, so that 1 +- 0.9 begins at 0.1 and not just below it.
        low, high = (float(Decimal(repr(middle)) + k * Decimal(repr(radius))) for k in (-1, 1))
    if low > high:
        raise InputError(f"the range [{low:g}, {high:g}] is reversed.", "Put the low end first.")
    if math.isinf(high - low):
        raise InputError(f"the range [{low:g}, {high:g}] is too wide to compute with.")
    if wide and low == high:
        raise InputError(f"the range [{low:g}, {high:g}] has no width.")
    return low, high


def _about(text: str, constants: Mapping[str, float], size: bool) -> tuple[float, float]:
    """Return the middle and the radius of a range that is written as one text."""
    if DASHED.fullmatch(text):
        raise InputError(f'"{text}" may be a range or a difference.', "Write [low, high].")
    *middle, last = _ABOUT.split(text, maxsplit=1)
    if not middle and not size:
        return read_number(text, constants), 0.0
    if (radius := read_number(last, constants)) < 0:
        raise InputError(
            f"a size cannot be negative, as {radius:g} is.",
            "A range is [low, high]; a list of ranges is [[low, high], [low, high]].",
        )
    return read_number("".join(middle).strip() or "0", constants), radius


def check_name(name: str, taken: Collection[str]) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
        raise InputError(
            f'"{name}" cannot be a name.',
            f"Use letters, digits and _, and avoid Python's keywords and {', '.join(_RESERVED)}.",
        )
    if name in taken:
        raise InputError(f'the name "{name}" is already in use.', "Rename one of the two.")
