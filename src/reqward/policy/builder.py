"""Assembles a graph of linear maps and activations into a chain of layers.

Two linear maps are merged only where no rounding can occur. Otherwise the first becomes a
layer of its own, so the chain is the same real-number function as the graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.network import Activation, Head, Layer, Network
from reqward.policy.sparse import Indices, Sparse, check_size

MAX_WIDTH = 1_000_000


@dataclass(frozen=True, eq=False)
class Linear:
    """The vector weight @ neurons[sources] + bias. No weight means the identity."""

    sources: Indices
    weight: Sparse | None
    bias: Array

    @staticmethod
    def of(sources: Indices) -> Linear:
        return Linear(sources, None, np.zeros(len(sources)))

    @staticmethod
    def constant(values: Array) -> Linear:
        return Linear(np.zeros(0, np.int64), Sparse.of(np.zeros((len(values), 0))), values)

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def plain(self) -> bool:
        """Whether this is just some neurons, each at most once."""
        distinct = len(set(self.sources.tolist())) == len(self.sources)
        return self.weight is None and distinct and not self.bias.any()

    def take(self, elements: Indices) -> Linear:
        if self.weight is None:
            return Linear(self.sources[elements], None, self.bias[elements])
        return Linear(self.sources, self.weight[elements], self.bias[elements])

    def over(self, neurons: Indices) -> Sparse:
        """Return the weights as a matrix with one column for each of the distinct `neurons`."""
        order = np.argsort(neurons)
        columns = order[np.searchsorted(neurons, self.sources, sorter=order)]
        if self.weight is None:
            return Sparse.picking(columns, len(neurons))
        return self.weight.moved(columns, len(neurons))


def check_width(values: int) -> None:
    if values > MAX_WIDTH:
        raise InputError(f"a tensor has {values:,} values, over the limit of {MAX_WIDTH:,}.")


def _sources(parts: Sequence[Linear]) -> Indices:
    return np.array(sorted({i for part in parts for i in part.sources.tolist()}), np.int64)


def concatenate(parts: Sequence[Linear]) -> Linear:
    check_width(sum(part.size for part in parts))
    bias = np.concatenate([part.bias for part in parts])
    if all(part.weight is None for part in parts):
        return Linear(np.concatenate([part.sources for part in parts]), None, bias)
    sources = _sources(parts)
    return Linear(sources, Sparse.stacked([part.over(sources) for part in parts]), bias)


class Builder:
    """Numbers the neurons as they are made, starting with the inputs."""

    def __init__(self, inputs: int) -> None:
        self.input = Linear.of(np.arange(inputs))
        self.exact = True
        self._count = inputs
        self._stages: list[tuple[Linear, Activation, Indices]] = []

    def activate(self, value: Linear, activation: Activation) -> Linear:
        neurons = np.arange(self._count, self._count + value.size)
        self._count += value.size
        self._stages.append((value, activation, neurons))
        return Linear.of(neurons)

    def _settle(self, value: Linear) -> Linear:
        return self.activate(value, Activation.of(value.size))

    def apply(self, matrix: Array | Sparse, value: Linear) -> Linear:
        value = value if value.plain else self._settle(value)
        return Linear(value.sources, Sparse.of(matrix), np.zeros(matrix.shape[0]))

    def scale(self, factors: Array, value: Linear) -> Linear:
        diagonal = Sparse.picking(np.arange(len(factors)), len(factors), factors)
        return value if np.all(factors == 1) else self.apply(diagonal, value)

    def shift(self, value: Linear, offsets: Array) -> Linear:
        if np.any((value.bias != 0) & (offsets != 0)):
            value = self._settle(value)
        return Linear(value.sources, value.weight, value.bias + offsets)

    def add(self, first: Linear, second: Linear) -> Linear:
        sources = _sources([first, second])
        a, b = first.over(sources), second.over(sources)
        overlap = len((abs(a) + abs(b)).values) < len(a.values) + len(b.values)
        if overlap or np.any((first.bias != 0) & (second.bias != 0)):
            return self.add(self._settle(first), second)
        return Linear(sources, a + b, first.bias + second.bias)

    def network(self, network: Network, value: Linear) -> Linear:
        """Feed `value` through a whole network, less its head."""
        self.exact &= network.exact
        for layer in network.layers:
            value = self.shift(self.apply(layer.matrix, value), layer.bias)
            value = self.activate(value, layer.activation)
        return value

    def finish(self, output: Linear, head: Head | None = None) -> Network:
        if not (
            self._stages and output.plain and np.array_equal(output.sources, self._stages[-1][2])
        ):
            self._settle(output)
        last_use = np.full(self._count, -1)
        for position, (value, _, _) in enumerate(self._stages):
            last_use[value.sources] = position
        layers, live, weights = [], self.input.sources, 0
        for position, (value, activation, neurons) in enumerate(self._stages):
            kept = live[last_use[live] > position]
            rows = Sparse.stacked([value.over(live), Linear.of(kept).over(live)]).compact()
            check_size(
                weights := weights + (rows.values if isinstance(rows, Sparse) else rows).size
            )
            bias = np.append(value.bias, np.zeros(len(kept)))
            layers.append(Layer(rows, bias, activation.padded(len(kept))))
            live = np.append(neurons, kept)
        return Network(tuple(layers), head, self.exact)
