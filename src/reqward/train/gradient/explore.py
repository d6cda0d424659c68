"""Searches without a gradient, where that leads nowhere: by the cross-entropy method, with a full
covariance that is smoothed as in CMA-ES (Hansen, 2016). Each lane of the kernel tries one
network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.train.gradient.networks import Coordinates
from reqward.train.gradient.problem import Problem

_POPULATION, _ELITE, _STARTS = 128, 20, 2  # networks; those that are followed; episodes of each
_SMOOTHING = 0.2  # the share of the covariance that each generation replaces
_POLISHING = 15  # generations more, once the best all succeed
_DIRECTIONS = 120  # the most in which a large network is varied


def explore(
    problem: Problem,
    network: Network,
    inputs: Array,
    spread: float,
    generations: int,
    late: Callable[[], bool],
) -> Network:
    """Return the best network found around this one. `inputs` are those that it may be fed, and
    `spread` is the first deviation in its coordinates."""
    coordinates, rng = Coordinates(network, inputs), problem.sampler.rng
    size = len(coordinates.origin)
    basis = np.linalg.qr(rng.normal(size=(size, min(size, _DIRECTIONS))))[0].T
    mean, covariance = np.zeros(len(basis)), spread**2 * np.eye(len(basis))
    ranks = np.log(_ELITE + 0.5) - np.log(np.arange(1, _ELITE + 1))
    ranks /= ranks.sum()
    repeated = np.arange(_POPULATION * _STARTS) % _STARTS
    batch = problem.batch(coordinates.weights, problem.base.take(repeated), problem.exact)
    best, successes = mean, 0
    for _ in range(generations):
        if late():
            break
        root = np.linalg.cholesky(covariance + 1e-12 * np.eye(len(basis)))
        moves = rng.normal(size=(_POPULATION, len(basis))) @ root.T
        batch.load(
            problem.base.take(rng.choice(problem.base.size, _STARTS, replace=False)[repeated])
        )
        batch.vary(coordinates.values((mean + moves) @ basis).repeat(_STARTS, axis=0).T)
        outcome = problem.evaluate(batch)
        elite = outcome.values.reshape(_POPULATION, _STARTS).mean(axis=1).argsort()[:_ELITE]
        best, mean = mean + moves[elite[0]], mean + ranks @ moves[elite]
        covariance += _SMOOTHING * (moves[elite].T * ranks @ moves[elite] - covariance)
        succeeds = (outcome.room[problem.requirements.claimed] > 0).all(axis=0)
        successes += succeeds.reshape(_POPULATION, _STARTS)[elite].all()
        if successes > _POLISHING:
            break
    coordinates.set(best @ basis)
    return coordinates.weights.network()
