"""Estimates the covariances Q and R of `whitening` from the residuals themselves."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.fit.steps import Steps
from reqward.fit.whitening import Covariances, Whitener

_LEAST_PROCESS_NOISE = 1e-4  # of a residual's variance; it limits how long the filter remembers
_SHRINK, _MOST_SHRINKS = 0.5, 6  # of a standard deviation
_LIKELIHOOD_STEPS = 2000


def by_moments(residuals: Array, by_state: Array, steps: Steps, floor: Array) -> Covariances:
    """Match the residuals' covariances at lags 0 and 1. `floor` is each state's rounding.

    R solves r[k+1, i] r[k, j] = -A[k+1, i, j] R[j] by least squares, and Q is what remains. No R[j]
    may exceed what the variance of any residual has room for.
    """
    count, size = residuals.shape
    covariance = residuals.T @ residuals / count + np.diag(floor**2)
    variances = np.diag(covariance)[:, None]
    weighted = by_state[1:] * steps.linked[:, None, None] / variances
    product = (np.einsum("kij,ki->kj", weighted, residuals[1:]) * residuals[:-1]).sum(axis=0)
    weight = np.einsum("kij,kij->j", weighted, by_state[1:])
    gains = np.einsum("kij,klj->ilj", by_state, by_state) / count
    most = 1 / ((np.einsum("iij->ij", gains) + np.eye(size)) / variances).max(axis=0)
    sensor = np.clip(-product / np.where(weight, weight, np.inf), 0, most)

    scale = np.sqrt(variances * variances.T)
    values, vectors = np.linalg.eigh((covariance - gains @ sensor - np.diag(sensor)) / scale)
    process = (vectors * np.maximum(values, _LEAST_PROCESS_NOISE)) @ vectors.T * scale
    return Covariances(process, sensor)


def by_likelihood(
    start: Covariances, residuals: Array, by_state: Array, steps: Steps, floor: Array
) -> Covariances:
    """Shrink each state's part of Q for as long as that makes the residuals likelier.

    Beside much sensor noise, the moments give Q as the small difference of two large numbers. One
    that is too large leaves correlated innovations, which would look like a wrong model.
    """
    chosen = steps.sample(_LIKELIHOOD_STEPS)
    residuals, by_state, linked = residuals[chosen], by_state[chosen], steps.take(chosen).linked
    best, least = start, Whitener(start, by_state, linked).deviance(residuals)
    size = len(start.sensor)
    for shrunk in (np.ones(size, bool), *np.eye(size, dtype=bool)):
        factors = np.where(shrunk, _SHRINK, 1.0)
        for _ in range(_MOST_SHRINKS):
            kept = np.diag((1 - factors**2) * floor**2)
            trial = best._replace(process=best.process * np.outer(factors, factors) + kept)
            if not (deviance := Whitener(trial, by_state, linked).deviance(residuals)) < least - 1:
                break
            best, least = trial, deviance
    return best
