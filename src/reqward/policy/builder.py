"""Assembles a graph of linear maps and activations into a chain of layers.

Two linear maps are merged only where no rounding can occur. Otherwise the first becomes a
layer of its own, so the chain is the same real-number function as the graph.
"""

from __future__ import annotations

import numpy as np

from reqward.expr.functions import FUNCTIONS
from reqward.expr.numeric import Array
from reqward.policy.linear import Linear, Stage, all_sources
from reqward.policy.network import LINEAR, POWER, SIGMOID, TANH, Activation, Head, Layer, Network
from reqward.policy.schedule import needed, side_by_side
from reqward.policy.sparse import Sparse, check_size

# A network of only these kinds gets a layer for each stage, since stored certificates number its
# neurons so. Any other has its stages packed into fewer layers.
_UNPACKED = {LINEAR, TANH, SIGMOID}
_LOWEST = np.array([row.limits[0] for row in FUNCTIONS.values()], np.float64)


class Builder:
    """Numbers the neurons as they are made, starting with the inputs. `exact` is as in
    `Network`."""

    def __init__(self, inputs: int) -> None:
        self.input = Linear.of(np.arange(inputs))
        self.exact = True
        self._count = inputs
        self._stages: list[Stage] = []
        self._least = [np.full(inputs, -np.inf)]  # of the inputs, and the stages so far

    def activate(self, value: Linear, activation: Activation) -> Linear:
        """Add a stage of new neurons f(value), and return them."""
        neurons = np.arange(self._count, self._count + value.size)
        self._count += value.size
        self._stages.append(Stage(value, activation, neurons))
        return Linear.of(neurons)

    def _as_neurons(self, value: Linear) -> Linear:
        return self.activate(value, Activation.of(value.size))

    def apply(self, matrix: Array | Sparse, value: Linear) -> Linear:
        """Return matrix @ value. Two matrices are never multiplied, since that would round."""
        value = value if value.plain else self._as_neurons(value)
        return Linear(value.sources, Sparse.of(matrix), np.zeros(matrix.shape[0]))

    def scale(self, factors: Array, value: Linear) -> Linear:
        diagonal = Sparse.picking(np.arange(len(factors)), len(factors), factors)
        return value if np.all(factors == 1) else self.apply(diagonal, value)

    def shift(self, value: Linear, offsets: Array) -> Linear:
        if np.any((value.bias != 0) & (offsets != 0)):
            value = self._as_neurons(value)
        return Linear(value.sources, value.weight, value.bias + offsets)

    def adds_exactly(self, first: Linear, second: Linear) -> bool:
        """Whether no weight or bias of their sum is a sum of two."""
        sources = all_sources([first, second])
        a, b = first.over(sources), second.over(sources)
        overlap = len((abs(a) + abs(b)).values) < len(a.values) + len(b.values)
        return not (overlap or np.any((first.bias != 0) & (second.bias != 0)))

    def add(self, first: Linear, second: Linear) -> Linear:
        if not self.adds_exactly(first, second):
            first = self._as_neurons(first)
        sources = all_sources([first, second])
        return Linear(sources, first.over(sources) + second.over(sources), first.bias + second.bias)

    def total(self, value: Linear, count: int) -> Linear:
        """Return the sum of each `count` entries in turn."""
        ones = Sparse.of(np.ones((1, count))).repeated(value.size // count, 1)
        sources, biases = all_sources([value]), value.bias.reshape(-1, count)
        terms = value.over(sources)
        overlap = len(ones.times(abs(terms)).values) < len(terms.values)
        if overlap or np.count_nonzero(biases, axis=1).max() > 1:
            return self.apply(ones, value)
        return Linear(sources, ones.times(terms), biases.sum(axis=1))

    def least(self, value: Linear) -> Array:
        """Return a lower bound, up to rounding, on each sum whose terms are never negative, such
        as a variance. For any other it is minus infinity."""
        for own, f, _ in self._stages[len(self._least) - 1 :]:
            z = self._least_sum(own)
            with np.errstate(all="ignore"):
                powers = np.where((z >= 0) & (f.parameter > 0), z**f.parameter, 0.0)
            powers[(z < 0) & (f.parameter % 2 == 1)] = -np.inf
            leaking = np.where((f.leak < 0) & (f.low == 0) & (f.high == np.inf), 0.0, -np.inf)
            straight = leaking if f.leak else np.clip(z, f.low, f.high)
            kinds = [f.kind == LINEAR, f.kind == POWER]
            self._least.append(np.select(kinds, [straight, powers], _LOWEST[f.kind]))
        return self._least_sum(value)

    def _least_sum(self, value: Linear) -> Array:
        sources = all_sources([value])
        weight, least = value.over(sources), np.concatenate(self._least)[sources]
        least = least[weight.columns]
        terms = np.where((weight.values >= 0) & (least >= 0), np.maximum(least, 0), -np.inf)
        with np.errstate(all="ignore"):
            terms = np.where(weight.values == 0, 0, terms * np.abs(weight.values))
        total = np.bincount(weight.rows, terms, value.size) + value.bias
        return np.where((value.bias >= 0) & (total < np.inf), total, -np.inf)

    def network(self, network: Network, value: Linear) -> Linear:
        """Feed `value` through a whole network, less its head."""
        self.exact &= network.exact
        for layer in network.layers:
            value = self.shift(self.apply(layer.matrix, value), layer.bias)
            value = self.activate(value, layer.activation)
        return value

    def finish(self, output: Linear, head: Head | None = None, softened: bool = False) -> Network:
        """Return the chain of layers that computes `output`. Each layer has the neurons of a stage,
        and then passes on the earlier ones that a later stage reads."""
        if not (
            self._stages
            and output.plain
            and np.array_equal(output.sources, self._stages[-1].neurons)
        ):
            self._as_neurons(output)
        stages, last_use = self._stages, np.full(self._count, -1)
        if any(set(stage.activation.kind.tolist()) - _UNPACKED for stage in stages):
            stages = side_by_side(needed(stages, self._count), self._count)
        for position, (value, _, _) in enumerate(stages):
            last_use[value.sources] = position
        layers, live, weights = [], self.input.sources, 0
        for position, (value, activation, neurons) in enumerate(stages):
            kept = live[last_use[live] > position]
            rows = Sparse.stacked([value.over(live), Linear.of(kept).over(live)]).compact()
            check_size(
                weights := weights + (rows.values if isinstance(rows, Sparse) else rows).size
            )
            bias = np.append(value.bias, np.zeros(len(kept)))
            layers.append(Layer(rows, bias, activation.padded(len(kept))))
            live = np.append(neurons, kept)
        return Network(tuple(layers), head, self.exact, softened)
