"""Descends on a network's losses, and attacks it for the episodes that it should be trained on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.episodes import Scenarios
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.train.gradient.bounds import BoundsLoss
from reqward.train.gradient.descent import Point, minimise
from reqward.train.gradient.networks import Coordinates
from reqward.train.gradient.problem import Problem

_SAMPLED, _REFINED = 128, 16  # episodes of an attack
_REACHES = (1.0, 0.3, 0.1)  # of its steps along the gradient, as shares of each range
_ROOMY = 0.1  # the margin of the bounds, in units, at which they are tight enough


@dataclass(frozen=True)
class Attacked:
    """The worst episodes that were found, the worst first."""

    scenarios: Scenarios
    room: Array  # of each atom, at its worst
    value: float  # the mean loss of those that were sampled
    failing: float  # their share


def attack(problem: Problem, network: Network, known: Scenarios) -> Attacked:
    """Sample starts and disturbances, and move the worst down the gradient of their margins."""
    weights, sampler, claimed = Weights(network), problem.sampler, problem.requirements.claimed
    scenarios = known.join(sampler.extremes(_SAMPLED - known.size % 16))
    sampled = problem.evaluate(problem.batch(weights, scenarios, problem.exact))
    room = sampled.room
    worst = _worst(room[claimed], _REFINED)
    batch = problem.batch(weights, moved := scenarios.take(worst), problem.smooth, gradient=True)
    spare, problem.requirements.spare = problem.requirements.spare, np.ones(len(room))
    for reach in _REACHES:
        problem.evaluate(batch)
        batch.load(moved := sampler.along(moved, batch.gradient()[1], reach))
        scenarios = scenarios.join(moved)
    problem.requirements.spare = spare
    refined = scenarios.take(slice(room.shape[1], None))
    room = np.hstack([room, problem.evaluate(problem.batch(weights, refined, problem.exact)).room])
    failing = float((sampled.room[claimed] <= 0).any(axis=0).mean())
    return Attacked(
        scenarios.take(_worst(room[claimed], _REFINED)), room.min(axis=1), sampled.value, failing
    )


def _worst(room: Array, count: int) -> Array:
    """Return the episodes that are the worst for some atom, the worst atom's first."""
    by_atom = np.argsort(room, axis=1)[np.argsort(room.min(axis=1))]
    return np.array([*dict.fromkeys(by_atom[:, :count].T.ravel().tolist())][:count])


OwnLoss = Callable[[Network], tuple[float, Array]]
"""A loss of a network by itself: its value, and its gradient."""


def descend(
    network: Network, inputs: Array, loss: OwnLoss, iterations: int, late: Callable[[], bool]
) -> Network:
    """Return a network with a lower loss. `inputs` are a sample of what it is fed."""
    coordinates = Coordinates(network, inputs)

    def objective(x: Array) -> Point:
        coordinates.set(x)
        value, gradient = loss(coordinates.weights.network())
        return Point(value, lambda: coordinates.gradient(gradient))

    coordinates.set(minimise(objective, coordinates.origin, iterations, late)[0])
    return coordinates.weights.network()


def fit(
    problem: Problem,
    network: Network,
    scenarios: Scenarios,
    iterations: int,
    late: Callable[[], bool],
    boxes: Sequence[Array] = (),
    steps: int | None = None,
    own: OwnLoss | None = None,
) -> tuple[Network, float]:
    """Return a network with a lower loss on these episodes, or their first `steps`, and on the
    bounds of these boxes; and that loss."""
    coordinates = Coordinates(network, problem.inputs(network, scenarios))
    batch = problem.batch(coordinates.weights, scenarios, problem.smooth, gradient=True)
    if boxes:
        bounds = BoundsLoss(problem, coordinates.weights, *problem.extent(network, scenarios))

    def objective(x: Array) -> Point:
        coordinates.set(x)
        outcome, found = problem.evaluate(batch, steps), [bounds(box) for box in boxes]

        value, others = own(coordinates.weights.network()) if own else (0.0, 0.0)

        def gradient() -> Array:
            by_bounds = sum(bound.gradient for bound in found) / max(len(found), 1)
            return coordinates.gradient(batch.gradient()[0] / scenarios.size + by_bounds + others)

        value += outcome.value + sum(bound.value for bound in found) / max(len(found), 1)
        return Point(value, gradient, bool(found) and min(b.room for b in found) > _ROOMY)

    x, value = minimise(objective, coordinates.origin, iterations, late)
    coordinates.set(x)
    return coordinates.weights.network(), value
