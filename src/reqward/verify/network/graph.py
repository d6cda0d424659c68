"""A network as levels of nodes, each of which reads any earlier nodes.

A chain of layers carries a skip connection as neurons that copy a value. Here those are the node
that they copy, so they cost nothing. The weights on two copies of one node are added, which rounds
within the margin.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.expr.functions import Curve
from reqward.expr.numeric import Array, Indices
from reqward.policy.network import LINEAR, Activation, Network
from reqward.policy.sparse import Sparse
from reqward.sets.tables import curve_table

NO_TWIN = -1


@dataclass(frozen=True, eq=False)
class Level:
    """Nodes with the pre-activations z = matrix @ (the values of all earlier nodes) + bias.

    A node's value is f(z). If it has a twin, in the level before and with the pre-activation t, its
    value is f(t + z) - f(t); see `pairs`.
    """

    matrix: Sparse
    bias: Array
    activation: Activation
    twins: Indices | None = None


class Curves(NamedTuple):
    """The nodes' activation functions, as the kernel takes them."""

    table: NDArray[np.void]  # of `sets.layout.Curve` records
    numbers: Indices  # (nodes,): each node's place in the table

    def by_node(self) -> NDArray[np.void]:
        return self.table[self.numbers]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered from the inputs on, and the last level holds the outputs. `places` has
    the node of each input, and then of each neuron of each of the network's layers."""

    inputs: int
    levels: tuple[Level, ...]
    places: tuple[Indices, ...]

    @cached_property
    def starts(self) -> Indices:
        """The first node of the inputs and of each level, and then the number of nodes."""
        return np.cumsum([0, self.inputs, *(len(level.bias) for level in self.levels)])

    @property
    def nodes(self) -> int:
        return int(self.starts[-1])

    @property
    def outputs(self) -> int:
        return len(self.levels[-1].bias)

    @property
    def spans(self) -> list[slice]:
        """The nodes of each level."""
        return [slice(*ends) for ends in pairwise(self.starts[1:].tolist())]

    @cached_property
    def bias(self) -> Array:
        return np.concatenate([np.zeros(self.inputs), *(level.bias for level in self.levels)])

    @cached_property
    def twins(self) -> Indices:
        twins = np.full(self.nodes, NO_TWIN)
        for level, span in zip(self.levels, self.spans, strict=True):
            twins[span] = NO_TWIN if level.twins is None else level.twins
        return twins

    @cached_property
    def curves(self) -> Curves:
        curves, numbers = list[Curve](), []
        for f in (Activation.of(self.inputs), *(level.activation for level in self.levels)):
            parts = np.array([f.kind, f.parameter, f.low, f.high])
            differs = np.append(True, (parts[:, 1:] != parts[:, :-1]).any(axis=0))
            numbers.append(len(curves) + np.cumsum(differs) - 1)
            curves += f.take(differs).curves
        return Curves(curve_table(curves), np.concatenate(numbers))

    @cached_property
    def names(self) -> dict[int, tuple[int, int]]:
        """Each node's layer in the network, and its index there."""
        layers = reversed(list(enumerate(self.places[1:])))  # a copy comes after what it copies
        return {j: (k, i) for k, place in layers for i, j in enumerate(place.tolist())}

    @cached_property
    def smooth_kinds(self) -> set[int]:
        return {k for level in self.levels for k in level.activation.kind.tolist()} - {LINEAR}


@lru_cache(maxsize=4)
def graph_of(network: Network) -> Graph:
    """Return a level for each layer, less the neurons that only copy a value."""
    places, levels, nodes = [np.arange(network.inputs)], [], network.inputs
    for layer in network.layers:
        matrix = Sparse.of(layer.matrix).moved(places[-1], nodes)
        if len(set(places[-1].tolist())) < len(places[-1]):
            matrix = Sparse.entries(matrix.rows, matrix.columns, matrix.values, matrix.shape)
        copies = (matrix.counts == 1) & (layer.bias == 0) & ~layer.activation.nonlinear
        copies[copies] = matrix.values[matrix.starts[:-1][copies]] == 1
        copies &= layer is not network.layers[-1]
        place, own = np.empty(len(copies), np.int64), np.flatnonzero(~copies)
        place[copies] = matrix.columns[matrix.starts[:-1][copies]]
        place[own] = nodes + np.arange(len(own))
        places.append(place)
        if len(own):
            levels.append(Level(matrix[own], layer.bias[own], layer.activation.take(own)))
            nodes += len(own)
    return Graph(network.inputs, tuple(levels), tuple(places))
