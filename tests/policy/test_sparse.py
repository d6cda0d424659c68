import numpy as np
import pytest

from reqward.policy.sparse import Sparse


def matrix(rng, rows, columns):
    return rng.integers(-3, 4, (rows, columns)) * (rng.random((rows, columns)) < 0.4) * 1.0


@pytest.mark.parametrize("seed", range(30))
def test_every_operation_is_that_of_the_array(seed):
    rng = np.random.default_rng(seed)
    rows, inner, columns = rng.integers(1, 7, 3)
    a, b, c = matrix(rng, rows, inner), matrix(rng, inner, columns), matrix(rng, rows, inner)
    sparse, chosen, batch = Sparse.of(a), rng.integers(rows, size=5), matrix(rng, 6, rows)
    pairs = [
        (sparse.dense(), a),
        (Sparse.of(np.asfortranarray(a)).dense(), a),
        (sparse.T.dense(), a.T),
        (sparse[chosen].dense(), a[chosen]),
        ((abs(sparse) * 2 + Sparse.of(c)).dense(), 2 * abs(a) + c),
        (Sparse.stacked([sparse, Sparse.of(c)]).dense(), np.vstack([a, c])),
        (sparse.times(Sparse.of(b)).dense(), a @ b),
        (sparse @ b, a @ b),
        (sparse @ b[:, 0], a @ b[:, 0]),
        (batch.reshape(2, 3, rows) @ sparse, batch.reshape(2, 3, rows) @ a),
        (sparse.repeated(2, 3).dense(), np.kron(np.eye(2), np.kron(a, np.eye(3)))),
    ]
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_only_a_large_matrix_of_mostly_zeros_stays_sparse():
    assert isinstance(Sparse.of(np.eye(1000)).compact(), Sparse)
    assert isinstance(Sparse.of(np.eye(100)).compact(), np.ndarray)
    assert isinstance(Sparse.of(np.ones((1000, 1000))).compact(), np.ndarray)
