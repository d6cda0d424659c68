"""The hinge loss that drives a network's outputs out of what a property forbids.

A point's violation is the robustness of "precondition and bad outputs": an atom c.v <= b has the
value b - c.v, "and" takes the least, and "or" the greatest. It is positive where the property
fails. Atoms that the weights cannot change count as plus or minus infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Indices, Mask
from reqward.loop.passes import backpropagate
from reqward.policy.network import LINEAR, Network
from reqward.query.problem import lower, over_scores
from reqward.query.query import Atom, Formula, Query, Var, atoms
from reqward.sets.tables import Weights
from reqward.train.gradient.networks import LossAndGradient

_WORST_POINTS, _KEPT_COUNTEREXAMPLES = 32, 64
_TOLERANCE = 1e-5  # of an atom's terms, since the file computes them in float32
_CLIP_LEAK = 0.2  # the derivative that a clipped output is given, so that it can come back
# Sampling.
_OVERSHOOT = 0.1  # of a box's width: what falls so far outside is clipped onto a face
_UNBOUNDED_REACH = (-1, 3)  # powers of 10: how far a sample goes into an unbounded side
_LOCAL_EVERY, _LOCAL_SPREAD = 4, (-3, -1)  # one in so many is near a hard point, by such powers


class _Robustness(NamedTuple):
    value: Array  # (point,): by how much a formula holds
    atom: Indices  # (point,): the number of the atom that decides it


class PropertyHinge:
    """The loss of one query. A point holds those of its inputs that no equation defines."""

    def __init__(
        self, query: Query, network: Network, rng: np.random.Generator, samples: int = 1024
    ) -> None:
        problem, self._rng, self._samples = lower(query, network), rng, samples
        self._definitions = problem.definitions
        self._steps = [
            [Var(step, "x", item) for item in range(network.inputs)] for step in range(query.depth)
        ]
        self._free = [var for row in self._steps for var in row if var not in self._definitions]
        self._boxes = np.array([(case.low, case.high) for case in problem.cases])
        self._pre, self._bad = (over_scores(part, network) for part in (query.pre, query.bad))
        listed = dict.fromkeys([*atoms(self._pre), *atoms(self._bad)])
        self._atoms = {atom: number for number, atom in enumerate(listed)}
        # If the violation is one of inputs alone, only the steps that lead there can be changed.
        self._through_pre = not any(map(self._depends_on_network, atoms(self._bad)))
        self._counterexamples = self._hard = np.zeros((0, len(self._free)))

    def remember(self, counterexample: list[list[float]]) -> None:
        """Include a counterexample's inputs (step, input) in every later search."""
        point = [counterexample[var.step][var.item] for var in self._free]
        self._counterexamples = np.vstack([self._counterexamples[-_KEPT_COUNTEREXAMPLES:], point])

    def search(self, network: Network, kept: int = _WORST_POINTS) -> float:
        """Keep the worst points of a sample for `loss`, and return their greatest violation.
        Violations are too rare for a mean over all points to remove them."""
        if not len(self._boxes):  # nothing can violate it
            return -math.inf
        points = np.vstack([self._draw(), self._counterexamples, self._hard])
        violation = self._violation(self._values(network, points)).value
        self._hard = points[np.argsort(-violation)[:kept]]
        return float(violation.max())

    def loss(
        self, network: Network, margin: float, through: Weights | None = None
    ) -> LossAndGradient:
        """Return the mean of max(0, violation + margin) over those points. Its gradient is
        backpropagated `through` the same weights with other activations, if those are given."""
        network = _with_leaky_clip(network)
        weights = through or Weights(network)
        if not len(self._hard):
            return LossAndGradient(0.0, 0 * weights.values)
        violation, deciding = self._violation(values := self._values(network, self._hard))
        hinge = np.maximum(np.nan_to_num(violation, neginf=-margin, posinf=0.0) + margin, 0)
        by_violation = (hinge > 0) * np.isfinite(violation) / len(hinge)
        d_values, gradient = {var: np.zeros_like(hinge) for var in values}, 0 * weights.values
        for number in np.unique(deciding[by_violation > 0]).tolist():
            for var, factor in [*self._atoms][number].terms:
                d_values[var] -= factor * by_violation * (deciding == number)
        for step, row in reversed([*enumerate(self._steps)]):
            d_outputs = np.array(
                [d_values[Var(step, "y", item)] for item in range(network.outputs)]
            )
            inputs = np.stack([values[var] for var in row], axis=1)
            by_weights, by_inputs = backpropagate(weights, inputs, d_outputs.T)
            gradient += by_weights
            for var, d_input in reversed([*zip(row, by_inputs.T, strict=True)]):
                if atom := self._definitions.get(var):
                    for source, factor in atom.terms[:-1]:
                        d_values[source] -= factor * atom.terms[-1][1] * (d_values[var] + d_input)
        return LossAndGradient(float(hinge.mean()), gradient)

    def violated(self, network: Network, inputs: Array) -> Mask:
        """Return at which `inputs` (point, input) the network violates the query. A query of
        several steps, or with equations between inputs, is not judged by one input: all pass."""
        if len(self._steps) > 1 or self._definitions:
            return np.zeros(len(inputs), bool)
        return self._violation(self._values(network, inputs)).value > 0

    def _draw(self) -> Array:
        """Sample inside the boxes and on their faces, and around the hardest points so far."""
        rng, shape = self._rng, (self._samples, len(self._free))
        boxes = self._boxes[rng.integers(len(self._boxes), size=self._samples)]
        low, high = boxes[:, 0], boxes[:, 1]
        reach = 10 ** rng.uniform(*_UNBOUNDED_REACH, shape)
        least = np.where(np.isfinite(low), low, np.minimum(high, 0) - reach)
        most = np.where(np.isfinite(high), high, np.maximum(low, 0) + reach)
        points = least + (most - least) * rng.uniform(-_OVERSHOOT, 1 + _OVERSHOOT, shape)
        if len(centres := np.vstack([self._counterexamples, self._hard])):
            near = self._samples // _LOCAL_EVERY
            spread = (most - least)[:near] * 10 ** rng.uniform(*_LOCAL_SPREAD, (near, 1))
            points[:near] = rng.normal(centres[rng.integers(len(centres), size=near)], spread)
        return np.asarray(points.clip(low, high))

    def _depends_on_network(self, atom: Atom) -> bool:
        on_network = any(var.side == "y" or var in self._definitions for var, _ in atom.terms)
        return on_network and atom.relation != "=="

    def _values(self, network: Network, points: Array) -> dict[Var, Array]:
        """Return every input and output of every step, each as (point,)."""
        values = dict(zip(self._free, points.T, strict=True))
        for step, row in enumerate(self._steps):
            for var in row:
                if atom := self._definitions.get(var):
                    rest = sum(
                        (c * values[source] for source, c in atom.terms[:-1]), np.zeros(len(points))
                    )
                    values[var] = (atom.bound - rest) * atom.terms[-1][1]
            outputs = network(np.stack([values[var] for var in row], axis=1))
            values |= {Var(step, "y", item): y for item, y in enumerate(outputs.T)}
        return values

    def _violation(self, values: dict[Var, Array]) -> _Robustness:
        count = len(values[self._steps[0][0]])

        def robustness(atom: Atom, graded: bool) -> _Robustness:
            terms = np.reshape([c * values[var] for var, c in atom.terms], (-1, count))
            slack = atom.bound - terms.sum(axis=0)
            if not (graded and self._depends_on_network(atom)):
                slack = -np.abs(slack) if atom.relation == "==" else slack
                slack = np.where(
                    slack >= -_TOLERANCE * (1 + np.abs(terms).sum(axis=0)), np.inf, -np.inf
                )
            return _Robustness(slack, np.full(count, self._atoms[atom]))

        pre = _fold(self._pre, lambda atom: robustness(atom, self._through_pre), count)
        return _extreme(
            [pre, _fold(self._bad, lambda atom: robustness(atom, True), count)], either=False
        )


def _fold(formula: Formula, leaf: Callable[[Atom], _Robustness], count: int) -> _Robustness:
    """Return a formula's robustness at `count` points, given that of each atom."""
    if isinstance(formula, Atom):
        return leaf(formula)
    neutral = _Robustness(
        np.full(count, -np.inf if formula.either else np.inf), np.zeros(count, int)
    )
    return _extreme(
        [neutral, *(_fold(part, leaf, count) for part in formula.parts)], formula.either
    )


def _extreme(parts: list[_Robustness], either: bool) -> _Robustness:
    values, numbers = map(np.array, zip(*parts, strict=True))
    chosen = values.argmax(axis=0) if either else values.argmin(axis=0)
    points = np.arange(values.shape[1])
    return _Robustness(values[chosen, points], numbers[chosen, points])


def _with_leaky_clip(network: Network) -> Network:
    *first, last = network.layers
    if (f := last.activation).leak or not (f.kind == LINEAR).all():
        return network
    return replace(network, layers=(*first, replace(last, activation=replace(f, leak=_CLIP_LEAK))))
