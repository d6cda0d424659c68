"""Policy search by the cross-entropy method, for when the gradient leads nowhere.

Each generation samples moves z from N(0, C). With the elite's z_i, and the logarithmic rank weights
w_i of CMA-ES (Hansen, 2016), it updates mean += sum(w_i z_i) and C += s (sum(w_i z_i z_i') - C).
Each lane of the kernel runs one network.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.train.gradient.networks import Coordinates
from reqward.train.gradient.problem import ControlProblem

_POPULATION, _ELITE = 128, 20  # networks
_EPISODES = 2  # of each network
_GENERATIONS = 60
_SMOOTHING = 0.2  # s
_POLISHING = 15  # further generations in which the whole elite succeeds, after the first
_DIRECTIONS = 120  # a larger network is searched in a random subspace of this dimension
_JITTER = 1e-12  # keeps C positive definite


def cross_entropy_search(
    problem: ControlProblem, network: Network, inputs: Array, should_stop: Callable[[], bool]
) -> Network:
    """Return the last generation's best network. The first is spread by one unit of this network's
    coordinates, whose scales come from the `inputs` (sample, input)."""
    coordinates, rng = Coordinates(network, inputs), problem.sampler.rng
    size = len(coordinates.origin)
    basis = np.linalg.qr(rng.normal(size=(size, min(size, _DIRECTIONS))))[0].T
    mean, covariance = np.zeros(len(basis)), np.eye(len(basis))
    rank_weights = np.log(_ELITE + 0.5) - np.log(np.arange(1, _ELITE + 1))
    rank_weights /= rank_weights.sum()
    repeated = np.arange(_POPULATION * _EPISODES) % _EPISODES
    batch = problem.batch(coordinates.weights, problem.base.take(repeated), problem.exact)
    best, successes = mean, 0
    for _ in range(_GENERATIONS):
        if should_stop():
            break
        root = np.linalg.cholesky(covariance + _JITTER * np.eye(len(basis)))
        moves = rng.normal(size=(_POPULATION, len(basis))) @ root.T
        batch.load(
            problem.base.take(rng.choice(problem.base.size, _EPISODES, replace=False)[repeated])
        )
        batch.vary(coordinates.values((mean + moves) @ basis).repeat(_EPISODES, axis=0).T)
        loss = problem.evaluate(batch)
        elite = loss.values.reshape(_POPULATION, _EPISODES).mean(axis=1).argsort()[:_ELITE]
        best, mean = mean + moves[elite[0]], mean + rank_weights @ moves[elite]
        covariance += _SMOOTHING * (moves[elite].T * rank_weights @ moves[elite] - covariance)
        succeeds = (loss.robustness[problem.requirements.claimed] > 0).all(axis=0)
        successes += succeeds.reshape(_POPULATION, _EPISODES)[elite].all()
        if successes > _POLISHING:
            break
    coordinates.set(best @ basis)
    return coordinates.weights.network()
