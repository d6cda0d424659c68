"""Interquartile means with stratified bootstrap intervals (Agarwal et al., 2021, "Deep
reinforcement learning at the edge of the statistical precipice")."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from reqward.expr.numeric import Array

RESAMPLES = 10_000
Strata = Sequence[Sequence[float]]  # for each task, one value per seed


def iqm(values: Any) -> Any:
    """Return the mean along the last axis, without the n // 4 least and n // 4 greatest."""
    ordered = np.sort(values, axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def _resampled(strata: Strata, rng: np.random.Generator, resamples: int = RESAMPLES) -> Array:
    """Return the IQMs of samples that draw each task's seeds again, with replacement."""
    batches = []
    for _ in range(resamples // 1000):  # in batches, since a study may have thousands of runs
        drawn = [rng.choice(np.sort(values), (1000, len(values))) for values in strata]
        batches.append(iqm(np.hstack(drawn)))
    return np.concatenate(batches)


def _middle(estimates: Array) -> list[float]:
    return [round(float(x), 12) for x in np.percentile(estimates, [2.5, 97.5])]


def interval(strata: Strata, resamples: int = RESAMPLES) -> list[float] | None:
    """Return the 95% percentile interval of the IQM. One seed shows no spread, and has none."""
    if min(map(len, strata)) < 2:
        return None
    return _middle(_resampled(strata, np.random.default_rng(0), resamples))


def difference(first: Strata, second: Strata) -> list[float] | None:
    """Return the 95% interval of the first IQM minus the second, each resampled on its own."""
    if min(map(len, [*first, *second])) < 2:
        return None
    rng = np.random.default_rng(0)
    return _middle(_resampled(first, rng) - _resampled(second, rng))


def estimate(strata: Strata) -> dict[str, Any]:
    values = np.concatenate(strata)
    return {"mean": float(values.mean()), "iqm": float(iqm(values)), "interval": interval(strata)}
