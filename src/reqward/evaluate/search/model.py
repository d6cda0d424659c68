"""A surrogate over seeds and parameters, and the candidates that it finds promising."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.evaluate.search.pool import Pool
from reqward.evaluate.search.surrogate import Surrogate
from reqward.expr.numeric import Array

_SHORTLIST = 300
_FAR, _NEAR, _CLOSE = 0.3, 0.1, 0.03  # steps of the parameters, as shares of their ranges
_OFFSPRING = 3  # of each candidate, in a step of the descent

Places = NDArray[np.intp]


class Candidates(NamedTuple):
    """Each is a seed, its description, and parameters as shares of their ranges."""

    seeds: NDArray[np.int64]
    rows: Array
    shares: Array

    def at(self, places: Places) -> Candidates:
        return Candidates(self.seeds[places], self.rows[places], self.shares[places])

    def moved(self, step: float, rng: np.random.Generator) -> Candidates:
        shares = self.shares + step * rng.standard_normal(self.shares.shape)
        return self._replace(shares=shares.clip(0, 1))


def _joined(*groups: Candidates) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*groups, strict=True)))


class Model(NamedTuple):
    """The surrogate's inputs are those `columns` of the description and the parameters that vary,
    standardised."""

    pool: Pool
    surrogate: Surrogate
    columns: NDArray[np.bool_]
    centre: Array
    scale: Array

    @staticmethod
    def of(pool: Pool, seeds: Sequence[int], shares: Array, values: Array) -> Model | None:
        """Fit the values of these episodes, unless nothing tells them apart."""
        x = np.hstack([pool.rows_of(seeds), shares])
        if not (columns := np.ptp(x, axis=0) > 0).any():
            return None
        centre, scale = x[:, columns].mean(axis=0), x[:, columns].std(axis=0)
        surrogate = Surrogate((x[:, columns] - centre) / scale, values)
        return Model(pool, surrogate, columns, centre, scale)

    def inputs(self, group: Candidates) -> Array:
        return (np.hstack([group.rows, group.shares])[:, self.columns] - self.centre) / self.scale

    def _best(self, group: Candidates) -> Candidates:
        means = self.surrogate.mean(self.inputs(group))
        return group.at(np.argsort(means, kind="stable")[:_SHORTLIST])

    def candidates(
        self, good: Candidates, played: Sequence[int], rng: np.random.Generator
    ) -> Candidates:
        """Return the pool's best new seeds, and some at random. With parameters, the `good`
        episodes, the best first, are tried again too, and the model's mean is descended."""
        shares = np.tile(good.shares[0], (len(self.pool.seeds), 1))
        new = Candidates(self.pool.seeds, self.pool.rows, shares)
        new = new.at(np.flatnonzero(~np.isin(new.seeds, played)))
        others = new.at(rng.integers(len(new.seeds), size=2 * _SHORTLIST))
        others = others._replace(shares=rng.random(others.shares.shape))
        if not shares.size:
            return _joined(self._best(new), others)
        best = self._best(_joined(new, good._replace(shares=shares[:1].repeat(len(good.seeds), 0))))
        borrowed = good.shares[rng.integers(len(good.seeds), size=len(best.seeds))]
        near = best._replace(shares=borrowed).moved(_NEAR, rng)
        descended = _joined(best, near, others)
        for step in (_FAR, _NEAR, _CLOSE):
            descended = self._best(_joined(*[descended] * _OFFSPRING).moved(step, rng))
        return _joined(best.moved(_CLOSE, rng), near, descended, others)
