"""Rescales the factors of each product in a network to like ranges, which tightens its bounds.

A network holds a b as ((a + b)^2 - (a - b)^2) / 4. If a and b have the radii r and q, lines enclose
that to within (r + q)^2 / 4. It is also (s a)(b / s), and for s^2 = q / r the error is r q, which
is McCormick's (1976). With s a power of 2, the network's function stays exactly the same.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

import numpy as np

from reqward.expr.functions import ROWS
from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.policy.sparse import Sparse
from reqward.verify.network.graph import graph_of

_SAMPLES = 32  # inputs, from which the radii are estimated
_MOST_DOUBLINGS = 6  # since the rounding margin grows with s^2


def balanced(network: Network, low: Array, high: Array) -> Network:
    """Return the same function, with its products balanced for the box."""
    products = _products(network)
    if not products or not np.isfinite([low, high]).all():
        return network
    points = low + (high - low) * np.random.default_rng(0).random((_SAMPLES, len(low)))
    pre_activations, layers = network.pre_activations(points), list(network.layers)
    for number, pairs in products.items():
        z, (plus, minus) = pre_activations[number], np.transpose(pairs)
        r, q = (np.ptp(z[:, plus] + sign * z[:, minus], axis=0) for sign in (1, -1))
        with np.errstate(all="ignore"):
            doublings = np.nan_to_num(np.round(np.log2(q / r) / 2))
        scales = 2.0 ** np.clip(doublings, -_MOST_DOUBLINGS, _MOST_DOUBLINGS)
        matrix, bias = Sparse.of(layers[number].matrix), layers[number].bias.copy()
        values = matrix.values.copy()
        for (j, k), s in zip(pairs, scales, strict=True):
            rows = [slice(*matrix.starts[i : i + 2]) for i in (j, k)]
            for terms, (first, second) in ((values, rows), (bias, (j, k))):
                factors = np.where(terms[first] == terms[second], s, 1 / s)  # of a, or else of b
                terms[first] *= factors
                terms[second] *= factors
        layers[number] = replace(layers[number], matrix=replace(matrix, values=values), bias=bias)
    return replace(network, layers=tuple(layers))


@lru_cache(maxsize=4)
def _products(network: Network) -> dict[int, list[tuple[int, int]]]:
    """Return, by layer, the pairs of neurons (a + b)^2 and (a - b)^2, where a and b share no term
    and only the difference of the squares is ever read."""
    products: dict[int, list[tuple[int, int]]] = defaultdict(list)
    if ROWS["power"] not in network.kinds:
        return products
    readers, places = _readers(network), graph_of(network).places[1:]
    for number, layer in enumerate(network.layers[:-1]):
        f, matrix, unpaired = layer.activation, Sparse.of(layer.matrix), dict[object, int]()
        squares = (f.kind == ROWS["power"]) & (f.parameter == 2) & (f.low == -np.inf)
        for j in np.flatnonzero(squares).tolist():
            columns, weights = _row(matrix, j)
            terms = columns, tuple(map(abs, weights)), abs(layer.bias[j])
            reading, weights = _row(readers, places[number][j])
            partner = unpaired.pop((terms, reading, tuple(-w for w in weights)), None)
            if partner is None:
                unpaired[terms, reading, weights] = j
            else:
                products[number].append((partner, j))
    return products


def _readers(network: Network) -> Sparse:
    """Return for each node of the graph the weights on it, of all neurons that are no copies."""
    graph, parts = graph_of(network), []
    for number, layer in enumerate(network.layers):
        own = [j for j, node in enumerate(graph.places[number + 1].tolist())
               if graph.names.get(node) == (number, j) and node >= graph.inputs]  # fmt: skip
        matrix = Sparse.of(layer.matrix)[np.array(own, np.int64)]
        parts.append(matrix.moved(graph.places[number], graph.nodes))
    return Sparse.stacked(parts).T


def _row(matrix: Sparse, j: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    span = slice(*matrix.starts[j : j + 2])
    return tuple(matrix.columns[span].tolist()), tuple(matrix.values[span].tolist())
