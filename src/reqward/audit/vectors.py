"""Several forms as one, whose last index is the item. NumPy then works on all in one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from reqward.audit.common import TINY, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.values import Form


def stacked(forms: Sequence[Form]) -> Form:
    terms = np.zeros((max(len(x.terms) for x in forms), len(forms[0].slack), len(forms)))
    for item, x in enumerate(forms):
        terms[: len(x.terms), :, item] = x.terms
    rest = np.array([(x.slack, x.low, x.high) for x in forms]).transpose(1, 2, 0)
    return Form(terms, *rest)


def part(x: Form, items: Any) -> Form:
    return Form(x.terms[..., items], x.slack[..., items], x.low[..., items], x.high[..., items])


def unstacked(x: Form) -> list[Form]:
    return [part(x, item) for item in range(x.slack.shape[-1])]


def each(do: Arithmetic, rule: Callable[..., Form], *args: Any) -> Form:
    """Apply a rule to every item, as if it were one more box. Errors go to the slack, since the
    items must not share a new symbol."""
    shape = next(x.slack.shape for x in args if isinstance(x, Form))
    before, do.count, do.lumping = (do.count, do.lumping), shape[0] * shape[1], True
    result = rule(*(_shaped(x, (do.count,)) if isinstance(x, Form) else x for x in args))
    do.count, do.lumping = before
    return _shaped(result, shape)


def _shaped(x: Form, shape: tuple[int, ...]) -> Form:
    rest = (values.reshape(shape) for values in (x.slack, x.low, x.high))
    return Form(x.terms.reshape(-1, *shape), *rest)


class Map:
    """x -> x @ weight + bias. If those were rounded themselves, the `sizes` of all the numbers
    that went into each are given, with the bias's in the last row."""

    def __init__(self, weight: Any, bias: Any, sizes: Any = None) -> None:
        self.weight, self.bias, self.absolute = weight, bias, np.abs(weight)
        self.sizes = np.vstack([self.absolute, np.abs(bias)]) if sizes is None else sizes

    @cached_property
    def _inexact(self) -> Any:
        """An item that only copies another is not rounded."""
        copies = (self.sizes.sum(axis=0) == 1) & (self.absolute.max(axis=0, initial=0) == 1)
        return ~copies

    def __call__(self, x: Form) -> Form:
        if (lost := ~np.isfinite(x.size + x.high - x.low)).any():
            known = self(Form(*(np.where(lost, 0, v) for v in (x.terms, x.slack, x.low, x.high))))
            spread = np.where(lost @ (self.sizes[:-1] > 0), np.nan, 0)
            return Form(*(v + spread for v in (known.terms, known.slack, known.low, known.high)))
        (rows, count, items), rising = x.terms.shape, np.maximum(self.weight, 0)
        terms = (x.terms.reshape(rows * count, items) @ self.weight).reshape(rows, count, -1)
        terms[0] += self.bias
        handled = x.size @ self.sizes[:-1] + self.sizes[-1]
        margin = 2 * rounding(items + rows) * handled
        slack = x.slack @ self.absolute + (margin + TINY) * self._inexact
        radius, falling = np.abs(terms[1:]).sum(axis=0) + slack + margin, self.weight - rising
        margin = (margin + TINY) * self._inexact
        low = x.low @ rising + x.high @ falling + self.bias - margin
        high = x.high @ rising + x.low @ falling + self.bias + margin
        return Form(
            terms, slack, np.maximum(low, terms[0] - radius), np.minimum(high, terms[0] + radius)
        )
