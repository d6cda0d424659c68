"""Several forms as one, whose last index is the item. NumPy then works on all in one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    parts = (x.terms, x.slack, x.low, x.high, x.most)
    return Form(*(values if values is None else values[..., items] for values in parts))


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
    rest = (v.reshape(shape) for v in (x.slack, x.low, x.high, x.most) if v is not None)
    return Form(x.terms.reshape(-1, *shape), *rest)


class Map:
    """x -> x @ weight + bias. If those were rounded themselves, the `sizes` of all the numbers
    that went into each are given, with the bias's in the last row. `sparse` is the weight
    again, in a form that is faster."""

    def __init__(self, weight: Any, bias: Any, sizes: Any = None, sparse: Any = None) -> None:
        self._sparse = sparse
        self.weight, self.bias, self.absolute = weight, bias, np.abs(weight)
        self.sizes = np.vstack([self.absolute, np.abs(bias)]) if sizes is None else sizes
        self._rising, self._falling = np.maximum(weight, 0), np.minimum(weight, 0)
        copies = (self.sizes.sum(axis=0) == 1) & (self.absolute.max(axis=0, initial=0) == 1)
        self._inexact = ~copies

    def __call__(self, x: Form, own: Any = None) -> Form:
        """`own` is (box, item): an error of each item, which gets a new last symbol."""
        size = x.size if own is None else x.size + own
        if (lost := ~np.isfinite(size + x.high - x.low)).any():
            parts = (np.where(lost, 0, v) for v in (x.terms, x.slack, x.low, x.high))
            known = self(Form(*parts), None if own is None else np.where(lost, 0, own))
            spread = np.where(lost @ (self.sizes[:-1] > 0), np.nan, 0)
            return Form(*(v + spread for v in (known.terms, known.slack, known.low, known.high)))
        (rows, count, items), new = x.terms.shape, [] if own is None else own.any(0).nonzero()[0]
        terms = np.empty((rows + len(new), count, len(self.bias)))
        flat = terms[:rows].reshape(rows * count, -1)
        if self._sparse is None:
            np.matmul(x.terms.reshape(rows * count, items), self.weight, out=flat)
        else:
            flat[:] = x.terms.reshape(rows * count, items) @ self._sparse
        if len(new):
            np.multiply(own.T[new, :, None], self.weight[new, None], out=terms[rows:])
        terms[0] += self.bias
        margin = 2 * rounding(items + len(terms)) * (size @ self.sizes[:-1] + self.sizes[-1])
        rounded = (margin + TINY) * self._inexact
        slack = x.slack @ self.absolute + rounded
        radius = np.abs(terms[1:]).sum(axis=0) + slack + margin
        low = x.low @ self._rising + x.high @ self._falling + self.bias - rounded
        high = x.high @ self._rising + x.low @ self._falling + self.bias + rounded
        low, high = np.maximum(low, terms[0] - radius), np.minimum(high, terms[0] + radius)
        return Form(terms, slack, low, high, np.abs(terms[0]) + radius)
