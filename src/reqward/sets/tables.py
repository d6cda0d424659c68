"""Writes curves and networks out as the records that compiled code reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import final

import numpy as np
from numpy.typing import NDArray

from reqward.expr.functions import FUNCTIONS, ROWS, Curve
from reqward.expr.numeric import Array, Mask
from reqward.native.memory import KernelTable, dtype_of
from reqward.policy import float32
from reqward.policy.network import LINEAR, Layer, Network
from reqward.sets import layout

_PER_TERM = 5  # roundings: its product's, and those of a factor, as a batch normalisation's
_ROUND_UP = 1 + 1e-9  # covers float64's rounding in the bounds themselves

RULES_CURVES = (
    Curve("power", -1.0),
    Curve("saturation", low=0.0),
    Curve("atan"),
    Curve("exp"),
    Curve("log"),
    Curve("power", 2.0),
)
"""In the order of their numbers in `layout`."""


def curve_table(curves: Iterable[Curve]) -> NDArray[np.void]:
    """Return an array of `layout.Curve` records. A curve that changes nothing is IDENTITY."""
    return np.array([*map(_record, curves)], dtype_of(layout.CurveRecord))


def _record(curve: Curve) -> tuple[float, ...]:
    f = FUNCTIONS[curve.name]
    row = layout.IDENTITY if curve == Curve("saturation", leak=curve.leak) else ROWS[curve.name]
    even = curve.name == "power" and curve.parameter % 2 == 0
    monotone = f.monotone and curve.leak >= 0 and not even
    facts = monotone, f.exact and not curve.leak, f.periodic, f.underflows, f.searched
    return row, *curve[1:], *facts, *f.limits


def _rounding(network: Network) -> NDArray[np.void]:
    """Return each neuron's `layout.Rounding`.

    Let the n terms of z have the magnitudes M in all. In any order, a partial sum lies between the
    sum of the negative terms and that of the positive ones, so within (M + |z|) / 2 of 0. Each of
    n - 1 additions rounds one, and each term is rounded k times. With the unit u, and counting the
    errors of errors (Higham, 2002, section 4.2),

        |error| <= u ((n - 1) (M + |z|) / 2 + k M) / (1 - (n + k) u).
    """
    rows, u = [], float32.UNIT
    for layer in network.layers:
        f, sizes = layer.activation, np.abs(layer.weight)
        count = np.count_nonzero(sizes, axis=1) + (layer.bias != 0)
        copies = (count <= 1) & np.isin(sizes.sum(axis=1), (0, 1)) & _is_float32(layer.bias)
        factor = np.where(copies, 0, u / (1 - (count + _PER_TERM) * u))
        additions = factor * np.maximum(count - 1, 0) / 2
        inexact = f.nonlinear & (
            (f.leak not in (0, -1)) | ~_is_float32(f.low) | ~_is_float32(f.high)
        )
        relative, absolute, of_argument = float32.accuracies(f.kind, f.parameter)
        relative = np.where(f.kind == LINEAR, 2 * u * inexact, relative)
        absolute += float32.UNDERFLOW * (relative + of_argument > 0)
        rows.append([additions + factor * _PER_TERM, additions, relative, of_argument, absolute])
    rows[-1][-1] += float32.SOFTMAX_TIE / 2 * network.may_tie
    table = np.ascontiguousarray(np.hstack(rows).T * _ROUND_UP)
    return table.view(dtype_of(layout.Rounding))


def _is_float32(values: Array) -> Mask:
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) == values)


@final
class Weights:
    """A network for the kernel. `values` has each layer's matrix, by rows, and then its biases.
    The kernel reads them where they are, so a learner may change them in place. If `rounded`,
    bounds include the errors of float32, and the weights must stay as they are."""

    def __init__(self, network: Network, rounded: bool = False) -> None:
        self._network, layers = network, network.layers
        parts = (part.ravel() for layer in layers for part in (layer.weight, layer.bias))
        self.values: Array = np.concatenate([*parts], dtype=np.float64)
        sizes = np.array([network.inputs, *(len(layer.bias) for layer in layers)])
        self.neurons = 2 * int(sizes.sum())  # at least the inputs, pre-activations and values
        curves = curve_table(curve for layer in layers for curve in layer.activation.curves)
        listed = [layer.sparse if rounded else None for layer in layers]
        counts = (x.counts if x else np.zeros(n) for x, n in zip(listed, sizes[1:], strict=True))
        self.table = KernelTable(
            layout.Layers,
            count=len(layers),
            sizes=sizes,
            weights=self.values,
            neurons=curves,
            rounding=_rounding(network) if rounded else None,
            sparse=np.array([bool(x) for x in listed], np.int64),
            starts=np.cumsum(np.concatenate([[0], *counts])).astype(np.int64),
            columns=np.concatenate([*(x.columns for x in listed if x), [0]]),
            traced=rounded and 2 * network.inputs <= sizes[:-1].max(),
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
def fixed_weights(network: Network, rounded: bool = False) -> Weights:
    """Return cached weights, which callers share and must not change."""
    return Weights(network, rounded)
