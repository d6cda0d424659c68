"""Adds the properties' hinge loss to a learner's updates, so that the policy meets them while it
can still adapt the rest of its behaviour."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn.utils import get_total_norm

from reqward.policy.network import Layer, Network
from reqward.query.query import Query
from reqward.sets.tables import Weights
from reqward.train.actions import Bounds, stretch
from reqward.train.gradient.hinge import PropertyHinge
from reqward.train.sb3.actor import layer_names
from reqward.train.sb3.export import to_network

_EVERY, _STRENGTH = 10, 2.0
_SAMPLES = 256  # points, among which the worst are looked for
_MARGIN = 0.1  # of half the action's range, or else of a typical score
_TYPICAL_SCORE = 0.1


class PropertyGradient:
    """In one of `_EVERY` updates, the actor's gradient g becomes g + `_STRENGTH` |g| h / |h|, where
    h is the gradient of the falsified properties' hinges. It hooks into the actor's optimiser."""

    def __init__(self, model: BaseAlgorithm, bounds: Bounds | None, seed: int) -> None:
        self._model, self._bounds, self._rng = model, bounds, np.random.default_rng([seed, 3])
        self._margin = _MARGIN * (float(stretch(bounds)[1].min()) if bounds else _TYPICAL_SCORE)
        named = dict(model.policy.named_parameters())
        self._layers = [(named[f"{n}.weight"], named[f"{n}.bias"]) for n in layer_names(named)]
        self._hinges: dict[Query, PropertyHinge] = {}
        self._updates = 0
        actor = getattr(model.policy, "actor", model.policy)
        actor.optimizer.register_step_pre_hook(self._before_update)

    def set_queries(self, queries: Iterable[Query]) -> None:
        """Penalise these queries' violations from now on, under the present normalisation."""
        network = self._network = to_network(self._model, self._bounds)
        first = self._layers[0][0].detach().numpy()
        self._first = next(
            i for i, x in enumerate(network.layers) if np.array_equal(x.weight, first)
        )
        self._hinges = {
            query: self._hinges.get(query) or PropertyHinge(query, network, self._rng, _SAMPLES)
            for query in queries
        }

    def _before_update(self, *_: object) -> None:
        self._updates += 1
        if self._updates % _EVERY or not self._hinges:
            return
        network = self._current_network()
        for hinge in self._hinges.values():
            hinge.search(network)
        gradient = np.sum(
            [h.loss(network, self._margin).gradient for h in self._hinges.values()], axis=0
        )
        by_layer = Weights(network).split(gradient)[self._first : self._first + len(self._layers)]
        extra = [torch.as_tensor(part, dtype=torch.float32) for layer in by_layer for part in layer]
        parameters = [parameter for layer in self._layers for parameter in layer]
        own = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if (length := get_total_norm(extra)) > 0:
            factor = _STRENGTH * float(get_total_norm(own) / length)
            for total, part in zip(own, extra, strict=True):
                total.add_(part, alpha=factor)

    def _current_network(self) -> Network:
        """Return the network that `set_queries` saw, with the learner's weights as they are now."""
        layers = [*self._network.layers]
        for position, parameters in enumerate(self._layers, self._first):
            weight, bias = (part.detach().double().numpy() for part in parameters)
            layers[position] = Layer(weight, bias, layers[position].activation)
        return Network(tuple(layers))
