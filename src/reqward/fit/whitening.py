"""Turns one-step residuals into independent innovations: a Kalman filter, as a banded factor.

With readings y = x + v, and x' = f(x) + w, the residual of step k is

    r[k] = y[k+1] - f(y[k]) = w[k] + v[k+1] - A[k] v[k],    where A = df/dx.

If w and v are white, with covariances Q and a diagonal R, the covariance of all residuals is block
tridiagonal:

    cov(r[k]) = Q + R + A[k] R A[k]',    cov(r[k+1], r[k]) = -A[k+1] R.

With its Cholesky factor L, the entries of L^-1 r are the filter's innovations, of variance 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs

from reqward.expr.numeric import Array, Mask


class Covariances(NamedTuple):
    process: Array  # (state, state): Q
    sensor: Array  # (state): the diagonal of R


def _as_band(columns: Array) -> Array:
    """Return (..., 3n, n) block columns, from the diagonal down, in LAPACK's lower band storage:
    band[..., c, d] = columns[..., c + d, c], for d < 2n."""
    size = columns.shape[-1]
    return np.stack([columns[..., c : c + 2 * size, c] for c in range(size)], axis=-2)


def jacobian_band(sensor: Array, state_jacobian: Array, linked: Mask) -> Array:
    """Return the terms of the covariance that have A in them, as a band (step, n, 2n)."""
    count, size, _ = state_jacobian.shape
    spread = state_jacobian * sensor
    columns = np.zeros((count, 3 * size, size))
    columns[:, :size] = spread @ state_jacobian.mT
    columns[:-1, size : 2 * size] = -spread[1:] * linked[:, None, None]
    return _as_band(columns)


class Whitener:
    """Holds the banded factor L.

    `state_jacobian` is A, as (step, state, state). `linked` says for each step but the last whether
    it shares a reading with the next. A caller that varies only Q can pass its `jacobian_band` as
    `fixed`.
    """

    def __init__(
        self, noise: Covariances, state_jacobian: Array, linked: Mask, fixed: Array | None = None
    ) -> None:
        if fixed is None:
            fixed = jacobian_band(noise.sensor, state_jacobian, linked)
        size = len(noise.sensor)
        diagonal = np.pad(noise.process + np.diag(noise.sensor), [(0, 2 * size), (0, 0)])
        band = fixed + _as_band(diagonal)
        self._factor = cholesky_banded(
            band.reshape(-1, 2 * size).T, overwrite_ab=True, lower=True, check_finite=False
        )
        self._band = self._factor.T.reshape(band.shape)  # [k, c, d] is L[k, k][c + d, c]
        self.noise, self._linked = noise, linked

    def deviance(self, residuals: Array) -> float:
        """Return -2 log likelihood, less a constant: |L^-1 r|^2 + 2 log det L."""
        return float((self.whiten(residuals) ** 2).sum() + 2 * np.log(self._factor[0]).sum())

    def whiten(self, values: Array, transposed: bool = False) -> Array:
        """Return L^-1 values, or L^-T values, for (step, state) or (step, state, column)."""
        if not values.size:
            return values
        flat = values.reshape(self._factor.shape[1], -1)
        solved, _ = dtbtrs(self._factor, flat, uplo="L", trans="T" if transposed else "N")
        return np.asarray(solved).reshape(values.shape)

    def innovations(self, residuals: Array) -> Array:
        """Return L[k, k] (L^-1 r)[k]: what the past does not predict, in the states' own units."""
        white, found = self.whiten(residuals), np.zeros_like(residuals)
        for c in range(size := white.shape[1]):
            found[:, c:] += self._band[:, c, : size - c] * white[:, c, None]
        return found

    def sensor_errors(self, white: Array) -> Array:
        """Return the filter's estimate of the error in each step's first reading, as (step, state).

        It comes from the innovation of the step before: v[k+1] = R L[k, k]^-T white[k].
        """
        solved, size = white.copy(), white.shape[1]
        for c in reversed(range(size)):
            solved[:, c] -= (self._band[:, c, 1 : size - c] * solved[:, c + 1 :]).sum(axis=1)
            solved[:, c] /= self._band[:, c, 0]
        errors = np.zeros_like(white)
        errors[1:] = self.noise.sensor * solved[:-1] * self._linked[:, None]
        return errors
