"""What the audit of a closed loop computes with: forms, and conditions that may be open."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Form:
    """Per box: terms[0] + sum(terms[i] * e_i) ± slack with each e_i in [-1, 1], and within
    [low, high]. NaN means that nothing is known."""

    terms: Any
    slack: Any
    low: Any
    high: Any
    most: Any = None  # a bound on the `size`, if one came cheaply

    @cached_property
    def size(self) -> Any:
        return np.abs(self.terms).sum(axis=0) + self.slack if self.most is None else self.most


@dataclass(frozen=True)
class Logic:
    true: Any
    false: Any
    guard: Form | None = None  # at least 0 where it is true, and at most 0 where it is false


class Cases:
    """The jumps that one evaluation meets, in order. `taken` (side or stair, jump, box) says which
    are assumed on (1) or off (-1), and at which stair."""

    def __init__(self, taken: Any = None) -> None:
        self.taken = taken
        self.jumps: list[Logic] = []
        self.stairs: list[Any] = []


def padded(terms: Any, rows: int) -> Any:
    if rows == len(terms):
        return terms
    return np.concatenate([terms, np.zeros((rows - len(terms), *terms.shape[1:]))])


def logic(value: Any) -> Logic:
    return value if isinstance(value, Logic) else Logic(np.bool_(value), np.bool_(not value))


def negated(a: Logic) -> Logic:
    guard = a.guard and Form(-a.guard.terms, a.guard.slack, -a.guard.high, -a.guard.low)
    return Logic(a.false, a.true, guard)


def both(a: Logic, b: Logic) -> Logic:
    return Logic(a.true & b.true, a.false | b.false)


def within(x: Form, low: Any, high: Any) -> Form:
    return Form(x.terms, x.slack, np.maximum(x.low, low), np.minimum(x.high, high), x.most)


def picked(value: Any, boxes: Any) -> Any:
    """Return a form for some of its boxes. A plain number is the same for all."""
    if not isinstance(value, Form):
        return value
    return Form(value.terms[:, boxes], value.slack[boxes], value.low[boxes], value.high[boxes])


def joined(forms: list[Form]) -> Form:
    """Return one form for the boxes of all."""
    rows = max(len(x.terms) for x in forms)
    rest = (np.concatenate([getattr(x, key) for x in forms]) for key in ("slack", "low", "high"))
    return Form(np.hstack([padded(x.terms, rows) for x in forms]), *rest)
