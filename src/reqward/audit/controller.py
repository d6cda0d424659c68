"""A loop's network, in the audit's arithmetic."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.functions import activate, bends, chord, offsets
from reqward.audit.matrices import Matrix
from reqward.audit.squares import add_product, parabola
from reqward.audit.values import Form, padded
from reqward.audit.vectors import Map, stacked, unstacked
from reqward.policy import float32
from reqward.policy.network import LINEAR, POWER, SIGMOID, TANH, Activation, Layer, Network
from reqward.policy.sparse import Sparse

_SLIGHT = 3e-5  # of a neuron's range: a smaller slack gets no symbol
_MONOTONE = LINEAR, TANH, SIGMOID  # or at least extreme only at their kinks


class Controller:
    """If `rounded`, the network runs in float32."""

    def __init__(self, network: Network, rounded: bool) -> None:
        self.network, self.rounded = network, rounded
        self._maps = [*map(_map, network.layers)]
        self._roundings = [*map(_roundings, network.layers)]

    def outputs(self, do: Arithmetic, inputs: list[Form], fold: bool) -> list[Form]:
        """If `fold`, the neurons' errors become one new symbol for each output."""
        rows, x = do.symbols, stacked(inputs)
        x, own = Form(padded(x.terms, rows), x.slack, x.low, x.high), 0 * x.slack
        if self.rounded:
            x, own = _apart(_widened(x, float32.UNIT * _magnitude(x) + float32.UNDERFLOW), own)
        for layer, linear, (additions, products) in zip(
            self.network.layers, self._maps, self._roundings, strict=True
        ):
            z, f = linear(x, own), layer.activation
            if self.rounded:
                sizes = (_magnitude(x) + 2.0**-101) @ linear.absolute + np.abs(layer.bias)
                sizes = np.where(sizes < float32.LARGEST, sizes + 2.0**-101, np.nan)
                z = _widened(z, additions * (sizes + _magnitude(z)) / 2 + products * sizes)
            x, error = _activated(f, z, do.paired) if f.bends.any() else (z, 0 * z.slack)
            x, own = _apart(_widened(x, _inaccuracy(f, z, x)) if self.rounded else x, error)
        own = np.eye(own.shape[1])[own.any(axis=0), None] * own
        x = Form(np.concatenate([x.terms, own]), x.slack, x.low, x.high)
        if self.rounded and self.network.may_tie:
            x = _widened(x, float32.SOFTMAX_TIE / 2)
        if not fold:
            do.symbols = len(x.terms)
            return unstacked(x)
        spread = np.abs(x.terms[rows:]).sum(axis=0).T * (1 + rounding(len(x.terms)))
        kept = unstacked(Form(x.terms[:rows], x.slack, x.low, x.high))
        pairs = zip(kept, spread, strict=True)
        return [do.linear([(1, y)], 0.0, error, (y.low, y.high)) for y, error in pairs]


def _map(layer: Layer) -> Map:
    sparse = Matrix(layer.matrix).weight.T if isinstance(layer.matrix, Sparse) else None
    return Map(layer.weight.T, layer.bias, sparse=sparse)


def _roundings(layer: Layer) -> tuple[Any, Any]:
    """Return for each neuron the relative errors of all its additions, and of one term.

    However n terms are summed, each of n - 1 partial sums is at most the larger of the positive
    terms' and the negative terms' total, which is (sum of sizes + |sum|) / 2. A term itself may be
    rounded five times, as in a batch normalisation. One that is only copied is not rounded.
    """
    terms = np.column_stack([layer.weight, layer.bias])
    count, bias = np.count_nonzero(terms, axis=1), layer.bias
    copied = (count <= 1) & np.where(bias, _is_single(bias), np.isin(np.abs(terms).sum(1), (0, 1)))
    unit = ~copied * float32.UNIT / (1 - (count + 6) * float32.UNIT)
    return np.maximum(count - 1, 0) * unit, 5 * unit


def _inaccuracy(f: Activation, z: Form, h: Form) -> Any:
    """A leak takes a product, and a limit that is no float32 may be rounded to one. Nothing is
    known of a value that may overflow, or of a power below its floor, which the file lacks."""
    relative, absolute, of_argument = float32.accuracies(f.kind, f.parameter)
    inexact = f.bends & ((f.leak not in (0, -1)) | ~_is_single(f.low) | ~_is_single(f.high))
    relative = np.where(f.kind == LINEAR, 2 * float32.UNIT * inexact, relative)
    error = relative * _magnitude(h) + absolute + of_argument * _magnitude(z)
    error += float32.UNDERFLOW * (relative + of_argument > 0)
    lost = (_magnitude(h) >= float32.LARGEST) | ((f.kind == POWER) & (z.low < f.low))
    return np.where(lost, np.nan, error)


def _is_single(values: Any) -> Any:
    return np.float32(values) == values


def _magnitude(x: Form) -> Any:
    return np.maximum(-x.low, x.high)


def _widened(x: Form, error: Any) -> Form:
    error = error + ROUNDING * (error + _magnitude(x)) * (error > 0)
    return Form(x.terms, x.slack + error, x.low - error, x.high + error, x.size + error)


def _apart(x: Form, error: Any) -> tuple[Form, Any]:
    """Take out this error and the slack, for a symbol of each item's own, unless slight."""
    error = (error + x.slack) * (1 + ROUNDING)
    own = (~(error <= _SLIGHT * (x.high - x.low)) & (x.high != x.low)).any(axis=0)
    return Form(x.terms, error * ~own, x.low, x.high, x.size + error), error * own


def _activated(f: Activation, z: Form, paired: int) -> tuple[Form, Any]:
    """Return a line, or with `paired` symbols a parabola, and how far the neurons are from it."""
    slope = chord(f, z.low, z.high)
    points, rest = offsets(f, slope, z.low, z.high)
    error, curved = np.ptp(rest, axis=0) / 2, f.kind != LINEAR
    monotone = np.isin(f.kind, _MONOTONE).all()
    values = activate(f, points) if monotone else offsets(f, 0.0, z.low, z.high)[1]
    shift, start = (rest.max(axis=0) + rest.min(axis=0)) / 2, z.terms[1 : 1 + paired]
    terms, slack = z.terms * slope, z.slack * np.abs(slope)
    if paired and f.kind.any():
        size = np.abs(start).sum(axis=0)
        others = np.abs(z.terms[1 + paired :]).sum(axis=0) + z.slack
        others += np.abs(z.terms[0] - (z.low + z.high) / 2) + rounding(len(terms)) * z.size
        square, level, closer = parabola(
            partial(activate, f), slope, z.low, z.high, bends(f, z.low, z.high), size, others
        )
        better = (closer < error) & curved
        square, shift, error = np.where(better, [square, level, closer], [0 * shift, shift, error])
        slack = slack + ROUNDING * add_product(terms, start * square, start)
    terms[0] += shift
    size = np.abs(values).max(axis=0)
    loose = ROUNDING * (curved | (f.leak != 0)) * (1 + size)
    loose += 0 if monotone else ROUNDING * curved * _magnitude(z)
    slack += loose + 4 * ROUNDING * (size + np.abs(slope) * z.size)
    most = None if paired else np.abs(slope) * z.size + np.abs(shift) + slack
    return Form(terms, slack, values.min(axis=0) - loose, values.max(axis=0) + loose, most), error
