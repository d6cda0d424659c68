"""The loss that drives a network's outputs out of what a property forbids."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.passes import backpropagate
from reqward.policy.network import LINEAR, Network
from reqward.query.problem import lower, over_scores
from reqward.query.query import Atom, Formula, Query, Var, atoms
from reqward.sets.tables import Weights

_WORST, _KEPT = 32, 64
_TOLERANCE = 1e-5  # of an atom's terms, since the file computes them in float32
_WAY_BACK = (
    0.2  # the slope that a clipped output is lent, without which nothing could bring it back
)


class _Degree(NamedTuple):
    """By how much a formula holds at each point, and the number of the atom that decides that."""

    value: Array
    atom: Any


class Region:
    """The inputs that one query is about. A point holds those that no equation defines."""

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
        self._through_pre = not any(map(self._movable, atoms(self._bad)))
        self._known = self._hard = np.zeros((0, len(self._free)))

    def remember(self, counterexample: list[list[float]]) -> None:
        point = [counterexample[var.step][var.item] for var in self._free]
        self._known = np.vstack([self._known[-_KEPT:], point])

    def search(self, network: Network, kept: int = _WORST) -> float:
        """Keep the worst points of a sample for `loss`, and return their greatest excess.
        Violations are too rare for a mean over all points to remove them."""
        if not len(self._boxes):  # nothing can violate it
            return -math.inf
        points = np.vstack([self._draw(), self._known, self._hard])
        excess = self._excess(self._values(network, points)).value
        self._hard = points[np.argsort(-excess)[:kept]]
        return float(excess.max())

    def loss(
        self, network: Network, margin: float, through: Weights | None = None
    ) -> tuple[float, Array]:
        """Return the mean of max(0, excess + margin) over those points, and its gradient. That is
        taken `through` the same weights with other activations, if those are given."""
        network = _recoverable(network)
        weights = through or Weights(network)
        if not len(self._hard):
            return 0.0, 0 * weights.values
        excess, deciding = self._excess(values := self._values(network, self._hard))
        hinge = np.maximum(np.nan_to_num(excess, neginf=-margin, posinf=0.0) + margin, 0)
        shares = (hinge > 0) * np.isfinite(excess) / len(hinge)
        d_values, gradient = {var: np.zeros_like(hinge) for var in values}, 0 * weights.values
        for number in np.unique(deciding[shares > 0]).tolist():
            for var, factor in [*self._atoms][number].terms:
                d_values[var] -= factor * shares * (deciding == number)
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
        return float(hinge.mean()), gradient

    def violated(self, network: Network, inputs: Array) -> Any:
        """Return at which inputs the network violates a query of one step. None violates a query
        of more steps, or one that ties an input to others."""
        if len(self._steps) > 1 or self._definitions:
            return np.zeros(len(inputs), bool)
        return self._excess(self._values(network, inputs)).value > 0

    def _draw(self) -> Array:
        """Sample inside the boxes and on their faces, and around the hardest points so far."""
        rng, shape = self._rng, (self._samples, len(self._free))
        boxes = self._boxes[rng.integers(len(self._boxes), size=self._samples)]
        low, high = boxes[:, 0], boxes[:, 1]
        reach = 10 ** rng.uniform(-1, 3, shape)  # into an unbounded side
        least = np.where(np.isfinite(low), low, np.minimum(high, 0) - reach)
        most = np.where(np.isfinite(high), high, np.maximum(low, 0) + reach)
        points = least + (most - least) * rng.uniform(-0.1, 1.1, shape)
        if len(centres := np.vstack([self._known, self._hard])):
            near = self._samples // 4
            spread = (most - least)[:near] * 10 ** rng.uniform(-3, -1, (near, 1))
            points[:near] = rng.normal(centres[rng.integers(len(centres), size=near)], spread)
        return np.asarray(points.clip(low, high))

    def _movable(self, atom: Atom) -> bool:
        on_network = any(var.side == "y" or var in self._definitions for var, _ in atom.terms)
        return on_network and atom.relation != "=="

    def _values(self, network: Network, points: Array) -> dict[Var, Array]:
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

    def _excess(self, values: dict[Var, Array]) -> _Degree:
        """Return how far each point is from being no violation: above 0 if it is one."""
        count = len(values[self._steps[0][0]])

        def degree(atom: Atom, graded: bool) -> _Degree:
            terms = np.reshape([c * values[var] for var, c in atom.terms], (-1, count))
            room = atom.bound - terms.sum(axis=0)
            if not (graded and self._movable(atom)):
                room = -np.abs(room) if atom.relation == "==" else room
                room = np.where(
                    room >= -_TOLERANCE * (1 + np.abs(terms).sum(axis=0)), np.inf, -np.inf
                )
            return _Degree(room, np.full(count, self._atoms[atom]))

        pre = _fold(self._pre, lambda atom: degree(atom, self._through_pre), count)
        return _extreme(
            [pre, _fold(self._bad, lambda atom: degree(atom, True), count)], either=False
        )


def _fold(formula: Formula, leaf: Callable[[Atom], _Degree], count: int) -> _Degree:
    if isinstance(formula, Atom):
        return leaf(formula)
    neutral = _Degree(np.full(count, -np.inf if formula.either else np.inf), np.zeros(count, int))
    return _extreme(
        [neutral, *(_fold(part, leaf, count) for part in formula.parts)], formula.either
    )


def _extreme(parts: list[_Degree], either: bool) -> _Degree:
    values, numbers = map(np.array, zip(*parts, strict=True))
    chosen = (
        (values.argmax(axis=0) if either else values.argmin(axis=0)),
        np.arange(values.shape[1]),
    )
    return _Degree(values[chosen], numbers[chosen])


def _recoverable(network: Network) -> Network:
    *first, last = network.layers
    if (f := last.activation).leak or not (f.kind == LINEAR).all():
        return network
    return replace(network, layers=(*first, replace(last, activation=replace(f, leak=_WAY_BACK))))
