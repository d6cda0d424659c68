"""How well the logs determine each constant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from reqward.expr.numeric import Array
from reqward.fit.estimate import Solution, directions, sizes
from reqward.fit.predictor import Predictor

CONFIDENCE = 0.999

_BLOCKS = 40  # whose errors are taken as independent
_UNSEEN = 1e-6  # of a constant's square may lie in directions that have no effect
_TIED = 0.98  # the correlation from which two estimates are only known together


class Uncertainty(NamedTuple):
    radius: Array  # of each constant's confidence interval; infinite if the logs say nothing
    bias: Array  # the part of that which the disturbances and the rounding could cause
    tied: Array  # (constant, constant): whether a change of one can hide one of the other


def uncertainty(model: Predictor, fit: Solution) -> Uncertainty:
    """With the whitened Jacobian J and innovations e, the estimate's error is J^+ e.

    Its variance is the larger of diag (J'J)^-1 and of the sum of squares of each block's part of
    J^+ e, which still holds if the errors are correlated or uneven. A disturbance d need not be
    random at all, so the most that it can add, sum |J^+ L^-1 df/dd| radius, comes on top.
    """
    scale, (count, size) = sizes(model.plant), fit.residuals.shape
    jacobian = fit.whitener.whiten(fit.linear.by_constant * scale)
    basis, gains, seen = directions(jacobian.reshape(count * size, len(scale)))
    inverse = seen / gains[:, None]
    influence = (basis @ inverse).reshape(jacobian.shape)
    parts = np.einsum("kip,ki->kp", influence, fit.whitener.whiten(fit.residuals))
    blocks = min(_BLOCKS, count)
    sums = np.add.reduceat(parts, np.arange(blocks) * count // blocks)
    covariance = inverse.T @ inverse
    variance = np.maximum(np.diag(covariance), (sums**2).sum(axis=0) * blocks / (blocks - 1))

    by_residual = fit.whitener.whiten(influence, transposed=True)
    gusts = fit.linear.by_disturbance * model.disturbances.spread
    bias = np.abs(np.einsum("kip,kid->kdp", by_residual, gusts)).sum(axis=(0, 1))
    bias += fit.floor @ np.abs(by_residual).sum(axis=0)
    radius = stdtrit(blocks - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance) + bias

    unseen = np.eye(len(scale)) - seen.T @ seen
    known = np.diag(unseen) <= _UNSEEN
    deviations = np.sqrt(np.diag(covariance))
    tied = np.abs(covariance) > _TIED * np.outer(deviations, deviations)
    tied = np.where(np.outer(known, known), tied, np.abs(unseen) > _UNSEEN)
    np.fill_diagonal(tied, False)
    return Uncertainty(np.where(known, radius * scale, np.inf), bias * scale, tied)
