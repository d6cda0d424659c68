"""Several forms stacked as one, whose last axis is the item, so that one NumPy call does all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from reqward.audit.common import TINY, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.matrices import SparseArray
from reqward.audit.values import BatchForm, Value
from reqward.expr.numeric import Array, Mask


def stacked(forms: Sequence[BatchForm]) -> BatchForm:
    terms = np.zeros((max(len(x.terms) for x in forms), len(forms[0].slack), len(forms)))
    for item, x in enumerate(forms):
        terms[: len(x.terms), :, item] = x.terms
    rest = np.array([(x.slack, x.low, x.high) for x in forms]).transpose(1, 2, 0)
    return BatchForm(terms, *rest)


def part(x: BatchForm, items: int | slice | list[int]) -> BatchForm:
    terms, slack, low, high = (v[..., items] for v in (x.terms, x.slack, x.low, x.high))
    size = None if x.known_size is None else x.known_size[..., items]
    return BatchForm(terms, slack, low, high, size)


def unstacked(x: BatchForm) -> list[BatchForm]:
    return [part(x, item) for item in range(x.slack.shape[-1])]


def itemwise(affine: Arithmetic, rule: Callable[..., BatchForm], *args: Value) -> BatchForm:
    """Apply a rule to every item, as if it were one more box. Errors go to the slack, since the
    items must not share a new symbol."""
    shape = next(x.slack.shape for x in args if isinstance(x, BatchForm))
    before = affine.count, affine.errors_to_slack
    affine.count, affine.errors_to_slack = shape[0] * shape[1], True
    result = rule(*(_shaped(x, (affine.count,)) if isinstance(x, BatchForm) else x for x in args))
    affine.count, affine.errors_to_slack = before
    return _shaped(result, shape)


def _shaped(x: BatchForm, shape: tuple[int, ...]) -> BatchForm:
    rest = (v.reshape(shape) for v in (x.slack, x.low, x.high, x.known_size) if v is not None)
    return BatchForm(x.terms.reshape(-1, *shape), *rest)


class AffineMap:
    """x -> x @ weight + bias, on a stacked form. `weight` is (item, output).

    Each output's rounding is at most 2 rounding(n) (size(x) @ |weight| + |bias|), and one that only
    copies an item has none. If the weights were themselves rounded, `sizes` (item + 1, output)
    stands for |weight| and, in its last row, |bias|: the magnitudes of all that went into each.
    `sparse` is the weight again, where that is faster.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array,
        sizes: Array | None = None,
        sparse: SparseArray | None = None,
    ) -> None:
        self._sparse = sparse
        self.weight, self.bias, self.absolute = weight, bias, np.abs(weight)
        self.sizes = np.vstack([self.absolute, np.abs(bias)]) if sizes is None else sizes
        self._positive, self._negative = np.maximum(weight, 0), np.minimum(weight, 0)
        copies = (self.sizes.sum(axis=0) == 1) & (self.absolute.max(axis=0, initial=0) == 1)
        self._inexact = ~copies

    def __call__(self, x: BatchForm, errors: Array | None = None) -> BatchForm:
        """`errors` (box, item) are added to x, each item's under a new last symbol."""
        size = x.size if errors is None else x.size + errors
        if (lost := ~np.isfinite(size + x.high - x.low)).any():
            return self._around(lost, x, errors)
        rows, count, items = x.terms.shape
        new = np.empty(0, np.intp) if errors is None else np.flatnonzero(errors.any(axis=0))
        terms = np.empty((rows + len(new), count, len(self.bias)))
        flat = terms[:rows].reshape(rows * count, -1)
        if self._sparse is None:
            np.matmul(x.terms.reshape(rows * count, items), self.weight, out=flat)
        else:
            flat[:] = x.terms.reshape(rows * count, items) @ self._sparse
        if errors is not None and len(new):
            np.multiply(errors.T[new, :, None], self.weight[new, None], out=terms[rows:])
        terms[0] += self.bias
        margin = 2 * rounding(items + len(terms)) * (size @ self.sizes[:-1] + self.sizes[-1])
        rounded = (margin + TINY) * self._inexact
        slack = x.slack @ self.absolute + rounded
        radius = np.abs(terms[1:]).sum(axis=0) + slack + margin
        low = x.low @ self._positive + x.high @ self._negative + self.bias - rounded
        high = x.high @ self._positive + x.low @ self._negative + self.bias + rounded
        low, high = np.maximum(low, terms[0] - radius), np.minimum(high, terms[0] + radius)
        return BatchForm(terms, slack, low, high, np.abs(terms[0]) + radius)

    def _around(self, lost: Mask, x: BatchForm, errors: Array | None) -> BatchForm:
        """An item of which nothing is known makes NaN of only those outputs that use it."""
        parts = (np.where(lost, 0, v) for v in (x.terms, x.slack, x.low, x.high))
        known = self(BatchForm(*parts), None if errors is None else np.where(lost, 0, errors))
        spoilt = np.where(lost @ (self.sizes[:-1] > 0), np.nan, 0)
        return BatchForm(*(v + spoilt for v in (known.terms, known.slack, known.low, known.high)))
