"""A loop's network on affine forms: a zonotope goes through each layer, and each neuron gets a
chord relaxation with one new symbol, as in DeepZ (Singh et al., 2018). Float32's rounding widens
each layer by what `policy.float32` assumes."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.functions import activate, chord, curvatures, residuals
from reqward.audit.matrices import to_scipy
from reqward.audit.second_order import add_product, parabola
from reqward.audit.values import BatchForm, Numbers, padded
from reqward.audit.vectors import AffineMap, stacked, unstacked
from reqward.expr.numeric import Array, Mask
from reqward.policy import float32
from reqward.policy.network import LINEAR, POWER, SIGMOID, TANH, Activation, Layer, Network
from reqward.policy.sparse import Sparse

_SLIGHT = 3e-5  # tuned: an error below this share of a neuron's range gets no symbol
_MONOTONE = LINEAR, TANH, SIGMOID  # or at least extreme only at their kinks
_TERM_ROUNDINGS = 5  # the most that one term of a sum has, as in a batch normalisation
_LEAST_SIZE = 2 * float32.UNDERFLOW / float32.UNIT  # a relative error of this covers an underflow


class _SumErrors(NamedTuple):
    """The relative errors of each neuron's sum in float32."""

    additions: Array  # of all of them together
    term: Array  # of one term


class AuditController:
    """If `rounded`, the network runs in float32."""

    def __init__(self, network: Network, rounded: bool) -> None:
        self.network, self.rounded = network, rounded
        self._maps = [*map(_map, network.layers)]
        self._sum_errors = [*map(_sum_errors, network.layers)]

    def outputs(self, affine: Arithmetic, inputs: list[BatchForm], fold: bool) -> list[BatchForm]:
        """Enclose the outputs. If `fold`, the neurons' symbols become one for each output."""
        rows, x = affine.symbols, stacked(inputs)
        x = BatchForm(padded(x.terms, rows), x.slack, x.low, x.high)
        own = 0 * x.slack  # (box, neuron): errors that the next layer gives a symbol each
        if self.rounded:
            x, own = _apart(_widened(x, float32.UNIT * x.magnitude + float32.UNDERFLOW), own)
        layers = zip(self.network.layers, self._maps, self._sum_errors, strict=True)
        for layer, linear, errors in layers:
            z, f = linear(x, own), layer.activation
            if self.rounded:
                sizes = (x.magnitude + _LEAST_SIZE) @ linear.absolute + np.abs(layer.bias)
                sizes = np.where(sizes < float32.LARGEST, sizes + _LEAST_SIZE, np.nan)
                z = _widened(z, errors.additions * (sizes + z.magnitude) / 2 + errors.term * sizes)
            x, error = _activated(f, z, affine.paired) if f.nonlinear.any() else (z, 0 * z.slack)
            x, own = _apart(_widened(x, _inaccuracy(f, z, x)) if self.rounded else x, error)
        own = np.eye(own.shape[1])[own.any(axis=0), None] * own
        x = BatchForm(np.concatenate([x.terms, own]), x.slack, x.low, x.high)
        if self.rounded and self.network.may_tie:
            x = _widened(x, float32.SOFTMAX_TIE / 2)
        if not fold:
            affine.symbols = len(x.terms)
            return unstacked(x)
        spread = np.abs(x.terms[rows:]).sum(axis=0).T * (1 + rounding(len(x.terms)))
        kept = unstacked(BatchForm(x.terms[:rows], x.slack, x.low, x.high))
        pairs = zip(kept, spread, strict=True)
        return [affine.linear([(1, y)], 0.0, error, (y.low, y.high)) for y, error in pairs]


def _map(layer: Layer) -> AffineMap:
    sparse = to_scipy(layer.matrix).T if isinstance(layer.matrix, Sparse) else None
    return AffineMap(layer.weight.T, layer.bias, sparse=sparse)


def _sum_errors(layer: Layer) -> _SumErrors:
    """With S the sum of the terms' magnitudes, a pre-activation z errs by at most
    additions (S + |z|) / 2 + term S.

    Each addition errs by u times its result (Higham, 2002, section 4.2). In any order, each of the
    n - 1 partial sums is at most the larger of the positive terms' and the negative terms' total,
    which is (S + |z|) / 2. Taking u / (1 - (n + 6) u) for u covers errors of higher order. A value
    that is only copied is not rounded.
    """
    terms = np.column_stack([layer.weight, layer.bias])
    count, bias = np.count_nonzero(terms, axis=1), layer.bias
    copied = (count <= 1) & np.where(bias, _is_float32(bias), np.isin(np.abs(terms).sum(1), (0, 1)))
    unit = ~copied * float32.UNIT / (1 - (count + _TERM_ROUNDINGS + 1) * float32.UNIT)
    return _SumErrors(np.maximum(count - 1, 0) * unit, _TERM_ROUNDINGS * unit)


def _inaccuracy(f: Activation, z: BatchForm, h: BatchForm) -> Array:
    """Bound float32's error in h = f(z) by relative |h| + absolute + of_argument |z|.

    A leak takes a product, and a limit that is no float32 may be rounded to one. Nothing is known
    of a value that may overflow, or of a power below the floor that the reader has given it.
    """
    relative, absolute, of_argument = float32.accuracies(f.kind, f.parameter)
    inexact = f.nonlinear & ((f.leak not in (0, -1)) | ~_is_float32(f.low) | ~_is_float32(f.high))
    relative = np.where(f.kind == LINEAR, 2 * float32.UNIT * inexact, relative)
    error = relative * h.magnitude + absolute + of_argument * z.magnitude
    error += float32.UNDERFLOW * (relative + of_argument > 0)
    lost = (h.magnitude >= float32.LARGEST) | ((f.kind == POWER) & (z.low < f.low))
    return np.where(lost, np.nan, error)


def _is_float32(values: Array) -> Mask:
    return np.equal(values.astype(np.float32), values)


def _widened(x: BatchForm, error: Numbers) -> BatchForm:
    error = error + ROUNDING * (error + x.magnitude) * (error > 0)
    return BatchForm(x.terms, x.slack + error, x.low - error, x.high + error, x.size + error)


def _apart(x: BatchForm, error: Array) -> tuple[BatchForm, Array]:
    """Split x ± error into a form, and the errors (box, neuron) that deserve a symbol. A neuron's
    error and slack stay slack only if they are slight on every box."""
    error = (error + x.slack) * (1 + ROUNDING)
    own = (~(error <= _SLIGHT * (x.high - x.low)) & (x.high != x.low)).any(axis=0)
    return BatchForm(x.terms, error * ~own, x.low, x.high, x.size + error), error * own


def _activated(f: Activation, z: BatchForm, paired: int) -> tuple[BatchForm, Array]:
    """Return a form h and an error (box, neuron) with |f(z) - h| <= error.

    h is slope z + shift, with the chord's slope, and the shift in the middle of the residual's
    range. With `paired` symbols it is a parabola, wherever that is closer.
    """
    slope = chord(f, z.low, z.high)
    points, rest = residuals(f, slope, z.low, z.high)
    error, curved = np.ptp(rest, axis=0) / 2, f.kind != LINEAR
    monotone = np.isin(f.kind, _MONOTONE).all()
    values = activate(f, points) if monotone else residuals(f, 0.0, z.low, z.high).values
    shift, start = (rest.max(axis=0) + rest.min(axis=0)) / 2, z.terms[1 : 1 + paired]
    terms, slack = z.terms * slope, z.slack * np.abs(slope)
    if paired and curved.any():
        size = np.abs(start).sum(axis=0)
        others = np.abs(z.terms[1 + paired :]).sum(axis=0) + z.slack
        others += np.abs(z.terms[0] - (z.low + z.high) / 2) + rounding(len(terms)) * z.size
        curvature = curvatures(f, z.low, z.high)
        fit = parabola(partial(activate, f), slope, z.low, z.high, curvature, size, others)
        square, shift, error = np.where(
            (fit.error < error) & curved, fit, [0 * shift, shift, error]
        )
        slack = slack + ROUNDING * add_product(terms, start * square, start)
    terms[0] += shift
    size = np.abs(values).max(axis=0)
    loose = ROUNDING * (curved | (f.leak != 0)) * (1 + size)  # float64's own error in f
    loose += 0 if monotone else ROUNDING * curved * z.magnitude
    slack += loose + 4 * ROUNDING * (size + np.abs(slope) * z.size)
    known_size = None if paired else np.abs(slope) * z.size + np.abs(shift) + slack
    low, high = values.min(axis=0) - loose, values.max(axis=0) + loose
    return BatchForm(terms, slack, low, high, known_size), error
