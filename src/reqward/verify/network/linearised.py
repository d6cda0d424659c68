"""A network on one box, for the linear programs: it is linear but for its unstable neurons."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reqward.expr.functions import FAR, FUNCTIONS, Curve
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.policy.network import LINEAR, Network
from reqward.sets.layout import MARGIN

_STEEPEST = 1e9  # of a line that the linear program can take

Number = float | Fraction
"""A fraction where a refutation is worked out exactly, and else a float."""


class Expansion(NamedTuple):
    """Rows of coefficients over [inputs, the unstable neurons' values, 1]."""

    pre_activations: Array  # a row for each unstable neuron
    outputs: Array


@dataclass(frozen=True)
class Neuron:
    """An unstable neuron: its place in the network, and its function f."""

    layer: int
    index: int
    curve: Curve

    @property
    def piecewise_linear(self) -> bool:
        return self.curve.name == "saturation"

    def value(self, z: Number, number: Callable[..., Number] = float) -> Number:
        f = self.curve
        if not self.piecewise_linear:
            with np.errstate(all="ignore"):
                return float(f(np.float64(z)))
        inside = number(min(max(z, f.low), f.high))
        return inside + number(f.leak) * (z - inside)

    def kinks(self, ends: Range) -> list[float]:
        return [kink for kink in (self.curve.low, self.curve.high) if ends[0] < kink < ends[1]]

    def slopes(self, ends: Range) -> list[float]:
        """Return the slopes of its relaxation: the chord's, and those of the linear pieces or of
        the tangents at both ends and the middle. For a ReLU that gives the triangle relaxation
        (Ehlers, 2017)."""
        (least, most), f = ends, self.curve
        chord = (
            (self.value(most) - self.value(least)) / (most - least)
            if 0 < most - least < math.inf
            else 0.0
        )
        if self.piecewise_linear:
            return [chord, 1.0, f.leak] if f.leak else [chord, 1.0]
        row, points = FUNCTIONS[f.name], np.array([least, (least + most) / 2, most])
        with np.errstate(all="ignore"):
            tangents = row.derivative(f, points, f(points))
        tangents[[0, 2]] = np.where(np.isinf(ends), row.asymptotes or 0.0, tangents[[0, 2]])
        return [slope if abs(slope) < _STEEPEST else 0.0 for slope in (chord, *tangents.tolist())]

    def lowest(self, c: Number, nu: Number, ends: Range) -> Number:
        """Return a lower bound on c f(z) - nu z for z within `ends`, on all of which f must be
        defined.

        The least is at an end, at a kink, or where c f'(z) = nu. It is minus infinity if the
        function falls without limit towards an infinite end. It is exact if c is a fraction and f
        is piecewise linear.
        """
        f = self.curve
        number: Callable[[float], Number] = Fraction if isinstance(c, Fraction) else float
        far_slopes = FUNCTIONS[f.name].asymptotes
        if self.piecewise_linear:
            far_slopes = f.leak if f.low > -math.inf else 1, f.leak if f.high < math.inf else 1
        for end, slope, outwards in zip(ends, far_slopes or (0, 0), (-1, 1), strict=True):
            if math.isinf(end) and (
                outwards * (c * number(slope) - nu) < 0 or (nu and not far_slopes)
            ):
                return -math.inf
        if self.piecewise_linear:
            points = map(number, filter(math.isfinite, (*ends, *self.kinks(ends))))
            return min(c * self.value(z, number) - nu * z for z in points)
        least = self._lowest_of_curve(float(c), float(nu), *ends)
        return number(least) if math.isfinite(least) else -math.inf

    @np.errstate(all="ignore")
    def _lowest_of_curve(self, c: float, nu: float, low: float, high: float) -> float:
        f, row = self.curve, FUNCTIONS[self.curve.name]
        if row.asymptotes or row.periodic:  # far out, nothing is lower than nearby
            low = low if low > -math.inf else min(high - FAR, -FAR)
            high = high if high < math.inf else max(low + FAR, FAR)
        slope = np.float64(nu / c if c else 0.0)
        turns = f.critical_points(slope, low, high)
        if row.periodic:  # the extremes are in the first period or the last
            turns += f.critical_points(slope, high - 2 * math.pi, high)
        z = np.array([low, high, *(turn for turn in turns if low < turn < high)])
        curve_term, linear_term = c * f(z) if c else np.zeros(len(z)), nu * z if nu else 0.0
        magnitude = abs(c) * (1 + (np.abs(z) if row.periodic or row.searched else 0)) + np.abs(
            linear_term
        )
        # The margin on c f(z) is a factor, so that an infinite value stays infinite.
        return float(
            np.min(
                curve_term * (1 - MARGIN * np.sign(curve_term)) - linear_term - MARGIN * magnitude
            )
        )


class LinearisedNetwork:
    """A stable neuron has the value h = slope * z + edge * (1 - slope), where `edge` is the kink
    beyond which it is saturated. `slopes` and `edges` have these by layer, and 0 for the unstable
    `neurons`. `ends` has the range of each of those, and `by_layer` their numbers.

    `bounds` are (2, n) and `scales` (n,), for the input and then each layer. The scales and
    `roundoff` are as in `NetworkMemory`.
    """

    def __init__(
        self, network: Network, bounds: list[Array], scales: list[Array], roundoff: float
    ) -> None:
        self.network, self.box, self.scales, self.roundoff = network, bounds[0], scales, roundoff
        self.slopes: list[Array] = []
        self.edges: list[Array] = []
        self.neurons: list[Neuron] = []
        self.ends: list[Range] = []
        self.defined = True  # whether no function may leave its domain
        for position, (layer, (least, most)) in enumerate(
            zip(network.layers, bounds[1:], strict=True)
        ):
            f = layer.activation
            unstable = (
                (f.kind != LINEAR)
                | ((least < f.low) & (f.low < most))
                | ((least < f.high) & (f.high < most))
            )
            below, above = most <= f.low, least >= f.high
            self.slopes.append(np.where(unstable, 0, np.where(below | above, f.leak, 1.0)))
            self.edges.append(
                np.where(unstable, 0, np.where(below, f.low, np.where(above, f.high, 0.0)))
            )
            self.defined &= bool(f.defined(least, most).all())
            for j, curve in zip(
                np.flatnonzero(unstable).tolist(), f.take(unstable).curves, strict=True
            ):
                self.neurons.append(Neuron(position, j, curve))
                self.ends.append((float(least[j]), float(most[j])))
        self.by_layer = [
            [i for i, neuron in enumerate(self.neurons) if neuron.layer == position]
            for position in range(len(network.layers))
        ]

    def expand(self) -> Expansion:
        """Multiply the stable neurons out."""
        inputs = self.network.inputs
        values, pre_activations = np.eye(inputs, inputs + len(self.neurons) + 1), []
        for layer, slope, edge, unstable in zip(
            self.network.layers, self.slopes, self.edges, self.by_layer, strict=True
        ):
            values = layer.matrix @ values
            values[:, -1] += layer.bias
            places = [self.neurons[i].index for i in unstable]
            pre_activations.append(values[places])
            values *= slope[:, None]
            values[:, -1] += edge * (1 - slope)
            values[places, [inputs + i for i in unstable]] = 1
        return Expansion(np.vstack(pre_activations), values)
