"""Distillation: the loss that keeps a repaired network near the old one, on visited states."""

from __future__ import annotations

import math

import numpy as np

from reqward.evaluate.episode import Episode
from reqward.evaluate.rollout import Rollouts
from reqward.expr.numeric import Array, Indices
from reqward.loop.passes import backpropagate
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.policy.write import write_network
from reqward.sets.tables import Weights
from reqward.train.gradient.hinge import PropertyHinge
from reqward.train.gradient.networks import LossAndGradient

_EPISODES = range(20_000, 20_040)  # the seeds of the old policy's episodes
_POINTS = 8192
_LEAST_BATCH, _BATCH_WORK = 384, 2e7  # points; or as many as make this many products with weights
_ROLLOUT_SEEDS = 30_000, 2**20  # their range, apart from those of every evaluation
_ROLLOUT_STEPS, _REPLACED_POINTS = 2000, 1024  # of one round of DAgger
_BY_TIME = 0.25  # the share of those points that is drawn evenly over time, and not over space
_SCATTER = 0.2  # the widest spread of points around a visited state, in standard deviations
_LOW_WEIGHT = 0.01  # the weight of a point at which the old policy is no guide
_SMOOTHING = 0.005  # the error, as a share of the scale, below which its cost is quadratic
_SHARPNESS = 4.0  # of the softmax by which scores are compared
_CELLS_PER_DEVIATION = 4  # of the grid on which the density of states is estimated


class Imitation:
    """Weighted regression on `outputs` (point, output) at `inputs` (point, input).

    `scale` is the size of a typical output or, for `discrete` actions, the typical difference
    between the greatest score and the least.
    """

    def __init__(
        self, inputs: Array, outputs: Array, discrete: bool, rng: np.random.Generator
    ) -> None:
        self.inputs, self._outputs, self.discrete, self._rng = inputs, outputs, discrete, rng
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

    def loss(self, network: Network) -> LossAndGradient:
        """Return the Charbonnier loss mean(w (sqrt(e^2 + eps^2) - eps)) of the errors e. Unlike a
        squared error, it prefers a large local change to a small one everywhere."""
        inputs, weights = self.inputs[self._rows], self._weights[self._rows, None]
        new, old = self._compared(network, self._rows)
        lengths = np.hypot(new - old, _SMOOTHING)
        by_outputs = weights * (new - old) / lengths / lengths.size
        if self.discrete:  # back through the softmax
            by_outputs = (
                _SHARPNESS * new * (by_outputs - (by_outputs * new).sum(axis=1, keepdims=True))
            )
        gradient = backpropagate(Weights(network), inputs, by_outputs / self.scale)[0]
        return LossAndGradient(float((weights * (lengths - _SMOOTHING)).mean()), gradient)

    def _compared(self, network: Network, rows: Indices) -> tuple[Array, Array]:
        """Return the new outputs and the old ones at these points, in typical outputs."""
        new, old = network(self.inputs[rows]) / self.scale, self._outputs[rows] / self.scale
        if self.discrete:  # only the scores' order matters, and most where they are close
            return _softmax(_SHARPNESS * new), _softmax(_SHARPNESS * old)
        return new, old


class Distillation(Imitation):
    """Imitates a policy along its own episodes, with little weight on those that failed."""

    def __init__(self, rollouts: Rollouts, policy: Policy, rng: np.random.Generator) -> None:
        self._rollouts, self._old, self._hinges = rollouts, policy.network, list[PropertyHinge]()
        episodes = rollouts.run(policy, _EPISODES, record=len(_EPISODES))
        visited = _observations(episodes)
        self._rollout_episodes = min(
            math.ceil(_ROLLOUT_STEPS * len(episodes) / len(visited)), len(episodes)
        )
        good = [
            bool(episode.outcome and episode.outcome.safe and episode.outcome.target)
            for episode in episodes
            for _ in episode.observations
        ]
        chosen = rng.choice(len(visited), _POINTS, p=_inverse_density(visited))
        inputs = _around(visited, chosen, rng)
        super().__init__(inputs, policy.network(inputs), rollouts.discrete, rng)
        self._weights = np.where(np.take(good, chosen), 1.0, _LOW_WEIGHT)

    def downweight_violations(self, hinge: PropertyHinge) -> None:
        """Give little weight to the points at which the old policy violates this property."""
        self._hinges.append(hinge)
        self._weights[hinge.violated(self._old, self.inputs)] = _LOW_WEIGHT

    def aggregate(self, network: Network) -> None:
        """Replace some points by states that this network reaches, labelled by the old policy."""
        rng, policy = self._rng, Policy(write_network(network, with_head=True))
        seeds = rng.integers(*_ROLLOUT_SEEDS, self._rollout_episodes).tolist()
        visited = _observations(self._rollouts.run(policy, seeds, record=len(seeds)))
        probabilities = (1 - _BY_TIME) * _inverse_density(visited) + _BY_TIME / len(visited)
        inputs = _around(visited, rng.choice(len(visited), _REPLACED_POINTS, p=probabilities), rng)
        rows = rng.choice(_POINTS, _REPLACED_POINTS, replace=False)
        self.inputs[rows], self._outputs[rows], self._weights[rows] = inputs, self._old(inputs), 1.0
        for hinge in self._hinges:
            self._weights[rows[hinge.violated(self._old, inputs)]] = _LOW_WEIGHT

    def matching_gradient(self, network: Network, through: Weights, count: int) -> Array:
        """Return the gradient of the matching loss (Auer, Herbster and Warmuth, 1995) on `count`
        random points. Its derivative by an output's pre-activation is that output's error, so it
        is taken `through` the same weights without the outputs' squashing."""
        rows = self._rng.integers(len(self.inputs), size=count)
        new, old = self._compared(network, rows)
        errors = self._weights[rows, None] * (new - old)
        return backpropagate(through, self.inputs[rows], errors / self.scale / count)[0]


def _softmax(scores: Array) -> Array:
    return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)))


def _observations(episodes: list[Episode]) -> Array:
    return np.array([row for episode in episodes for row in episode.observations], float)


def _around(visited: Array, chosen: Indices, rng: np.random.Generator) -> Array:
    """Return a point near each chosen state, since a changed policy goes a little elsewhere."""
    spread = visited.std(axis=0) * _SCATTER * rng.random((len(chosen), 1)) ** 2
    return np.asarray(rng.normal(visited[chosen], spread))


def _inverse_density(points: Array) -> Array:
    """Return probabilities (point,) that are uniform over the occupied cells of a grid. A loop
    spends most steps at its equilibrium, but it is in the transient that a change does harm."""
    cells = np.floor(points / (points.std(axis=0) / _CELLS_PER_DEVIATION + 1e-12))
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    return np.asarray(1 / counts[cell] / len(counts))
