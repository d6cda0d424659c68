"""How well the logs determine each constant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from reqward.expr.numeric import Array
from reqward.fit.estimate import Estimation, sizes, truncated_svd
from reqward.fit.predictor import Predictor

CONFIDENCE = 0.999  # of each two-sided interval

_BLOCKS = 40  # of consecutive steps, whose errors are taken as independent
_UNSEEN = 1e-6  # the share of a constant's direction that may lie in the Jacobian's null space
_TIED = 0.98  # the correlation from which two estimates are only known together


class Uncertainty(NamedTuple):
    radius: Array  # (constant): of its confidence interval; infinite if it has no effect
    bias: Array  # (constant): the part of that which disturbances and rounding could cause
    tied: Array  # (constant, constant): whether a change of one can hide one of the other


def uncertainty(model: Predictor, fit: Estimation) -> Uncertainty:
    """Return each constant's confidence interval, from the linearisation at the estimate.

    With the whitened Jacobian J and innovations e, the estimate's error is J^+ e. Its variance is
    the larger of diag (J'J)^-1 and a cluster-robust ("sandwich") estimate: the sum of squares of
    each block's part of J^+ e, which still holds if the errors are correlated or uneven. The radius
    is Student's t quantile times the deviation.

    A disturbance d need not be random at all, so its worst case, sum |J^+ L^-1 df/dd| radius(d), is
    added as a bias. So is that of the rounding.
    """
    scale, (count, size) = sizes(model.plant), fit.residuals.shape
    jacobian = fit.whitener.whiten(fit.linear.constant_jacobian * scale)
    left, singular, right = truncated_svd(jacobian.reshape(count * size, len(scale)))
    inverse = right / singular[:, None]
    influence = (left @ inverse).reshape(jacobian.shape)
    parts = np.einsum("kip,ki->kp", influence, fit.whitener.whiten(fit.residuals))
    blocks = min(_BLOCKS, count)
    sums = np.add.reduceat(parts, np.arange(blocks) * count // blocks)
    covariance = inverse.T @ inverse
    variance = np.maximum(np.diag(covariance), (sums**2).sum(axis=0) * blocks / (blocks - 1))

    per_residual = fit.whitener.whiten(influence, transposed=True)
    disturbances = fit.linear.disturbance_jacobian * model.disturbances.spread
    bias = np.abs(np.einsum("kip,kid->kdp", per_residual, disturbances)).sum(axis=(0, 1))
    bias += fit.rounding @ np.abs(per_residual).sum(axis=0)
    radius = stdtrit(blocks - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance) + bias

    null_projector = np.eye(len(scale)) - right.T @ right
    known = np.diag(null_projector) <= _UNSEEN
    deviations = np.sqrt(np.diag(covariance))
    tied = np.abs(covariance) > _TIED * np.outer(deviations, deviations)
    tied = np.where(np.outer(known, known), tied, np.abs(null_projector) > _UNSEEN)
    np.fill_diagonal(tied, False)
    return Uncertainty(np.where(known, radius * scale, np.inf), bias * scale, tied)
