"""A surrogate over seeds and parameters, and the candidates that it finds promising."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.evaluate.search.pool import SeedPool
from reqward.evaluate.search.surrogate import Surrogate
from reqward.expr.numeric import Array, Indices, Mask

_SHORTLIST = 300  # candidates that are kept at each stage
_FAR, _NEAR, _CLOSE = 0.3, 0.1, 0.03  # steps of the parameters, as shares of their ranges
_OFFSPRING = 3  # of each candidate, in a step of the descent


class Candidates(NamedTuple):
    """Episodes that could be played."""

    seeds: Indices  # (candidate)
    rows: Array  # (candidate, number): the seeds' descriptions
    shares: Array  # (candidate, parameter): each from 0 to 1 over its range

    def at(self, places: Indices) -> Candidates:
        return Candidates(self.seeds[places], self.rows[places], self.shares[places])

    def moved(self, step: float, rng: np.random.Generator) -> Candidates:
        """Return these with Gaussian noise of deviation `step` on their parameters."""
        shares = self.shares + step * rng.standard_normal(self.shares.shape)
        return self._replace(shares=shares.clip(0, 1))


def _joined(*groups: Candidates) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*groups, strict=True)))


class PoolModel(NamedTuple):
    """A surrogate over one pool's descriptions and the parameters.

    Its inputs are those `columns` of the two that vary, standardised by `centre` and `scale`.
    """

    pool: SeedPool
    surrogate: Surrogate
    columns: Mask
    centre: Array
    scale: Array

    @staticmethod
    def of(pool: SeedPool, seeds: Sequence[int], shares: Array, values: Array) -> PoolModel | None:
        """Fit the values of these episodes, unless nothing tells them apart."""
        x = np.hstack([pool.rows_of(seeds), shares])
        if not (columns := np.ptp(x, axis=0) > 0).any():
            return None
        centre, scale = x[:, columns].mean(axis=0), x[:, columns].std(axis=0)
        surrogate = Surrogate((x[:, columns] - centre) / scale, values)
        return PoolModel(pool, surrogate, columns, centre, scale)

    def inputs(self, group: Candidates) -> Array:
        return (np.hstack([group.rows, group.shares])[:, self.columns] - self.centre) / self.scale

    def _best(self, group: Candidates) -> Candidates:
        """Return the shortlist with the least predicted means."""
        means = self.surrogate.mean(self.inputs(group))
        return group.at(np.argsort(means, kind="stable")[:_SHORTLIST])

    def candidates(
        self, good: Candidates, played: Sequence[int], rng: np.random.Generator
    ) -> Candidates:
        """Return the pool's most promising unplayed seeds, and some at random.

        `good` are the best episodes so far, the best first. If there are parameters, their seeds
        are candidates too, and a random search with shrinking steps lowers the predicted mean.
        """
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
