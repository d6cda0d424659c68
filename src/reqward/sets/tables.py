"""Writes curves and networks out as the records that compiled code reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from reqward.expr.functions import FUNCTIONS, Curve
from reqward.expr.numeric import Array
from reqward.native.memory import Table, dtype_of
from reqward.policy.network import Layer, Network
from reqward.sets import layout

RULES_CURVES = (
    Curve("power", -1.0),
    Curve("saturation", low=0.0),
    Curve("atan"),
    Curve("exp"),
    Curve("log"),
    Curve("power", 2.0),
)
"""In the order of their numbers in `layout`."""


def curve_table(curves: Iterable[Curve]) -> Any:
    return np.array([*map(_record, curves)], dtype_of(layout.Curve))


def _record(curve: Curve) -> tuple[float, ...]:
    f = FUNCTIONS[curve.name]
    row = layout.IDENTITY if curve == Curve("saturation", leak=curve.leak) else _ROWS[curve.name]
    monotone = f.monotone and curve.leak >= 0 and curve.exponent % 2 != 0
    facts = monotone, f.exact and not curve.leak, f.periodic, f.underflows
    return row, *curve[1:], *facts, *f.limits


_ROWS = {name: row for row, name in enumerate(FUNCTIONS)}


class Weights:
    """A network for the kernel. `values` has each layer's matrix, by rows, and then its biases.
    The kernel reads them where they are, so a learner may change them in place."""

    def __init__(self, network: Network) -> None:
        self._network, layers = network, network.layers
        parts = (part.ravel() for layer in layers for part in (layer.weight, layer.bias))
        self.values: Array = np.concatenate([*parts], dtype=np.float64)
        sizes = np.array([network.inputs, *(len(layer.bias) for layer in layers)])
        self.neurons = 2 * int(sizes.sum())  # at least the inputs, the sums and the values
        curves = curve_table(curve for layer in layers for curve in layer.activation.curves)
        self.table = Table(
            layout.Layers, count=len(layers), sizes=sizes, weights=self.values, neurons=curves
        )

    def split(self, values: Array) -> list[tuple[Array, Array]]:
        """Return views of each layer's matrix and biases, in anything laid out as `values` is."""
        parts, first = [], 0
        for layer in self._network.layers:
            middle, last = first + layer.weight.size, first + layer.weight.size + len(layer.bias)
            shape = *values.shape[:-1], *layer.weight.shape
            parts.append((values[..., first:middle].reshape(shape), values[..., middle:last]))
            first = last
        return parts

    def network(self) -> Network:
        """Return the network with the present values."""
        pairs = zip(self.split(self.values.copy()), self._network.layers, strict=True)
        layers = tuple(Layer(*parts, layer.activation) for parts, layer in pairs)
        return replace(self._network, layers=layers)


@lru_cache(maxsize=4)
def fixed_weights(network: Network) -> Weights:
    """Return weights that nobody may change."""
    return Weights(network)
