"""Interquartile means with stratified bootstrap intervals (Agarwal et al., 2021, "Deep
reinforcement learning at the edge of the statistical precipice")."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from reqward.evidence.study_record import Estimate, Interval
from reqward.expr.numeric import Array

RESAMPLES = 10_000
_BATCH = 1000  # resamples in memory at once, since a study may have thousands of runs
Strata = Sequence[Sequence[float]]  # for each task, one value per seed


def iqm(values: ArrayLike) -> Array:
    """Return the mean along the last axis, without the n // 4 least and n // 4 greatest."""
    ordered = np.sort(values, axis=-1)
    count = ordered.shape[-1]
    means: Array = ordered[..., count // 4 : count - count // 4].mean(axis=-1)
    return means


def _bootstrap(strata: Strata, rng: np.random.Generator, resamples: int = RESAMPLES) -> Array:
    """Return the IQMs of samples that draw each task's seeds again, with replacement. The values
    are sorted first, so that the order of the seeds has no effect."""
    batches = []
    for _ in range(resamples // _BATCH):
        drawn = [rng.choice(np.sort(values), (_BATCH, len(values))) for values in strata]
        batches.append(iqm(np.hstack(drawn)))
    return np.concatenate(batches)


def _central_95(estimates: Array) -> list[float]:
    return [round(float(x), 12) for x in np.percentile(estimates, [2.5, 97.5])]


def interval(strata: Strata, resamples: int = RESAMPLES) -> Interval:
    """Return the 95% percentile interval of the IQM. One seed shows no spread, and has none."""
    if min(map(len, strata)) < 2:
        return None
    return _central_95(_bootstrap(strata, np.random.default_rng(0), resamples))


def difference(first: Strata, second: Strata) -> Interval:
    """Return the 95% interval of the first IQM minus the second, each resampled on its own."""
    if min(map(len, [*first, *second])) < 2:
        return None
    rng = np.random.default_rng(0)
    return _central_95(_bootstrap(first, rng) - _bootstrap(second, rng))


def estimate(strata: Strata) -> Estimate:
    values = np.concatenate(strata)
    return {"mean": float(values.mean()), "iqm": float(iqm(values)), "interval": interval(strata)}
