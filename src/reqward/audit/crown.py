"""Linear bounds on a network over a batch of boxes, by CROWN (Zhang et al., 2018).

Each neuron lies between two lines on the range of its pre-activation. A linear function of a layer
is bounded from below by substituting, back to the input, the lower line where its coefficient is
positive and the upper line where that is negative. For rounding, each bound is lowered by a share
of the magnitudes of all that went into it.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from reqward import highs
from reqward.audit.common import TINY, rounding
from reqward.audit.functions import chord, defined, derivative, residuals
from reqward.audit.matrices import matrices, times
from reqward.audit.values import Numbers
from reqward.expr.numeric import Array, Mask
from reqward.policy.network import LINEAR, SIGMOID, TANH, Activation, Network

# Tuned, for the subgradient ascent: its first and last step, and the atoms' weights' share of that.
_FIRST_STEP, _LAST_STEP, _OF_STEP = 0.3, 0.003, 1 / 4


class _Line(NamedTuple):
    """slope z + offset. Both are (box, neuron)."""

    slope: Array
    offset: Array


class _Envelope(NamedTuple):
    """lower <= f(z) <= upper, on the range of each neuron of a layer."""

    lower: _Line
    upper: _Line


class _LowerBound(NamedTuple):
    value: Array  # (box, row)
    coefficients: list[Array]  # (box, row, neuron): of the input, and then of each layer's outputs


class CrownBounds:
    """`ranges` are (box, 2, neuron): of the input, and then of each layer's pre-activations. They
    start from those `inherited` from a larger box. `scales` are (box, neuron) in the same order,
    and bound the magnitudes that each neuron handles. `margin` is the share of those that covers
    rounding. Nothing is shown of a box on which some function may not be `defined`."""

    def __init__(self, network: Network, inherited: list[Array]) -> None:
        self.network, self.ranges = network, [ends.copy() for ends in inherited]
        self.scales: list[Array] = [np.abs(inherited[0]).max(axis=1)]
        self.margin = rounding(sum(ends.shape[2] for ends in inherited))
        self.defined: Mask = np.ones(len(inherited[0]), bool)
        self._matrices, self._envelopes = matrices(network), list[_Envelope]()
        # Tighter intervals may give other lines, and those looser ranges than a leaf's multipliers
        # were chosen for. So intervals are only ±magnitude unless a function's domain needs more.
        plain, size = network.kinds <= {LINEAR, TANH, SIGMOID}, self.scales[0]
        values = np.stack([-size, size], axis=1) if plain else inherited[0]
        for position, layer in enumerate(network.layers):
            total = self._matrices[position].magnitudes(size) + np.abs(layer.bias)
            f, (low, high) = layer.activation, self._tighten(position, values, total)
            self._envelopes.append(envelope := _envelope(f, low, high))
            self.defined &= defined(f, low, high).all(axis=1)
            extremes, curved = residuals(f, 0.0, low, high).values, f.kind != LINEAR
            values = np.stack([extremes.min(axis=0), extremes.max(axis=0)], axis=1)
            size = np.abs(values).max(axis=1)
            if plain:
                values = np.stack([-size, size], axis=1)
            else:  # a curve's own rounding is a share of 1, of its value and of its argument
                error = self.margin * np.where(curved, 1 + size + np.nan_to_num(total, posinf=0), 0)
                values += np.stack([-error, error], axis=1)
            steepest = np.maximum(np.abs(envelope.lower.slope), np.abs(envelope.upper.slope))
            gain = np.maximum(steepest, max(1, abs(f.leak)))
            self.scales.append(2 * gain * total + 2 * max(1, abs(f.leak)) * (size + curved))

    def _tighten(self, position: int, values: Array, total: Array) -> tuple[Array, Array]:
        """Tighten a layer's ranges, and return them: by interval arithmetic on the `values` of the
        layer before, and then by CROWN for the neurons that are unstable or curved. `total` bounds
        the magnitude of each sum."""
        layer, matrix = self.network.layers[position], self._matrices[position]
        f, ends = layer.activation, self.ranges[position + 1]
        low, high = ends[:, 0], ends[:, 1]
        for sign, end in ((1, low), (-1, high)):
            bound = matrix.least(*(sign * values[:, ::sign]).swapaxes(0, 1)) + sign * layer.bias
            end[:] = sign * np.fmax(sign * end, bound - self.margin * total - TINY)
        unstable = np.logical_or(*_kinks_inside(f, low, high))
        chosen = np.flatnonzero((unstable | (f.kind != LINEAR)).any(axis=0))
        for sign, end in ((1, low), (-1, high)):
            weights = np.tile(sign * matrix.rows(chosen), (len(ends), 1, 1))
            bias, envelopes = sign * layer.bias[chosen], self._envelopes[:position]
            bound = self._substitute(weights, bias, total[:, chosen], envelopes).value
            end[:, chosen] = sign * np.fmax(sign * end[:, chosen], bound)
        return low, high

    def members(self, chosen: Mask) -> CrownBounds:
        """Return the bounds on some of the boxes."""
        part = copy.copy(self)
        part.ranges, part.scales = ([x[chosen] for x in xs] for xs in (self.ranges, self.scales))
        part.defined = self.defined[chosen]
        part._envelopes = [
            _Envelope(*(_Line(line.slope[chosen], line.offset[chosen]) for line in envelope))
            for envelope in self._envelopes
        ]
        return part

    def _substitute(
        self,
        c: Array,
        constant: Array,
        magnitude: Array,
        envelopes: list[_Envelope],
        direct: Numbers = 0.0,
    ) -> _LowerBound:
        """Bound c . h + direct . x + constant from below, where x is the input, and h the output of
        the last layer that has an envelope. `c` is (box, row, neuron), and `magnitude` (box, row)
        that of all that has gone into the sum so far."""
        trail = []
        for position, (lower, upper) in reversed([*enumerate(envelopes)]):
            trail.append(c)
            positive, negative = np.maximum(c, 0), np.minimum(c, 0)
            constant = constant + _dot(positive, lower.offset) + _dot(negative, upper.offset)
            magnitude = magnitude + _dot(positive - negative, self.scales[position + 1])
            c = positive * lower.slope[:, None] + negative * upper.slope[:, None]
            constant = constant + c @ self.network.layers[position].bias
            c = times(c, self._matrices[position].weight)
        c, box = c + direct, self.ranges[0]
        magnitude = magnitude + _dot(np.abs(c), self.scales[0])
        bound = constant + (_dot(np.maximum(c, 0), box[:, 0]) + _dot(np.minimum(c, 0), box[:, 1]))
        return _LowerBound(bound - self.margin * magnitude - TINY, [c, *trail[::-1]])

    def _atoms(self, table: Array, sizes: Array, envelopes: list[_Envelope]) -> _LowerBound:
        """Bound a . [input, output] - b from below, for each row [a, b] of a table (box, row, ...).
        `sizes` bounds the magnitudes of all that went into each of its entries."""
        rows, limits, inputs = table[..., :-1], table[..., -1], self.network.inputs
        scales = np.hstack([self.scales[0], self.scales[-1]])
        magnitude = _dot(sizes[..., :-1], scales) + sizes[..., -1]
        magnitude[~self.defined] = np.inf
        c, direct = rows[..., inputs:], rows[..., :inputs]
        return self._substitute(c, -limits, magnitude, envelopes, direct)

    def each_atom(self, rows: Array, limits: Array) -> Array:
        """Return (box, atom): a lower bound on rows @ [input, output] - limits."""
        return self._each(rows, limits).value

    def _each(self, rows: Array, limits: Array) -> _LowerBound:
        table = np.tile(np.column_stack([rows, limits]), (len(self.ranges[0]), 1, 1))
        return self._atoms(table, np.abs(table), self._envelopes)

    def refutes(self, rows: Array, limits: Array, rounds: int) -> Mask:
        """Return for each box whether the atoms rows @ [input, output] <= limits cannot all hold.

        They cannot if sum_i w_i (rows_i @ [input, output] - limits_i) > 0 for some w >= 0. The
        weights, and the slopes at kinks as in alpha-CROWN (Xu et al., 2021), come from subgradient
        ascent. Any choice of them is sound.
        """
        table, box = np.column_stack([rows, limits]), self.ranges[0]
        first = self._each(rows, limits)
        each_box = zip(first.value, first.coefficients[0], box, strict=True)
        weights = np.array([_best_weights(*parts) for parts in each_box])
        envelopes, refuted = [*self._envelopes], np.zeros(len(box), bool)
        for step in np.geomspace(_FIRST_STEP, _LAST_STEP, rounds):
            sizes = (weights @ np.abs(table))[:, None]
            bound, trail = self._atoms((weights @ table)[:, None], sizes, envelopes)
            if (refuted := refuted | (bound[:, 0] > 0)).all():
                break
            # Follow the corner that attains the bound forwards, along the lines that were used.
            x = h = np.where(trail[0][:, 0] > 0, box[:, 0], box[:, 1])
            for position, layer in enumerate(self.network.layers):
                (lower, upper), c = envelopes[position], trail[position + 1][:, 0]
                z = h @ self._matrices[position].weight.T + layer.bias
                h = np.where(c >= 0, lower.slope * z + lower.offset, upper.slope * z + upper.offset)
                f, ends = layer.activation, self.ranges[position + 1]
                envelopes[position] = _Envelope(
                    _turned(f, lower, 1, z, ends, step * (c > 0)),
                    _turned(f, upper, -1, z, ends, step * (c < 0)),
                )
            worst = (np.hstack([x, h]) @ rows.T - limits).argmax(axis=1)
            weights += step * _OF_STEP * (np.eye(len(rows))[worst] - weights)
        return refuted


def _dot(weights: Array, values: Array) -> Array:
    """Return (box, row) from weights (box, row, n) and values (box, n). It is NaN where a value
    that is not finite has a weight other than 0."""
    finite = np.isfinite(values)
    total = (weights @ np.where(finite, values, 0)[..., None])[..., 0]
    if finite.all():
        return total
    return np.where(((weights != 0) & ~finite[:, None]).any(axis=2), np.nan, total)


def _best_weights(least: Array, slopes: Array, box: Array) -> Array:
    """Return the weights under which the sum of some linear functions has the greatest minimum on
    a box (2, input). They are the dual solution of: minimise t, with every function at most t.
    `slopes` is (function, input), and `least` has each one's own minimum."""
    count, inputs = slopes.shape
    if count > 1 and np.isfinite([least.sum(), slopes.sum(), box.sum()]).all():
        spans, solver = slopes * (box[1] - box[0]), highs.solver()
        solver.addVars(
            inputs + 1, np.append(np.zeros(inputs), -np.inf), np.append(np.ones(inputs), np.inf)
        )
        solver.changeColCost(inputs, 1.0)
        columns, unit = np.arange(inputs + 1, dtype=np.int32), np.abs(spans).max() + TINY
        at_low_corner = (least - np.minimum(spans, 0).sum(axis=1)) / unit
        for span, at_low in zip(spans / unit, at_low_corner, strict=True):
            solver.addRow(-np.inf, -at_low, inputs + 1, columns, np.append(span, -1))
        if highs.run(solver) and (weights := np.abs(solver.getSolution().row_dual)).any():
            return np.asarray(weights)
    return np.asarray(np.eye(count)[np.nan_to_num(least, nan=-np.inf).argmax()])


def _kinks_inside(f: Activation, low: Array, high: Array) -> tuple[Mask, Mask]:
    """Return whether each neuron's lower kink, and its upper one, is strictly inside its range."""
    return (low < f.low) & (f.low < high), (low < f.high) & (f.high < high)


def _envelope(f: Activation, low: Array, high: Array) -> _Envelope:
    """Each line has the slope of the chord or of the tangent at the middle, whichever is closer to
    f there. Its offset is the extreme of f(z) - slope z, so it is sound for any slope."""
    middle = (low + high) / 2
    slopes = np.stack([derivative(f, middle), chord(f, low, high)])
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    values, lines = residuals(f, slopes, low, high).values, []
    for sign, offsets in ((1, values.min(axis=0)), (-1, values.max(axis=0))):
        at_middle = sign * (slopes * middle + offsets)
        tangent = at_middle[0] >= at_middle[1]
        lines.append(_Line(*(np.where(tangent, x[0], x[1]) for x in (slopes, offsets))))
    return _Envelope(*lines)


def _turned(f: Activation, line: _Line, sign: int, z: Array, ends: Array, step: Array) -> _Line:
    """Return a lower (`sign` 1) or upper (-1) line, turned about the one kink on which it rests, if
    there is one, to be tighter at z. Its offset is worked out afresh."""
    low, high = ends[:, 0], ends[:, 1]
    at_low, at_high = _kinks_inside(f, low, high)
    free = (at_low != at_high) & ((at_low == (f.leak < 1)) == (sign > 0)) & (step > 0)
    if not (free := free & (f.kind == LINEAR)).any():
        return line
    move = step * abs(1 - f.leak) * sign * np.sign(z - np.where(at_low, f.low, f.high))
    slope = np.where(free, np.clip(line.slope + move, min(f.leak, 1), max(f.leak, 1)), line.slope)
    return _Line(slope, sign * (sign * residuals(f, slope, low, high).values).min(axis=0))
