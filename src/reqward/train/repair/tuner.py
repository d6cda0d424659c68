"""Gradient steps on the sum of a repair's losses, whose weights follow what the prover says."""

from __future__ import annotations

import time

import numpy as np
import torch
from torch import Tensor

from reqward.check.proof import Prover
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.query.property import fit
from reqward.query.query import Query
from reqward.train.reintrainer.rules import failing, query_at
from reqward.train.repair.anchor import Anchor
from reqward.train.repair.episodes import Episodes
from reqward.train.repair.regions import Region
from reqward.train.tensors import TensorNetwork

_STEPS, _RATE = 100, 0.03
_OUTPUT_MARGIN = 0.03  # of a typical output
_SPEC_MARGIN = 0.1  # of the greatest margin seen
_MOST_ROOM = 6.0  # times those margins


class Tuner:
    def __init__(
        self, prover: Prover, policy: Policy, anchor: Anchor, rng: np.random.Generator
    ) -> None:
        task, self._original, self._anchor, self._rng = prover.task, policy.network, anchor, rng
        self.network = TensorNetwork(policy.network)
        self._episodes = Episodes(task, rng) if prover.closed_loop else None
        if self._episodes and anchor.worthless:
            self.network.loosen(anchor.inputs)
        self._claims = {
            name: fit(prop, policy.network, {})
            for name, prop in zip(task.properties, prover.properties, strict=True)
        }
        self._regions: dict[Query, Region] = {}
        for claims in self._claims.values():
            self._region(query_at(claims[0]))
        self._hold = 0.1 if prover.closed_loop else 4.0  # the weight of staying the same
        self._room, self._contraction = 1.0, 0.0

    def _region(self, query: Query) -> Region:
        if query not in self._regions:
            self._regions[query] = Region(query, self._original, self._rng)
            self._anchor.release(self._regions[query])
        return self._regions[query]

    def heed(self, proof: Proof) -> None:
        """Attend to the counterexamples from now on. If there are none, and yet no proof, the
        bounds are too wide: ask for more room, and for a loop that contracts."""
        if self._episodes and proof.counterexample:
            self._episodes.remember(proof.counterexample)
        for answer in proof.requirements:
            if answer.detail and (found := answer.detail["counterexample"]):
                claims = self._claims[answer.spec]
                query = query_at(claims[failing(claims, answer.detail)], answer.detail["depth"])
                self._region(query).remember(found["x"])
        if proof.verdict == "proven":
            self._hold *= 2
        else:
            self._room = min(self._room * (2 if proof.verdict == "unknown" else 1.25), _MOST_ROOM)
        if proof.verdict == "unknown":
            self._contraction = 2 * self._contraction or 0.3

    def tune(self, deadline: float) -> float:
        """Take one round of steps. Return the worst violation that is left in the samples."""
        groups = self.network.parameter_groups(_RATE)
        parameters = [parameter for group in groups for parameter in group["params"]]
        optimiser = torch.optim.Adam(groups, betas=(0.8, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
        for step in range(_STEPS + 1):
            loss, worst, done = self._loss()
            if (done and step) or step == _STEPS or time.monotonic() > deadline:
                break
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            for parameter in parameters:
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()
            schedule.step()
        if worst > 0:
            self._hold /= 4
        return worst

    def _loss(self) -> tuple[Tensor, float, bool]:
        """Return the loss, the worst violation, and whether more steps would gain nothing."""
        network, scale = self.network, self._anchor.scale
        loss, worst, roomy = self._hold * self._anchor.loss(network), -np.inf, False
        for region in self._regions.values():
            hinge, excess = region.loss(network, _OUTPUT_MARGIN * self._room * scale)
            loss, worst = loss + hinge / scale, max(worst, excess / scale)
        if self._episodes:
            share = _SPEC_MARGIN * self._room
            hinge, excess, roomy = self._episodes.loss(network, share, self._contraction)
            loss, worst = loss + hinge, max(worst, excess)
        return loss, worst, roomy and not self._regions and not self._contraction
