"""A matrix in compressed sparse rows. Importing SciPy's would take longer than most queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices, Mask

MAX_WEIGHTS = 60_000_000
_ALWAYS_DENSE, _DENSE_SHARE = 2**16, 0.25  # entries; and the share of them that is not 0
_BLOCK = 2**22  # products that are held at once


def check_size(weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(f"the network needs more than the limit of {MAX_WEIGHTS:,} weights.")


def _starts(counts: Indices | Mask) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Row i has `values` in `columns`, both from starts[i] up to starts[i + 1]."""

    starts: Indices
    columns: Indices
    values: Array
    width: int

    __array_ufunc__ = None  # so that array @ sparse comes here

    @staticmethod
    def of(matrix: Array | Sparse) -> Sparse:
        if isinstance(matrix, Sparse):
            return matrix
        if matrix.size > _ALWAYS_DENSE and np.isfortran(matrix):  # which `ravel` would copy
            return Sparse.of(matrix.T).T
        rows, columns = np.divmod(places := np.flatnonzero(matrix != 0), max(matrix.shape[1], 1))
        starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
        return Sparse(starts, columns, matrix.ravel()[places].astype(np.float64), matrix.shape[1])

    @staticmethod
    def entries(rows: Indices, columns: Indices, values: Array, shape: tuple[int, int]) -> Sparse:
        """Return the matrix with these entries. Those in one place are added."""
        order = np.argsort(places := rows * shape[1] + columns, kind="stable")
        first = np.flatnonzero(np.diff(places[order], prepend=-1))
        values, order = np.add.reduceat(values[order], first), order[first]
        values, order = values[values != 0], order[values != 0]
        starts = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return Sparse(starts, columns[order], values, shape[1])

    @staticmethod
    def picking(columns: Indices, width: int, factors: Array | float = 1.0) -> Sparse:
        """Return the matrix whose row i has one factor, in columns[i]."""
        values = np.zeros(len(columns)) + factors
        return Sparse(_starts(values != 0), columns[values != 0], values[values != 0], width)

    @staticmethod
    def stacked(parts: Sequence[Sparse]) -> Sparse:
        check_size(sum(len(part.values) for part in parts))
        starts = _starts(np.concatenate([part.counts for part in parts]))
        columns = np.concatenate([part.columns for part in parts])
        return Sparse(starts, columns, np.concatenate([p.values for p in parts]), parts[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @property
    def counts(self) -> Indices:
        """How many entries each row has."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def rows(self) -> Indices:
        """Each entry's row."""
        return np.repeat(np.arange(self.shape[0]), self.counts)

    @cached_property
    def T(self) -> Sparse:
        narrow = self.columns.astype(np.min_scalar_type(self.width))  # which sorts by radix
        order = np.argsort(narrow, kind="stable")
        starts = _starts(np.bincount(self.columns, minlength=self.width))
        transposed = Sparse(starts, self.rows[order], self.values[order], self.shape[0])
        vars(transposed)["T"] = self
        return transposed

    def dense(self) -> Array:
        check_size(self.shape[0] * self.width)
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.values
        return matrix

    def compact(self) -> Array | Sparse:
        """Return it as an array, unless it is large and mostly 0."""
        size = self.shape[0] * self.width
        return self.dense() if size <= max(_ALWAYS_DENSE, len(self.values) / _DENSE_SHARE) else self

    def moved(self, places: Indices, width: int) -> Sparse:
        """Return it with each column j at places[j]."""
        return replace(self, columns=places[self.columns], width=width)

    def repeated(self, before: int, after: int) -> Sparse:
        """Return the Kronecker product of an identity, this matrix and another identity."""
        if before == after == 1:
            return self
        check_size(before * len(self.values) * after)
        (height, width), outer = self.shape, np.arange(before)[:, None, None]
        rows = (outer * height + self.rows[:, None]) * after + np.arange(after)
        columns = (outer * width + self.columns[:, None]) * after + np.arange(after)
        values = np.broadcast_to(self.values[:, None], rows.shape).ravel()
        shape = before * height * after, before * width * after
        return Sparse.entries(rows.ravel(), columns.ravel(), values, shape)

    def __getitem__(self, rows: Indices) -> Sparse:
        if np.array_equal(rows, np.arange(self.shape[0])):
            return self
        starts = _starts(counts := self.counts[rows])
        check_size(int(starts[-1]))
        places = np.arange(starts[-1]) + np.repeat(self.starts[:-1][rows] - starts[:-1], counts)
        return Sparse(starts, self.columns[places], self.values[places], self.width)

    def __abs__(self) -> Sparse:
        return replace(self, values=np.abs(self.values))

    def __mul__(self, factor: float) -> Sparse:
        return replace(self, values=self.values * factor)

    def __add__(self, other: Sparse) -> Sparse:
        both = Sparse.stacked([self, other])
        return Sparse.entries(both.rows % self.shape[0], both.columns, both.values, self.shape)

    def times(self, other: Sparse) -> Sparse:
        """Return the matrix product with another sparse matrix."""
        terms = other[self.columns]
        entry = terms.rows
        values, shape = terms.values * self.values[entry], (self.shape[0], other.width)
        return Sparse.entries(self.rows[entry], terms.columns, values, shape)

    def __matmul__(self, other: Array) -> Array:
        flat, filled = other.reshape(self.width, -1), np.flatnonzero(self.counts)
        product = np.zeros((self.shape[0], flat.shape[1]))
        step = max(_BLOCK // max(len(self.values), 1), 1)
        for first in range(0, flat.shape[1], step):
            terms = self.values[:, None] * flat[self.columns, first : first + step]
            product[filled, first : first + step] = np.add.reduceat(terms, self.starts[filled])
        return product.reshape(self.shape[0], *other.shape[1:])

    def __rmatmul__(self, other: Array) -> Array:
        return np.moveaxis(self.T @ np.moveaxis(other, -1, 0), 0, -1)
