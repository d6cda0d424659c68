"""The loss that keeps a network's outputs near the old ones, where the old policy went."""

from __future__ import annotations

from statistics import fmean

import numpy as np

from reqward.evaluate.episode import Episode
from reqward.evaluate.rollout import Rollouts
from reqward.expr.numeric import Array
from reqward.loop.passes import backpropagate
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.train.gradient.properties import Region

_EPISODES, _POINTS = range(20_000, 20_040), 8192
_LEAST_BATCH, _BATCH_WORK = 384, 2e7  # points; or as many as make this many products with weights
_LOOSE = 0.01  # the weight of a point at which the old policy is no guide
_ROUNDED = 0.005  # the error, as a share of the scale, below which its cost is quadratic
_SHARPNESS = 4.0  # of the softmax by which scores are compared


class Imitation:
    """Keeps a network's outputs near `outputs` on `inputs`, each point by its weight.

    `scale` is the size of a typical output or, for `discrete` actions, of a typical lead.
    """

    def __init__(
        self, inputs: Array, outputs: Array, discrete: bool, rng: np.random.Generator
    ) -> None:
        self.inputs, self._outputs, self._discrete, self._rng = inputs, outputs, discrete, rng
        self._weights, self._rows = np.ones(len(inputs)), np.arange(len(inputs))
        if discrete:
            self.scale = float(np.median(np.ptp(outputs, axis=1))) or 1.0
        else:
            self.scale = float(max(outputs.std(), np.abs(outputs).max() / 4)) or 1.0

    def draw(self, network: Network) -> None:
        """Choose the points for the next descent."""
        size = sum(layer.weight.size for layer in network.layers)
        self._rows = self._rng.permutation(len(self.inputs))[
            : max(_LEAST_BATCH, int(_BATCH_WORK / size))
        ]

    def loss(self, network: Network) -> tuple[float, Array]:
        """An absolute error, unlike a squared one, keeps a change from spreading."""
        inputs, weights = self.inputs[self._rows], self._weights[self._rows, None]
        new, old = network(inputs) / self.scale, self._outputs[self._rows] / self.scale
        if self._discrete:  # only the scores' order matters, and most where they are close
            new, old = (_softmax(_SHARPNESS * scores) for scores in (new, old))
        lengths = np.hypot(new - old, _ROUNDED)
        slopes = weights * (new - old) / lengths / lengths.size
        if self._discrete:
            slopes = _SHARPNESS * new * (slopes - (slopes * new).sum(axis=1, keepdims=True))
        gradient = backpropagate(Weights(network), inputs, slopes / self.scale)[0]
        return float((weights * (lengths - _ROUNDED)).mean()), gradient


class Anchor(Imitation):
    """Imitates a policy along its own episodes, and only loosely where those failed."""

    def __init__(self, rollouts: Rollouts, policy: Policy, rng: np.random.Generator) -> None:
        self._rollouts = rollouts
        episodes = rollouts.run(policy, _EPISODES, record=len(_EPISODES))
        self._earned = _return(episodes)
        visited = np.array([row for episode in episodes for row in episode.observations], float)
        good = [
            bool(episode.outcome and episode.outcome.safe and episode.outcome.target)
            for episode in episodes
            for _ in episode.observations
        ]
        chosen = rng.choice(len(visited), _POINTS, p=_rarity(visited))
        # A changed policy goes elsewhere, so keep it the same nearby too.
        inputs = rng.normal(
            visited[chosen], visited.std(axis=0) * 0.2 * rng.random((_POINTS, 1)) ** 2
        )
        super().__init__(inputs, policy.network(inputs), rollouts.discrete, rng)
        self._weights = np.where(np.take(good, chosen), 1.0, _LOOSE)

    def release(self, region: Region) -> None:
        """Hold only loosely where a property has its say."""
        self._weights[region.covers(self.inputs)] = _LOOSE

    def return_lost(self, policy: Policy) -> float:
        """Return the share of the old return that a new policy loses, from the same starts."""
        earned = _return(self._rollouts.run(policy, _EPISODES))
        return (self._earned - earned) / (abs(self._earned) or 1.0)


def _softmax(scores: Array) -> Array:
    return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)))


def _return(episodes: list[Episode]) -> float:
    """Without shaping, this is the environment's own return."""
    return fmean(episode.shaped_return for episode in episodes)


def _rarity(points: Array) -> Array:
    """Return chances that are even over the cells of a grid, not over time. A settled loop
    spends most steps in one place, but it is on the way there that a change does harm."""
    cells = np.floor(points / (points.std(axis=0) / 4 + 1e-12))
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    return np.asarray(1 / counts[cell] / len(counts))
