"""Repairs a policy while it learns, so that it finds its best way round what is forbidden."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn.utils import get_total_norm

from reqward.policy.network import Layer, Network
from reqward.query.query import Query
from reqward.sets.tables import Weights
from reqward.train.actions import Bounds, stretch
from reqward.train.gradient.properties import Region
from reqward.train.sb3.actor import layer_names
from reqward.train.sb3.export import to_network

_EVERY, _STRENGTH = 10, 2.0  # one in so many updates is steered, by so many times its length
_SAMPLES = 256
_MARGIN = 0.1  # of half the action's range


class Steering:
    """Adds the slope of the properties' hinge loss to the learner's own."""

    def __init__(self, model: BaseAlgorithm, bounds: Bounds | None, seed: int) -> None:
        self._model, self._bounds, self._rng = model, bounds, np.random.default_rng([seed, 3])
        self._margin = _MARGIN * (float(stretch(bounds)[1].min()) if bounds else 0.1)
        named = dict(model.policy.named_parameters())
        self._layers = [(named[f"{n}.weight"], named[f"{n}.bias"]) for n in layer_names(named)]
        self._regions: dict[Query, Region] = {}
        self._updates = 0
        learner: Any = getattr(model.policy, "actor", model.policy)
        learner.optimizer.register_step_pre_hook(self._before_update)

    def aim(self, queries: Iterable[Query]) -> None:
        """Steer clear of these violations from now on, with the present normalisation."""
        network = self._network = to_network(self._model, self._bounds)
        first = self._layers[0][0].detach().numpy()
        self._first = next(
            i for i, x in enumerate(network.layers) if np.array_equal(x.weight, first)
        )
        self._regions = {
            query: self._regions.get(query) or Region(query, network, self._rng, _SAMPLES)
            for query in queries
        }

    def _before_update(self, *_: object) -> None:
        self._updates += 1
        if self._updates % _EVERY or not self._regions:
            return
        network = self._present()
        for region in self._regions.values():
            region.search(network)
        gradient = np.sum(
            [r.loss(network, self._margin)[1] for r in self._regions.values()], axis=0
        )
        by_layer = Weights(network).split(gradient)[self._first : self._first + len(self._layers)]
        slopes = [
            torch.as_tensor(part, dtype=torch.float32) for layer in by_layer for part in layer
        ]
        parameters = [parameter for layer in self._layers for parameter in layer]
        own = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if (length := get_total_norm(slopes)) > 0:
            factor = _STRENGTH * float(get_total_norm(own) / length)
            for total, slope in zip(own, slopes, strict=True):
                total.add_(slope, alpha=factor)

    def _present(self) -> Network:
        """Return the network that `aim` saw, with the learner's weights as they are now."""
        layers = [*self._network.layers]
        for position, parameters in enumerate(self._layers, self._first):
            weight, bias = (part.detach().double().numpy() for part in parameters)
            layers[position] = Layer(weight, bias, layers[position].activation)
        return Network(tuple(layers))
