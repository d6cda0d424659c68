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
from reqward.train.gradient.anchor import Anchor
from reqward.train.gradient.demands import Demands
from reqward.train.gradient.networks import Coordinates, unsquashed

_UPDATES = 300  # of one round
_BATCH, _WORST = 128, 32  # states of one update; points of each property's region
_SEARCH_EVERY, _VISIT_EVERY = 10, 50  # updates between searches of the regions; between rollouts
_STRIDE = 3.0  # typical outputs, by which an update would move one if all its parts agreed
_PROBES = 16  # states at which that is measured
_MOMENTUM, _MEMORY = 0.9, 0.99  # Adam's decay rates, beta 1 and beta 2
_EPSILON = 1e-12


class FineTuning:
    """Minimises the anchor's matching loss plus the properties' hinge loss, from `network`."""

    def __init__(self, network: Network, anchor: Anchor, demands: Demands) -> None:
        self._anchor, self._demands = anchor, demands
        self._coordinates = Coordinates(network, anchor.inputs)
        self._through = Weights(unsquashed(network))
        self._x = self._coordinates.origin.copy()
        self._rate = _STRIDE * anchor.scale / self._steepness(network)

    def _steepness(self, network: Network) -> float:
        """Return the mean of |dy/dx|_1, by which y moves if each coordinate x moves by 1. Here y is
        an output or, for discrete actions, a score's lead over the mean score."""
        picks = np.eye(network.outputs) - self._anchor.discrete / network.outputs
        gradients = (
            backpropagate(self._through, state[None], picks[None, number % len(picks)])[0]
            for number, state in enumerate(self._anchor.inputs[:_PROBES])
        )
        norms = [np.abs(self._coordinates.gradient(gradient)).sum() for gradient in gradients]
        return float(np.mean(norms)) or 1.0

    def run(self, late: Callable[[], bool]) -> Network:
        """Return the network after another round, in which the rate falls to 0 along a cosine."""
        coordinates, anchor, demands = self._coordinates, self._anchor, self._demands
        network = coordinates.weights.network()
        mean, square = np.zeros_like(self._x), np.zeros_like(self._x)
        for update in range(_UPDATES):
            if late():
                break
            if update % _SEARCH_EVERY == 0:
                demands.search(network, _WORST)
            if update and update % _VISIT_EVERY == 0:
                anchor.visit(network)
            gradient = self._gradient(network)
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            rate = self._rate * (1 + math.cos(math.pi * update / _UPDATES)) / 2
            # The mean's bias towards 0 is left in, as a warm-up.
            self._x -= rate * mean / (np.sqrt(square / (1 - _MEMORY ** (update + 1))) + _EPSILON)
            coordinates.set(self._x)
            network = coordinates.weights.network()
        return network

    def _gradient(self, network: Network) -> Array:
        self._through.values[:] = self._coordinates.weights.values
        matching = self._anchor.matching_gradient(network, self._through, _BATCH)
        return self._coordinates.gradient(
            matching + self._demands.hinge_gradient(network, self._through)
        )
