"""One line of `specs`, in our spelling or auto-shaping's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from reqward.errors import InputError, did_you_mean
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr

KINDS = ("ensure", "achieve", "conquer", "encourage")
MACHINE = "machine"  # the operation of a machine's condition, whose arguments are its events
_QUOTED_FORM = re.compile(r'(abs|exp)?\s*"(\w+)"\s*([<>]=?)\s*([+-]?)\s*"?([^"\s]+)"?')
_WINDOW = re.compile(r"\sduring\b", re.IGNORECASE)


@dataclass(frozen=True)
class Requirement:
    text: str
    kind: str
    condition: Expr  # over the task's variables
    during: tuple[float, float] | None = None  # as written: seconds if there is a period
    steps: tuple[float, float] = (0, math.inf)  # the first and last step at which it is judged

    @property
    def windowed(self) -> bool:
        return self.steps != (0, math.inf)

    @property
    def is_target(self) -> bool:
        return self.kind in ("achieve", "conquer")

    @property
    def is_machine(self) -> bool:
        """Whether this is the `achieve` that a machine stands for. No state alone decides it, so
        its condition cannot be evaluated: `monitor.terms` follows it."""
        return self.condition.op == MACHINE


def is_quoted(text: str) -> bool:
    """Whether a spec is in auto-shaping's spelling."""
    return bool(_QUOTED_FORM.fullmatch(re.sub(r"^\s*\w+", "", text).strip()))


def read_requirement(
    text: str, scope: Scope, period: float | None, name_reads: Callable[[Expr], Expr]
) -> Requirement:
    """Read a requirement. `name_reads` turns what it reads directly into variables."""
    text = " ".join(text.split())
    word, rest = re.split(r"(?=\W)|$", text, maxsplit=1)
    if (kind := word.lower()) not in KINDS:
        hint = did_you_mean(word, KINDS, "A requirement starts with one of")
        raise InputError(f'"{text}" does not start with a kind of requirement.', hint)
    body, *window = _WINDOW.split(rest, maxsplit=1)
    if not body.strip():
        raise InputError(f'"{text}" has no condition.', f'Write, say, "{kind} abs(x) <= 1".')
    if quoted := _QUOTED_FORM.fullmatch(body.strip()):
        body = "{}({}) {} {}{}".format(*quoted.groups(default=""))
    try:
        condition = name_reads(scope.condition(parse(body)))
    except InputError as error:
        raise InputError(f"in '{text}': {error.cause}", error.fix) from None
    if not condition.names():
        raise InputError(f'"{text}" names no variable, so no controller can affect it.')
    if not window:
        return Requirement(text, kind, condition)
    if kind != "ensure":
        raise InputError(f'"during" goes with "ensure", not with "{kind}".')
    ends = parse(window[0])
    if ends.op != "list" or len(ends.args) != 2:
        raise InputError('"during" takes a first and a last time, as in "during [1, 7]".')
    start, end = map(scope.constant, ends.args)
    if not 0 <= start <= end or math.isinf(start):
        raise InputError(f"during [{start:g}, {end:g}] needs 0 <= first <= last.")
    # 0.6 / 0.2 is 2.9999999999999996, and must count as step 3.
    first = math.ceil(min(start / (period or 1), 1e18) - 1e-9)
    last = end if math.isinf(end) else math.floor(min(end / (period or 1), 1e18) + 1e-9)
    return Requirement(text, kind, condition, (start, end), (first, last))
