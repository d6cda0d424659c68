"""Fine-tunes a policy on its environment, until it meets the properties and earns what it did.

The old policy is the teacher, as in DAgger (Ross, Gordon and Bagnell, 2011): it labels the states
that the changed policy visits. The optimiser is Adam (Kingma and Ba, 2015) on small batches, since
a wide network fits any one batch at the cost of all other states.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.passes import backpropagate
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.train.gradient.distillation import Distillation
from reqward.train.gradient.network_loss import NetworkLoss
from reqward.train.gradient.networks import Coordinates, unsquashed

_UPDATES = 300  # of one round
_BATCH, _WORST = 128, 32  # states of one update; points of each property's hinge
_SEARCH_EVERY, _ROLLOUT_EVERY = 10, 50  # updates between searches; between rollouts
_STEP_SIZE = 3.0  # the most, in typical outputs, by which one update moves an output
_PROBES = 16  # states at which that is measured
_BETA_1, _BETA_2 = 0.9, 0.99  # Adam's decay rates
_EPSILON = 1e-12


class FineTuning:
    """Minimises the matching loss to the old policy plus the properties' hinges, from `network`."""

    def __init__(
        self, network: Network, distillation: Distillation, network_loss: NetworkLoss
    ) -> None:
        self._distillation, self._network_loss = distillation, network_loss
        self._coordinates = Coordinates(network, distillation.inputs)
        self._through = Weights(unsquashed(network))
        self._x = self._coordinates.origin.copy()
        self._rate = _STEP_SIZE * distillation.scale / self._sensitivity(network)

    def _sensitivity(self, network: Network) -> float:
        """Return the mean of |dy/dx|_1, by which y moves if each coordinate x moves by 1. Here y is
        an output or, for discrete actions, a score's lead over the mean score."""
        picks = np.eye(network.outputs) - self._distillation.discrete / network.outputs
        gradients = (
            backpropagate(self._through, state[None], picks[None, number % len(picks)])[0]
            for number, state in enumerate(self._distillation.inputs[:_PROBES])
        )
        norms = [np.abs(self._coordinates.gradient(gradient)).sum() for gradient in gradients]
        return float(np.mean(norms)) or 1.0

    def run(self, should_stop: Callable[[], bool]) -> Network:
        """Return the network after another round, with cosine annealing of the learning rate."""
        coordinates, distillation, network_loss = (
            self._coordinates,
            self._distillation,
            self._network_loss,
        )
        network = coordinates.weights.network()
        mean, square = np.zeros_like(self._x), np.zeros_like(self._x)
        for update in range(_UPDATES):
            if should_stop():
                break
            if update % _SEARCH_EVERY == 0:
                network_loss.search(network, _WORST)
            if update and update % _ROLLOUT_EVERY == 0:
                distillation.aggregate(network)
            gradient = self._gradient(network)
            mean += (1 - _BETA_1) * (gradient - mean)
            square += (1 - _BETA_2) * (gradient**2 - square)
            rate = self._rate * (1 + math.cos(math.pi * update / _UPDATES)) / 2
            # The mean's bias towards 0 is left in, as a warm-up.
            self._x -= rate * mean / (np.sqrt(square / (1 - _BETA_2 ** (update + 1))) + _EPSILON)
            coordinates.set(self._x)
            network = coordinates.weights.network()
        return network

    def _gradient(self, network: Network) -> Array:
        self._through.values[:] = self._coordinates.weights.values
        matching = self._distillation.matching_gradient(network, self._through, _BATCH)
        return self._coordinates.gradient(
            matching + self._network_loss.hinge_gradient(network, self._through)
        )
