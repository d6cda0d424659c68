"""Linear bounds on a network over a batch of boxes."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from reqward import highs
from reqward.audit.common import rounding
from reqward.audit.functions import chord, defined, derivative, offsets
from reqward.audit.matrices import matrices, times
from reqward.policy.network import LINEAR, SIGMOID, TANH, Network


def weighed(weights: Any, values: Any) -> Any:
    """Return weights @ values for each box, where a weight of 0 cancels an infinity."""
    finite = np.isfinite(values)
    total = (weights @ np.where(finite, values, 0)[..., None])[..., 0]
    return (
        total
        if finite.all()
        else np.where(((weights != 0) & ~finite[:, None]).any(axis=2), np.nan, total)
    )


def _least(weights: Any, box: Any) -> Any:
    return weighed(np.maximum(weights, 0), box[:, 0]) + weighed(np.minimum(weights, 0), box[:, 1])


class Bounds:
    """`ranges[i]` is (box, low or high, neuron): of the input, and then of each layer's sums.
    They start from those `inherited` from a larger box. Nothing is shown of a box on which some
    function may not be `defined`."""

    def __init__(self, network: Network, inherited: list[Any]) -> None:
        self.network, self.ranges = network, [ends.copy() for ends in inherited]
        self.lines: list[Any] = []  # per layer: (lower or upper, slope or offset, box, neuron)
        self.scales = [np.abs(inherited[0]).max(axis=1)]  # the size of what each neuron handles
        self.margin = rounding(sum(ends.shape[2] for ends in inherited))
        self.matrices = matrices(network)
        self.defined = np.ones(len(inherited[0]), bool)
        # Tighter intervals may give other lines, and those looser ranges than a leaf's multipliers
        # were chosen for. So ranges are only magnitudes unless a function's domain needs more.
        plain, size = network.kinds <= {LINEAR, TANH, SIGMOID}, self.scales[0]
        values = np.stack([-size, size], axis=1) if plain else inherited[0]
        for position, layer in enumerate(network.layers):
            f, ends, matrix = layer.activation, self.ranges[position + 1], self.matrices[position]
            low, high = ends[:, 0], ends[:, 1]
            total = matrix.magnitudes(size) + np.abs(layer.bias)
            for sign, end in ((1, low), (-1, high)):  # interval arithmetic
                bound = matrix.least(*(sign * values[:, ::sign]).swapaxes(0, 1)) + sign * layer.bias
                end[:] = sign * np.fmax(sign * end, bound - self.margin * total - 1e-300)
            kinked = ((low < f.low) & (f.low < high)) | ((low < f.high) & (f.high < high))
            bent = np.flatnonzero((kinked | (f.kind != LINEAR)).any(axis=0))
            for sign, end in ((1, low), (-1, high)):
                weights = np.tile(sign * matrix.rows(bent), (len(ends), 1, 1))
                bound = self.lowest(weights, sign * layer.bias[bent], total[:, bent], position)[0]
                end[:, bent] = sign * np.fmax(sign * end[:, bent], bound)
            self.lines.append(_lines(f, low, high))
            self.defined &= defined(f, low, high).all(axis=1)
            extremes, curved = offsets(f, 0.0, low, high)[1], f.kind != LINEAR
            values = np.stack([extremes.min(axis=0), extremes.max(axis=0)], axis=1)
            size = np.abs(values).max(axis=1)
            if plain:
                values = np.stack([-size, size], axis=1)
            else:  # a curve's own rounding is a share of 1, of its value and of its argument
                error = self.margin * np.where(curved, 1 + size + np.nan_to_num(total, posinf=0), 0)
                values += np.stack([-error, error], axis=1)
            gain = np.maximum(np.abs(self.lines[-1][:, 0]).max(axis=0), max(1, abs(f.leak)))
            self.scales.append(2 * gain * total + 2 * max(1, abs(f.leak)) * (size + curved))

    def members(self, chosen: Any) -> Bounds:
        part = copy.copy(self)
        part.ranges, part.scales = ([x[chosen] for x in xs] for xs in (self.ranges, self.scales))
        part.defined = self.defined[chosen]
        part.lines = [line[:, :, chosen] for line in self.lines]
        return part

    def lowest(
        self, c: Any, constant: Any, handled: Any, layers: int, direct: Any = 0.0, lines: Any = None
    ) -> tuple[Any, list[Any]]:
        """Bound c . (values after `layers` layers) + direct . input + constant from below, for
        each box and row of c. Also return the coefficients of the input and of each layer."""
        trail = []
        for position in reversed(range(layers)):
            layer = self.network.layers[position]
            (low_slope, low_offset), (high_slope, high_offset) = (lines or self.lines)[position]
            trail.append(c)
            rising, falling = np.maximum(c, 0), np.minimum(c, 0)
            constant = constant + weighed(rising, low_offset) + weighed(falling, high_offset)
            handled = handled + weighed(rising - falling, self.scales[position + 1])
            c = rising * low_slope[:, None] + falling * high_slope[:, None]
            constant, c = constant + c @ layer.bias, times(c, self.matrices[position].weight)
        c, box = c + direct, self.ranges[0]
        handled = handled + weighed(np.abs(c), self.scales[0])
        bound = constant + _least(c, box)
        return bound - self.margin * handled - 1e-300, [c, *trail[::-1]]

    def _atoms(
        self, rows: Any, limits: Any, sizes: Any, lines: Any = None
    ) -> tuple[Any, list[Any]]:
        inputs, top = self.network.inputs, len(self.network.layers)
        handled = (
            weighed(sizes[..., :-1], np.hstack([self.scales[0], self.scales[-1]])) + sizes[..., -1]
        )
        handled[~self.defined] = np.inf
        return self.lowest(rows[..., inputs:], -limits, handled, top, rows[..., :inputs], lines)

    def each_atom(self, rows: Any, limits: Any) -> Any:
        """Return (box, atom): a lower bound on rows @ [input, output] - limits."""
        return self._each(rows, limits)[0]

    def _each(self, rows: Any, limits: Any) -> tuple[Any, list[Any]]:
        table = np.tile(np.column_stack([rows, limits]), (len(self.ranges[0]), 1, 1))
        return self._atoms(table[..., :-1], table[..., -1], np.abs(table))

    def refutes(self, rows: Any, limits: Any, rounds: int) -> Any:
        """Return for each box whether the atoms cannot all hold: a weighted sum of them is
        above 0. Weights and slopes come from subgradient ascent; any choice is sound."""
        table, layers = np.column_stack([rows, limits]), self.network.layers
        first, (slopes, *_) = self._each(rows, limits)
        mix = np.array(
            [_best_mix(*parts) for parts in zip(first, slopes, self.ranges[0], strict=True)]
        )
        lines = [line.copy() for line in self.lines]
        refuted = np.zeros(len(mix), bool)
        for step in np.geomspace(0.3, 0.003, rounds):
            mixed = (mix @ table)[:, None]
            bound, trail = self._atoms(
                mixed[..., :-1], mixed[..., -1], (mix @ np.abs(table))[:, None], lines
            )
            if (refuted := refuted | (bound[:, 0] > 0)).all():
                break
            x = h = np.where(trail[0][:, 0] > 0, self.ranges[0][:, 0], self.ranges[0][:, 1])
            stages = zip(layers, self.matrices, lines, trail[1:], self.ranges[1:], strict=True)
            for layer, matrix, line, c, ends in stages:
                z, f = h @ matrix.weight.T + layer.bias, layer.activation
                h = np.where(c[:, 0] >= 0, line[0, 0] * z + line[0, 1], line[1, 0] * z + line[1, 1])
                for side, sign in enumerate((1, -1)):
                    _turn(f, line[side], sign, z, ends, step * (sign * c[:, 0] > 0))
            worst = (np.hstack([x, h]) @ rows.T - limits).argmax(axis=1)
            mix += step / 4 * (np.eye(len(rows))[worst] - mix)
        return refuted


def _best_mix(least: Any, slopes: Any, box: Any) -> Any:
    """Return the weights under which lines, each with this least value, have the highest sum."""
    count, inputs = slopes.shape
    if count > 1 and np.isfinite([least.sum(), slopes.sum(), box.sum()]).all():
        spans, solver = slopes * (box[1] - box[0]), highs.solver()
        solver.addVars(
            inputs + 1, np.append(np.zeros(inputs), -np.inf), np.append(np.ones(inputs), np.inf)
        )
        solver.changeColCost(inputs, 1.0)
        columns, unit = np.arange(inputs + 1, dtype=np.int32), np.abs(spans).max() + 1e-300
        for span, at_low in zip(
            spans / unit, (least - np.minimum(spans, 0).sum(axis=1)) / unit, strict=True
        ):
            solver.addRow(-np.inf, -at_low, inputs + 1, columns, np.append(span, -1))
        if highs.run(solver) and (weights := np.abs(solver.getSolution().row_dual)).any():
            return weights
    return np.eye(count)[np.nan_to_num(least, nan=-np.inf).argmax()]


def _lines(f: Any, low: Any, high: Any) -> Any:
    """On each side, the chord or the tangent at the middle, whichever is closer there."""
    middle = (low + high) / 2
    slopes = np.stack([derivative(f, middle), chord(f, low, high)])
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    values, sides = offsets(f, slopes, low, high)[1], []
    for sign, offset in ((1, values.min(axis=0)), (-1, values.max(axis=0))):
        at_middle = sign * (slopes * middle + offset)
        sides.append(
            np.where(at_middle[0] >= at_middle[1], [slopes[0], offset[0]], [slopes[1], offset[1]])
        )
    return np.array(sides)


def _turn(f: Any, line: Any, sign: int, z: Any, ends: Any, step: Any) -> None:
    """Turn a line about its one kink, if it rests there, to be tighter at z."""
    low, high = ends[:, 0], ends[:, 1]
    at_low, at_high = (low < f.low) & (f.low < high), (low < f.high) & (f.high < high)
    free = (at_low != at_high) & ((at_low == (f.leak < 1)) == (sign > 0)) & (step > 0)
    if (free := free & (f.kind == LINEAR)).any():
        move = step * abs(1 - f.leak) * sign * np.sign(z - np.where(at_low, f.low, f.high))
        line[0] = np.where(free, np.clip(line[0] + move, min(f.leak, 1), max(f.leak, 1)), line[0])
        line[1] = sign * (sign * offsets(f, line[0], low, high)[1]).min(axis=0)
