"""The loss that keeps a network's outputs near the old ones, where the old policy went."""

from __future__ import annotations

from statistics import fmean

import numpy as np
from torch import Tensor

from reqward.evaluate.rollout import Episode, Rollouts
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.train.repair.regions import Region
from reqward.train.tensors import TensorNetwork, tensor

_EPISODES, _POINTS, _BATCH = range(20_000, 20_040), 8192, 256
_LOOSE = 0.01  # the weight of a point at which the old policy is no guide


class Anchor:
    """`scale` is the size of a typical output or, for discrete actions, of a typical lead.
    The old policy is `worthless` if it failed every episode."""

    def __init__(self, rollouts: Rollouts, policy: Policy, rng: np.random.Generator) -> None:
        self._rollouts, self._rng = rollouts, rng
        episodes = rollouts.run(policy, _EPISODES, record=len(_EPISODES))
        self._earned = self._return(episodes)
        visited = np.array([row for episode in episodes for row in episode.observations])
        good = [
            bool(episode.outcome and episode.outcome.safe and episode.outcome.target)
            for episode in episodes
            for _ in episode.observations
        ]
        self.worthless = not any(good)
        chosen = rng.choice(len(visited), _POINTS, p=_rarity(visited))
        self._weights = np.where(np.take(good, chosen), 1.0, _LOOSE)
        # A changed policy goes elsewhere, so keep it the same nearby too.
        spread = visited.std(axis=0) * 0.2 * rng.random((_POINTS, 1)) ** 2
        self.inputs = rng.normal(visited[chosen], spread)
        self._outputs = outputs = policy.network(self.inputs)
        if rollouts.discrete:
            self.scale = float(np.median(np.ptp(outputs, axis=1))) or 1.0
        else:
            self.scale = float(max(outputs.std(), np.abs(outputs).max() / 4)) or 1.0

    def release(self, region: Region) -> None:
        """Hold only loosely where a property has its say."""
        self._weights[region.covers(self.inputs)] = _LOOSE

    def loss(self, network: TensorNetwork) -> Tensor:
        """An absolute error, unlike a squared one, keeps a change from spreading."""
        rows = self._rng.integers(_POINTS, size=_BATCH)
        new, old = network(tensor(self.inputs[rows])), tensor(self._outputs[rows])
        if self._rollouts.discrete:  # only the scores' order matters, and most where they are close
            new, old = ((scores * 4 / self.scale).softmax(1) for scores in (new, old))
        error = (new - old).abs().mean(1) / (1 if self._rollouts.discrete else self.scale)
        return (error * tensor(self._weights[rows])).mean()

    def return_lost(self, policy: Policy) -> float:
        """Return the share of the old return that a new policy loses, from the same starts."""
        earned = self._return(self._rollouts.run(policy, _EPISODES))
        return (self._earned - earned) / (abs(self._earned) or 1.0)

    def _return(self, episodes: list[Episode]) -> float:
        """Without shaping, this is the environment's own return."""
        return fmean(episode.shaped_return for episode in episodes)


def _rarity(points: Array) -> Array:
    """Return chances that are even over the cells of a grid, not over time. A settled loop
    spends most steps in one place, but it is on the way there that a change does harm."""
    cells = np.floor(points / (points.std(axis=0) / 4 + 1e-12))
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    return np.asarray(1 / counts[cell] / len(counts))
