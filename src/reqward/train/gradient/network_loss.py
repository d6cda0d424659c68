"""The losses that need no closed loop: the properties' hinges and, in a repair, distillation."""

from __future__ import annotations

import math

import numpy as np

from reqward.check.proof import Prover
from reqward.evidence.verdict import Proof
from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.query.property import fit
from reqward.query.query import Query
from reqward.sets.tables import Weights
from reqward.train.gradient.distillation import Distillation
from reqward.train.gradient.hinge import PropertyHinge
from reqward.train.gradient.networks import LossAndGradient
from reqward.train.reintrainer.rules import failing, query_at

_MARGIN = 0.03  # of the hinges at first, in typical outputs
_MOST_MARGIN_FACTOR = 6.0
_MARGIN_GROWTH = {"unknown": 2, "falsified": 1.25}  # after a proof with this verdict
_DISTILLATION_WEIGHT = 0.1  # at first, beside the loss of a closed loop
_FINE_TUNING_WEIGHT = 0.1  # of the hinges at first, beside a matching loss of weight 1
_POINTS = 128  # of each hinge, on which one descent works


class NetworkLoss:
    """A weighted sum of those losses, whose weights adapt as in a penalty method.

    `network` has the shape of those to come, and `scale` is the size of a typical output. It is
    false if the sum has no terms.
    """

    def __init__(
        self,
        prover: Prover,
        network: Network,
        scale: float,
        distillation: Distillation | None,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._scale, self._rng = network, scale, rng
        self._distillation = distillation
        named = zip(prover.task.properties, prover.properties, strict=True)
        self._claims = {name: fit(prop, network, {}) for name, prop in named}
        self._hinges: dict[Query, PropertyHinge] = {}
        for claims in self._claims.values():
            self._hinge(query_at(claims[0]))
        self._distillation_weight, self._hinge_weight = _DISTILLATION_WEIGHT, 1.0
        self._margin_factor = 1.0

    def __bool__(self) -> bool:
        return bool(self._hinges or self._distillation)

    def _hinge(self, query: Query) -> PropertyHinge:
        if query not in self._hinges:
            self._hinges[query] = PropertyHinge(query, self._network, self._rng)
            if self._distillation:
                self._distillation.downweight_violations(self._hinges[query])
        return self._hinges[query]

    @property
    def _margin(self) -> float:
        return _MARGIN * self._margin_factor * self._scale

    def search(self, network: Network, points: int = _POINTS) -> float:
        """Choose the points for the next descent. Return the worst violation of a property, in
        typical outputs, which is positive only if one was found."""
        if self._distillation:
            self._distillation.draw(network)
        violations = (hinge.search(network, points) for hinge in self._hinges.values())
        return max(violations, default=-math.inf) / self._scale

    def __call__(self, network: Network) -> LossAndGradient:
        weight = self._hinge_weight / self._scale
        terms = [(weight, hinge.loss(network, self._margin)) for hinge in self._hinges.values()]
        if self._distillation:
            terms.append((self._distillation_weight, self._distillation.loss(network)))
        return LossAndGradient(
            sum(w * term.value for w, term in terms),
            np.sum([w * term.gradient for w, term in terms], axis=0),
        )

    def hinge_gradient(self, network: Network, through: Weights) -> Array:
        """Return the gradient of the hinges alone, backpropagated `through` other activations."""
        weight = _FINE_TUNING_WEIGHT * self._hinge_weight / self._scale
        losses = [hinge.loss(network, self._margin, through) for hinge in self._hinges.values()]
        return np.asarray(weight * np.sum([loss.gradient for loss in losses], axis=0))

    def reweight(self) -> None:
        """Shift weight from distillation to the properties, since a violation remains."""
        self._distillation_weight /= 2
        self._hinge_weight *= 2

    def learn_from(self, proof: Proof) -> None:
        """Add the proof's counterexamples to the hinges' points. If it failed, ask for a larger
        margin; if it succeeded, try to stay closer to the old policy."""
        for answer in proof.requirements:
            if answer.detail and (found := answer.detail["counterexample"]):
                claims = self._claims[answer.spec]
                query = query_at(claims[failing(claims, answer.detail)], answer.detail["depth"])
                self._hinge(query).remember(found["x"])
        if proof.verdict == "proven":
            self._distillation_weight *= 2
        else:
            grown = self._margin_factor * _MARGIN_GROWTH[proof.verdict]
            self._margin_factor = min(grown, _MOST_MARGIN_FACTOR)
