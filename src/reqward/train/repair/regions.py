"""The loss that drives a network's outputs out of what a property forbids."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.query.problem import lower, over_scores
from reqward.query.query import Atom, Formula, Query, Var, atoms
from reqward.train.tensors import TensorNetwork, tensor

_WORST, _KEPT = 32, 64
_TOLERANCE = 1e-5  # of an atom's terms, since they are computed in float32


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
        # If the violation is one of inputs alone, only the steps that lead there can be changed.
        self._through_pre = not any(map(self._movable, atoms(self._bad)))
        self._known = self._hard = torch.zeros(0, len(self._free))

    def remember(self, counterexample: list[list[float]]) -> None:
        point = tensor([[counterexample[var.step][var.item] for var in self._free]])
        self._known = torch.cat([self._known[-_KEPT:], point])

    def loss(self, network: TensorNetwork, margin: float) -> tuple[Tensor, float]:
        """Return the mean of max(0, excess + margin) over the worst points of a sample, and the
        greatest excess. The violations are too rare for a mean over all points to remove them."""
        if not len(self._boxes):  # nothing can violate it
            return torch.zeros(()), -math.inf
        points = torch.cat([self._draw(), self._known, self._hard])
        with torch.no_grad():
            self._hard = points[self._excess(network, points).topk(_WORST).indices]
        excess = self._excess(network, self._hard)
        hinge = (excess.nan_to_num(neginf=-margin, posinf=0.0) + margin).relu()
        return hinge.mean(), float(excess.detach().max())

    def covers(self, inputs: Array) -> NDArray[np.bool_]:
        """Return which inputs a query of one step is about."""
        if len(self._steps) > 1 or not len(self._boxes):
            return np.zeros(len(inputs), bool)
        low, high = self._boxes[:, :, None].transpose(1, 0, 2, 3)
        return np.asarray(((low <= inputs) & (inputs <= high)).all(axis=2).any(axis=0))

    def _draw(self) -> Tensor:
        """Sample inside the boxes and on their faces, and around the hardest points so far."""
        rng, shape = self._rng, (self._samples, len(self._free))
        boxes = self._boxes[rng.integers(len(self._boxes), size=self._samples)]
        low, high = boxes[:, 0], boxes[:, 1]
        reach = 10 ** rng.uniform(-1, 3, shape)  # into an unbounded side
        least = np.where(np.isfinite(low), low, np.minimum(high, 0) - reach)
        most = np.where(np.isfinite(high), high, np.maximum(low, 0) + reach)
        points = least + (most - least) * rng.uniform(-0.1, 1.1, shape)
        if len(centres := torch.cat([self._known, self._hard])):
            near = self._samples // 4
            spread = (most - least)[:near] * 10 ** rng.uniform(-3, -1, (near, 1))
            chosen = centres.numpy()[rng.integers(len(centres), size=near)]
            points[:near] = rng.normal(chosen, spread)
        return tensor(points.clip(low, high))

    def _movable(self, atom: Atom) -> bool:
        on_network = any(var.side == "y" or var in self._definitions for var, _ in atom.terms)
        return on_network and atom.relation != "=="

    def _excess(self, network: TensorNetwork, points: Tensor) -> Tensor:
        """Return how far each point is from being no violation: above 0 if it is one."""
        values = dict(zip(self._free, points.unbind(1), strict=True))
        for step, row in enumerate(self._steps):
            for var in row:
                if atom := self._definitions.get(var):
                    rest = sum(c * values[source] for source, c in atom.terms[:-1])
                    values[var] = (atom.bound - tensor(rest)) * atom.terms[-1][1]
            outputs = network(torch.stack([values[var] for var in row], dim=1), recoverable=True)
            values |= {Var(step, "y", item): y for item, y in enumerate(outputs.unbind(1))}

        def slack(atom: Atom) -> Tensor:
            return atom.bound - torch.stack([c * values[var] for var, c in atom.terms]).sum(0)

        def truth(atom: Atom) -> Tensor:
            room = -slack(atom).abs() if atom.relation == "==" else slack(atom)
            size = 1 + torch.stack([(c * values[var]).abs() for var, c in atom.terms]).sum(0)
            return torch.where(room >= -_TOLERANCE * size, math.inf, -math.inf)

        def degree(atom: Atom) -> Tensor:
            return slack(atom) if self._movable(atom) else truth(atom)

        pre = _fold(self._pre, degree if self._through_pre else truth, len(points))
        return torch.minimum(pre, _fold(self._bad, degree, len(points)))


def _fold(formula: Formula, leaf: Callable[[Atom], Tensor], count: int) -> Tensor:
    if isinstance(formula, Atom):
        return leaf(formula)
    neutral = torch.full((count,), -math.inf if formula.either else math.inf)
    parts = torch.stack([neutral, *(_fold(part, leaf, count) for part in formula.parts)])
    return parts.amax(0) if formula.either else parts.amin(0)
