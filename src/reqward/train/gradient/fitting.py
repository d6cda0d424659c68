"""The two halves of adversarial training: the attack finds the worst episodes, and the fit lowers
the loss on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.loop.episodes import Scenarios
from reqward.native.memory import LANES
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.train.gradient.bounds import BoundsLoss
from reqward.train.gradient.lbfgs import ObjectiveValue, minimise
from reqward.train.gradient.networks import Coordinates, LossAndGradient
from reqward.train.gradient.problem import ControlProblem

_SAMPLED, _REFINED = 128, 16  # episodes of an attack
_STEP_SIZES = (1.0, 0.3, 0.1)  # of its steps along the gradient, as shares of each range
_TIGHT_ENOUGH = 0.1  # the robustness of the bounds, in units, at which a fit ends

LossFunction = Callable[[Network], LossAndGradient]
"""A loss that depends on the network alone, and not on its episodes."""


@dataclass(frozen=True)
class AttackResult:
    scenarios: Scenarios  # the worst that were found, the worst first
    robustness: Array  # (atom,): the least over all episodes
    failure_rate: float  # of the episodes before they were refined


class Fitted(NamedTuple):
    network: Network
    loss: float


def attack(problem: ControlProblem, network: Network, known: Scenarios) -> AttackResult:
    """Sample starts and disturbances beside the `known` ones, and refine the worst by projected
    gradient ascent on the loss."""
    weights, sampler, loss = Weights(network), problem.sampler, problem.requirements
    scenarios = known.join(sampler.extremes(_SAMPLED - known.size % LANES))
    sampled = problem.evaluate(problem.batch(weights, scenarios, problem.exact)).robustness
    moved = scenarios.take(_worst(sampled[loss.claimed], _REFINED))
    batch = problem.batch(weights, moved, problem.smooth, gradient=True)
    # Ask for the goal's own margin, so that episodes that pass have a gradient too.
    usual, loss.wanted_margins = loss.wanted_margins, np.ones(len(sampled))
    for step_size in _STEP_SIZES:
        problem.evaluate(batch)
        batch.load(moved := sampler.along(moved, batch.gradient()[1], step_size))
        scenarios = scenarios.join(moved)
    loss.wanted_margins = usual
    refined = problem.batch(weights, scenarios.take(slice(sampled.shape[1], None)), problem.exact)
    robustness = np.hstack([sampled, problem.evaluate(refined).robustness])
    return AttackResult(
        scenarios.take(_worst(robustness[loss.claimed], _REFINED)),
        robustness.min(axis=1),
        float((sampled[loss.claimed] <= 0).any(axis=0).mean()),
    )


def _worst(robustness: Array, count: int) -> Indices:
    """Return `count` episodes: each atom's worst, then each atom's second worst, and so on. The
    atoms take their turns from the least robust up. `robustness` is (atom, episode)."""
    by_atom = np.argsort(robustness, axis=1)[np.argsort(robustness.min(axis=1))]
    return np.array([*dict.fromkeys(by_atom[:, :count].T.ravel().tolist())][:count])


def descend(
    network: Network,
    inputs: Array,
    loss: LossFunction,
    iterations: int,
    should_stop: Callable[[], bool],
) -> Network:
    """Return a network with a lower loss, by L-BFGS. `inputs` (sample, input) set the scales."""
    coordinates = Coordinates(network, inputs)

    def objective(x: Array) -> ObjectiveValue:
        coordinates.set(x)
        value, gradient = loss(coordinates.weights.network())
        return ObjectiveValue(value, lambda: coordinates.gradient(gradient))

    coordinates.set(minimise(objective, coordinates.origin, iterations, should_stop)[0])
    return coordinates.weights.network()


def fit(
    problem: ControlProblem,
    network: Network,
    scenarios: Scenarios,
    iterations: int,
    should_stop: Callable[[], bool],
    boxes: Sequence[Array] = (),
    steps: int | None = None,
    extra: LossFunction | None = None,
) -> Fitted:
    """Minimise by L-BFGS the mean loss of these episodes, or of their first `steps`, plus the mean
    loss of the enclosures of `boxes`, plus the `extra` loss."""
    coordinates = Coordinates(network, problem.inputs(network, scenarios))
    batch = problem.batch(coordinates.weights, scenarios, problem.smooth, gradient=True)
    if boxes:
        box_loss = BoundsLoss(problem, coordinates.weights, *problem.extent(network, scenarios))
    box_count = max(len(boxes), 1)

    def objective(x: Array) -> ObjectiveValue:
        coordinates.set(x)
        episodes, bounds = problem.evaluate(batch, steps), [box_loss(box) for box in boxes]
        value, of_extra = extra(coordinates.weights.network()) if extra else (0.0, 0.0)

        def gradient() -> Array:
            of_bounds = sum(bound.gradient for bound in bounds) / box_count
            return coordinates.gradient(batch.gradient()[0] / scenarios.size + of_bounds + of_extra)

        value += episodes.mean + sum(bound.value for bound in bounds) / box_count
        tight = bool(bounds) and min(bound.robustness for bound in bounds) > _TIGHT_ENOUGH
        return ObjectiveValue(value, gradient, tight)

    x, value = minimise(objective, coordinates.origin, iterations, should_stop)
    coordinates.set(x)
    return Fitted(coordinates.weights.network(), value)
