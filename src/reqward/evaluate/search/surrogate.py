"""A Gaussian process that predicts how near an episode comes to failing.

The equations are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning": a
Matérn 3/2 kernel with a length for each input, so that inputs which do not matter drop out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array


class _Prior(NamedTuple):
    """A normal prior on the logarithm of a hyperparameter, and limits on that logarithm."""

    mean: float
    deviation: float
    low: float
    high: float


_LENGTH = _Prior(1.0, 1.5, -3.0, 7.0)  # of each input
_SIGNAL = _Prior(0.5, 1.5, -4.0, 7.0)  # the process's variance
_NOISE = _Prior(-5.0, 3.0, -12.0, 1.0)  # the observations' variance
_JITTER = 1e-9  # of the process's variance, added to each predicted one
_EVALUATIONS = 25  # of the likelihood, in one fit
_BLOCK = 256  # rows that are predicted at once, so that they stay in the cache


def _distances(a: Array, b: Array) -> Array:
    """Return s = sqrt(3) |a - b| for each pair of rows."""
    squares = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(3 * np.maximum(squares, 0)))


def _matern(s: Array) -> Array:
    return (1 + s) * np.exp(-s)


class Surrogate:
    """A process fitted to the values `y` (point) at `x` (point, input), both standardised.

    The hyperparameters maximise the posterior. `evidence` is the log marginal likelihood plus the
    log prior, up to constants.
    """

    def __init__(self, x: Array, y: Array) -> None:
        from scipy.optimize import minimize  # it is slow to import

        self._x, self._y = x, y
        priors = [*[_LENGTH] * x.shape[1], _SIGNAL, _NOISE]
        self._prior_mean, self._prior_deviation = np.array(
            [(p.mean, p.deviation) for p in priors]
        ).T
        self._prior_mean[:-2] += math.log(x.shape[1]) / 2  # distances grow as the dimension's root
        found = minimize(
            self._loss,
            self._prior_mean,
            jac=True,
            method="L-BFGS-B",
            bounds=[(prior.low, prior.high) for prior in priors],
            options={"maxfun": _EVALUATIONS, "ftol": 1e-3},
        )
        self.evidence = -self._loss(found.x)[0]

    def _loss(self, logarithms: Array) -> tuple[float, Array]:
        """Adopt these log hyperparameters, and return the negative log posterior and its gradient.

        That is L = (y' K^-1 y + log det K) / 2 plus the prior's penalty. With a = K^-1 y, dL =
        tr((K^-1 - a a') dK) / 2 (Rasmussen and Williams, Eq. 5.8 and 5.9).
        """
        from scipy.linalg import lapack

        self._lengths, (self._signal, noise) = np.exp(logarithms[:-2]), np.exp(logarithms[-2:])
        self._points = points = self._x / self._lengths
        s = _distances(points, points)
        kernel = self._signal * _matern(s)
        factor = np.linalg.cholesky(kernel + noise * np.eye(len(s)))
        self._whitening = lapack.dtrtri(factor, lower=True)[0]
        inverse = self._whitening.T @ self._whitening
        self._weights = a = inverse @ self._y
        outer = (inverse - np.outer(a, a)) / 2
        # dK / d log(length d) = 3 signal exp(-s) (difference along d)^2
        pairs = outer * 3 * kernel / (1 + s)
        by_length = 2 * (pairs.sum(axis=1) @ points**2 - (points * (pairs @ points)).sum(axis=0))
        gradient = np.append(by_length, [(outer * kernel).sum(), noise * np.trace(outer)])
        z_scores = (logarithms - self._prior_mean) / self._prior_deviation
        loss = self._y @ a / 2 + np.log(np.diag(factor)).sum() + z_scores @ z_scores / 2
        return float(loss), gradient + z_scores / self._prior_deviation

    def mean(self, x: Array) -> Array:
        """Return the posterior mean at each row of `x`."""
        points, weights = x / self._lengths, self._signal * self._weights
        blocks = (points[first : first + _BLOCK] for first in range(0, len(x), _BLOCK))
        return np.concatenate([_matern(_distances(b, self._points)) @ weights for b in blocks])

    def likeliest(self, x: Array, targets: Sequence[float]) -> list[int]:
        """Return for each target the index of the row that is likeliest to fall below it.

        That is the probability of improvement: the least (mean - target) / deviation. Each chosen
        row then counts as observed at its mean (the "kriging believer"), which lowers the variance
        around it, so that the next lies elsewhere.
        """
        points = x / self._lengths
        across = self._signal * _matern(_distances(self._points, points))
        mean, explained = self._weights @ across, self._whitening @ across
        floor, chosen = _JITTER * self._signal, list[int]()
        for target in targets[: len(x)]:
            variance = np.maximum(self._signal - (explained**2).sum(axis=0), 0) + floor
            scores = (mean - target) / np.sqrt(variance)
            scores[chosen] = np.inf
            chosen.append(row := int(scores.argmin()))
            prior = self._signal * _matern(_distances(points[[row]], points))[0]
            covariance = prior - explained[:, row] @ explained
            explained = np.vstack([explained, covariance / np.sqrt(variance[row])])
        return chosen
