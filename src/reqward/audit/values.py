"""What the audit of a closed loop computes with: affine forms, and three-valued truths.

Each stands for a batch of boxes. Forms that share their noise symbols make a zonotope.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Indices, Mask

Numbers = Array | float
"""A number for each box, or one for all."""
Flags = Mask | np.bool_
"""A truth value for each box, or one for all."""


@dataclass(frozen=True)
class BatchForm:
    """An affine form for each box: terms[0] + sum_i terms[i] e_i ± slack, with each noise symbol
    e_i in [-1, 1]. The value is also known to lie in [low, high].

    `terms` is (1 + symbols, box), without the rows of any later symbols, which are 0. The other
    arrays are (box,). A stacked form has one more last axis in each, the item.
    """

    terms: Array
    slack: Array  # an error that has no symbol, and so never cancels
    low: Array
    high: Array
    known_size: Array | None = None  # a bound that may serve as the `size`

    @staticmethod
    def exactly(values: Array) -> BatchForm:
        return BatchForm(values[None], 0 * values, values, values)

    @cached_property
    def size(self) -> Array:
        """A bound on sum |terms| + slack, to which rounding errors are proportional."""
        if self.known_size is not None:
            return self.known_size
        total: Array = np.abs(self.terms).sum(axis=0) + self.slack
        return total

    @property
    def magnitude(self) -> Array:
        """A bound on the absolute value."""
        return np.maximum(-self.low, self.high)

    @property
    def ends(self) -> Array:
        """The interval as one array, (2, box)."""
        return np.array([self.low, self.high])


Value = BatchForm | float
"""A quantity. One that depends on no state stays a plain number."""


@dataclass(frozen=True)
class Truth:
    """A condition in Kleene's logic: on each box surely `true`, surely `false`, or open."""

    true: Flags
    false: Flags
    guard: BatchForm | None = None  # at least 0 where it holds, and at most 0 where it fails


class Assumed(NamedTuple):
    """The case of each switch that a branch follows. Both arrays are (switch, box)."""

    sides: Array  # 1 where its guard is assumed to hold, -1 where to fail, and else 0
    thresholds: Array  # of a `floor`: the whole number with which its argument is compared


@dataclass
class Switches:
    """The discontinuities that one evaluation of a step has met so far, in order."""

    assumed: Assumed | None = None
    truths: list[Truth] = field(default_factory=list)
    guards: list[BatchForm] = field(default_factory=list)
    thresholds: list[Array] = field(default_factory=list)


def padded(terms: Array, rows: int) -> Array:
    if rows == len(terms):
        return terms
    return np.concatenate([terms, np.zeros((rows - len(terms), *terms.shape[1:]))])


def as_truth(value: Truth | bool) -> Truth:
    return value if isinstance(value, Truth) else Truth(np.bool_(value), np.bool_(not value))


def negated(a: Truth) -> Truth:
    guard = a.guard and BatchForm(-a.guard.terms, a.guard.slack, -a.guard.high, -a.guard.low)
    return Truth(a.false, a.true, guard)


def both(a: Truth, b: Truth) -> Truth:
    return Truth(a.true & b.true, a.false | b.false)


def within(x: BatchForm, low: Numbers, high: Numbers) -> BatchForm:
    """Return x with its interval cut down to one in which it is known to lie."""
    ends = np.maximum(x.low, low), np.minimum(x.high, high)
    return BatchForm(x.terms, x.slack, *ends, x.known_size)


def select(first: Flags, a: BatchForm, b: BatchForm) -> BatchForm:
    """Return a on the boxes where `first` is set, and b on the others."""
    rows = max(len(a.terms), len(b.terms))
    return BatchForm(
        np.where(first, padded(a.terms, rows), padded(b.terms, rows)),
        np.where(first, a.slack, b.slack),
        np.where(first, a.low, b.low),
        np.where(first, a.high, b.high),
    )


def picked(x: BatchForm, boxes: Mask | Indices) -> BatchForm:
    """Return a form for some of its boxes."""
    return BatchForm(x.terms[:, boxes], x.slack[boxes], x.low[boxes], x.high[boxes])


def joined(forms: Sequence[BatchForm]) -> BatchForm:
    """Return one form for the boxes of all."""
    rows = max(len(x.terms) for x in forms)
    rest = (np.concatenate([getattr(x, key) for x in forms]) for key in ("slack", "low", "high"))
    return BatchForm(np.hstack([padded(x.terms, rows) for x in forms]), *rest)
