"""What a network must do by itself: meet the task's properties and, in a repair, stay as it was."""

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
from reqward.train.gradient.anchor import Anchor
from reqward.train.gradient.properties import Region
from reqward.train.reintrainer.rules import failing, query_at

_MARGIN, _MOST_ROOM = 0.03, 6.0  # that is asked for, of a typical output; and at most, times that
_HOLD = 0.1  # the first weight of staying the same, beside the loss of a closed loop
_HINGE = 0.1  # the first weight of the properties in fine-tuning, where matching has 1
_POINTS = 128  # of each region, on which one descent works


class Demands:
    """`network` has the shape of those to come, and `scale` is the size of a typical output."""

    def __init__(
        self,
        prover: Prover,
        network: Network,
        scale: float,
        anchor: Anchor | None,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._scale, self.anchor, self._rng = network, scale, anchor, rng
        named = zip(prover.task.properties, prover.properties, strict=True)
        self._claims = {name: fit(prop, network, {}) for name, prop in named}
        self._regions: dict[Query, Region] = {}
        for claims in self._claims.values():
            self._region(query_at(claims[0]))
        self._hold, self._room = _HOLD, 1.0
        self._weight = 1.0

    def __bool__(self) -> bool:
        return bool(self._regions or self.anchor)

    def _region(self, query: Query) -> Region:
        if query not in self._regions:
            self._regions[query] = Region(query, self._network, self._rng)
            if self.anchor:
                self.anchor.release(self._regions[query])
        return self._regions[query]

    def search(self, network: Network, points: int = _POINTS) -> float:
        """Choose the points for the next descent. Return the worst violation, in typical
        outputs."""
        if self.anchor:
            self.anchor.draw(network)
        excesses = (region.search(network, points) for region in self._regions.values())
        return max(excesses, default=-math.inf) / self._scale

    def loss(self, network: Network) -> tuple[float, Array]:
        margin, weight = _MARGIN * self._room * self._scale, self._weight / self._scale
        parts = [(weight, *region.loss(network, margin)) for region in self._regions.values()]
        parts += [(self._hold, *self.anchor.loss(network))] if self.anchor else []
        return sum(w * value for w, value, _ in parts), np.sum([w * g for w, _, g in parts], axis=0)

    def hinge_gradient(self, network: Network, through: Weights) -> Array:
        """Return the gradient of the properties' loss alone, `through` other activations."""
        margin, weight = _MARGIN * self._room * self._scale, _HINGE * self._weight / self._scale
        gradients = [region.loss(network, margin, through)[1] for region in self._regions.values()]
        return np.asarray(weight * np.sum(gradients, axis=0))

    def insist(self) -> None:
        """Something is still violated."""
        self._hold, self._weight = self._hold / 2, self._weight * 2

    def learn_from(self, proof: Proof) -> None:
        """Attend to the counterexamples from now on. If there are none, and yet no proof, the
        bounds are too wide, so ask for more room. After a proof, try to stay closer to the old
        policy."""
        for answer in proof.requirements:
            if answer.detail and (found := answer.detail["counterexample"]):
                claims = self._claims[answer.spec]
                query = query_at(claims[failing(claims, answer.detail)], answer.detail["depth"])
                self._region(query).remember(found["x"])
        if proof.verdict == "proven":
            self._hold *= 2
        else:
            self._room = min(self._room * (2 if proof.verdict == "unknown" else 1.25), _MOST_ROOM)
