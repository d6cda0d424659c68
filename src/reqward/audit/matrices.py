"""A layer's matrix, for products. A sparse one is handed to SciPy, whose arithmetic the prover
does not share."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.policy.network import Network
from reqward.policy.sparse import Sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparseArray(Protocol):
    """What the audit uses of one of SciPy's sparse arrays."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def __rmatmul__(self, other: Array) -> Array: ...


def to_scipy(matrix: Sparse) -> csr_array:
    import scipy.sparse  # slow to import

    parts = matrix.values, matrix.columns, matrix.starts
    return scipy.sparse.csr_array(parts, shape=matrix.shape, copy=True)


def times(x: Array, matrix: Array | SparseArray) -> Array:
    """Return x @ matrix, for an x with any number of axes."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


def _times_sizes(values: Array, sizes: Array | SparseArray) -> Array:
    """Return values @ sizes for a matrix that is nowhere negative. It is NaN where a value that is
    not finite has a weight other than 0."""
    finite = np.isfinite(values)
    total = np.where(finite, values, 0) @ sizes
    return total if finite.all() else np.where((1.0 * ~finite) @ sizes > 0, np.nan, total)


class WeightMatrix:
    """`weight` is (neuron, input), dense or sparse. Arguments are (box, input), and results
    (box, neuron)."""

    def __init__(self, matrix: Array | Sparse) -> None:
        weight = to_scipy(matrix) if isinstance(matrix, Sparse) else matrix
        self.weight, self._sizes = weight, abs(weight).T
        self._positive, self._negative = (self._sizes + weight.T) / 2, (self._sizes - weight.T) / 2

    def rows(self, neurons: Indices) -> Array:
        chosen = self.weight[neurons]
        return chosen if isinstance(chosen, np.ndarray) else np.asarray(chosen.toarray())

    def magnitudes(self, sizes: Array) -> Array:
        """Return |W| sizes."""
        return _times_sizes(sizes, self._sizes)

    def least(self, low: Array, high: Array) -> Array:
        """Return the least of W x on each box, max(W, 0) low - max(-W, 0) high, or NaN if there is
        none."""
        return _times_sizes(low, self._positive) - _times_sizes(high, self._negative)


@lru_cache(maxsize=4)
def matrices(network: Network) -> list[WeightMatrix]:
    return [WeightMatrix(layer.matrix) for layer in network.layers]
