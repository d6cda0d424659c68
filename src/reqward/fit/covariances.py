"""Estimates the covariances Q and R of `whitening` from the residuals themselves."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.fit.steps import LogSteps
from reqward.fit.whitening import Covariances, Whitener, jacobian_band

_LEAST_PROCESS_NOISE = 1e-4  # of a residual's variance; it limits how long the filter remembers
_SHRINK, _MOST_SHRINKS = 0.5, 6  # the factor on a standard deviation, and how often it is applied
_LIKELIHOOD_STEPS = 2000  # about the most on which the likelihood is evaluated


def by_moments(
    residuals: Array, state_jacobian: Array, steps: LogSteps, rounding: Array
) -> Covariances:
    """Return Q and R by the method of moments, from the residuals' covariances at lags 0 and 1.

    R solves r[k+1, i] r[k, j] = -A[k+1, i, j] R[j] by weighted least squares. It is clipped so that
    no R[j] alone explains more than any residual's variance. Q = cov(r) - mean(A R A') - R is what
    remains, with its eigenvalues raised to make it positive definite.

    `residuals` is (step, state), A is (step, state, state), and `rounding` is (state).
    """
    count, size = residuals.shape
    covariance = residuals.T @ residuals / count + np.diag(rounding**2)
    variances = np.diag(covariance)[:, None]
    weighted = state_jacobian[1:] * steps.linked[:, None, None] / variances
    product = (np.einsum("kij,ki->kj", weighted, residuals[1:]) * residuals[:-1]).sum(axis=0)
    weight = np.einsum("kij,kij->j", weighted, state_jacobian[1:])
    gains = np.einsum("kij,klj->ilj", state_jacobian, state_jacobian) / count
    most = 1 / ((np.einsum("iij->ij", gains) + np.eye(size)) / variances).max(axis=0)
    sensor = np.clip(-product / np.where(weight, weight, np.inf), 0, most)

    scale = np.sqrt(variances * variances.T)
    values, vectors = np.linalg.eigh((covariance - gains @ sensor - np.diag(sensor)) / scale)
    process = (vectors * np.maximum(values, _LEAST_PROCESS_NOISE)) @ vectors.T * scale
    return Covariances(process, sensor)


def by_likelihood(
    start: Covariances, residuals: Array, state_jacobian: Array, steps: LogSteps, rounding: Array
) -> Covariances:
    """Shrink Q, as a whole and then state by state, while the deviance falls by more than 1.

    With much sensor noise, the moments give Q as the small difference of two large numbers. A Q
    that is too large leaves correlated innovations, which would look like a wrong model.
    """
    chosen = steps.sample(_LIKELIHOOD_STEPS)
    residuals, state_jacobian, linked = (
        residuals[chosen],
        state_jacobian[chosen],
        steps.take(chosen).linked,
    )
    fixed = jacobian_band(start.sensor, state_jacobian, linked)

    def deviance_of(noise: Covariances) -> float:
        return Whitener(noise, state_jacobian, linked, fixed).deviance(residuals)

    best, least = start, deviance_of(start)
    size = len(start.sensor)
    for shrunk in (np.ones(size, bool), *np.eye(size, dtype=bool)):
        factors = np.where(shrunk, _SHRINK, 1.0)
        for _ in range(_MOST_SHRINKS):
            kept = np.diag((1 - factors**2) * rounding**2)
            trial = best._replace(process=best.process * np.outer(factors, factors) + kept)
            if not (deviance := deviance_of(trial)) < least - 1:
                break
            best, least = trial, deviance
    return best
