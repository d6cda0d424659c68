"""A layer's matrix, for products. A sparse one is handed to SciPy, whose arithmetic the prover
does not share."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from reqward.policy.network import Network
from reqward.policy.sparse import Sparse


def times(x: Any, matrix: Any) -> Any:
    """Return x @ matrix, for an x with any number of axes."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


def _weighed(values: Any, sizes: Any) -> Any:
    """Return values @ sizes for a matrix that is nowhere negative. A 0 cancels an infinity."""
    finite = np.isfinite(values)
    total = np.where(finite, values, 0) @ sizes
    return total if finite.all() else np.where((1.0 * ~finite) @ sizes > 0, np.nan, total)


class Matrix:
    """`weight` has a row for each neuron."""

    def __init__(self, matrix: Any) -> None:
        if isinstance(matrix, Sparse):
            import scipy.sparse  # slow to import

            parts = matrix.values, matrix.columns, matrix.starts
            matrix = scipy.sparse.csr_array(parts, shape=matrix.shape, copy=True)
        self.weight, self._sizes = matrix, abs(matrix).T
        self._rising, self._falling = (self._sizes + matrix.T) / 2, (self._sizes - matrix.T) / 2

    def rows(self, neurons: Any) -> Any:
        chosen = self.weight[neurons]
        return chosen if isinstance(chosen, np.ndarray) else chosen.toarray()

    def magnitudes(self, sizes: Any) -> Any:
        """Return |W| sizes for each box."""
        return _weighed(sizes, self._sizes)

    def least(self, low: Any, high: Any) -> Any:
        """Return the least of W x on each box, or NaN if there is none."""
        return _weighed(low, self._rising) - _weighed(high, self._falling)


@lru_cache(maxsize=4)
def matrices(network: Network) -> list[Matrix]:
    return [Matrix(layer.matrix) for layer in network.layers]
