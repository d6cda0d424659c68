"""A network on one box: linear, but for the neurons that bend there."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from reqward.expr.functions import FAR, FUNCTIONS, Curve
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.policy.network import LINEAR, Network
from reqward.sets.layout import MARGIN

_STEEPEST = 1e9  # of a line that the linear program can take


@dataclass(frozen=True)
class Neuron:
    layer: int
    index: int
    curve: Curve

    @property
    def straight(self) -> bool:
        """Whether it is piecewise linear."""
        return self.curve.name == "saturation"

    def value(self, z: Any, number: Callable[[float], Any] = float) -> Any:
        f = self.curve
        if not self.straight:
            with np.errstate(all="ignore"):
                return float(f(np.float64(z)))
        inside = number(min(max(z, f.low), f.high))
        return inside + number(f.leak) * (z - inside)

    def kinks(self, ends: Range) -> list[float]:
        return [kink for kink in (self.curve.low, self.curve.high) if ends[0] < kink < ends[1]]

    def slopes(self, ends: Range) -> list[float]:
        """Return the slopes of the lines that are worth enclosing it with."""
        (least, most), f = ends, self.curve
        chord = (
            (self.value(most) - self.value(least)) / (most - least)
            if 0 < most - least < math.inf
            else 0.0
        )
        if self.straight:
            return [chord, 1.0] + [f.leak] * bool(f.leak)
        row, points = FUNCTIONS[f.name], np.array([least, (least + most) / 2, most])
        with np.errstate(all="ignore"):
            tangents = row.derivative(f, points, f(points))
        tangents[[0, 2]] = np.where(np.isinf(ends), row.asymptotes or 0.0, tangents[[0, 2]])
        return [slope if abs(slope) < _STEEPEST else 0.0 for slope in (chord, *tangents.tolist())]

    def lowest(self, c: Any, nu: Any, ends: Range) -> Any:
        """Return the least of c f(z) - nu z on `ends`; exactly, if c is a fraction and f is
        piecewise linear. It must be defined on all of that range."""
        f, number = self.curve, Fraction if isinstance(c, Fraction) else float
        far = FUNCTIONS[f.name].asymptotes
        if self.straight:
            far = f.leak if f.low > -math.inf else 1, f.leak if f.high < math.inf else 1
        for end, slope, outwards in zip(ends, far or (0, 0), (-1, 1), strict=True):
            if math.isinf(end) and (outwards * (c * number(slope) - nu) < 0 or (nu and not far)):
                return -math.inf
        if self.straight:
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
        turns = f.turns(slope, low, high)
        if row.periodic:  # the extremes are in the first period or the last
            turns += f.turns(slope, high - 2 * math.pi, high)
        z = np.array([low, high, *(turn for turn in turns if low < turn < high)])
        rising, falling = c * f(z) if c else np.zeros(len(z)), nu * z if nu else 0.0
        sizes = abs(c) * (1 + (np.abs(z) if row.periodic or row.searched else 0)) + np.abs(falling)
        # The first factor keeps an infinite value infinite.
        return float(np.min(rising * (1 - MARGIN * np.sign(rising)) - falling - MARGIN * sizes))


class Linearised:
    """Where a neuron is straight, h = slope * z + edge * (1 - slope)."""

    def __init__(
        self, network: Network, bounds: list[Array], scales: list[Array], margin: float
    ) -> None:
        self.network, self.box, self.scales, self.margin = network, bounds[0], scales, margin
        self.slopes: list[Array] = []
        self.edges: list[Array] = []
        self.neurons: list[Neuron] = []
        self.ends: list[Range] = []
        self.defined = True  # whether no function may leave its domain
        for position, (layer, (least, most)) in enumerate(
            zip(network.layers, bounds[1:], strict=True)
        ):
            f = layer.activation
            bent = (
                (f.kind != LINEAR)
                | ((least < f.low) & (f.low < most))
                | ((least < f.high) & (f.high < most))
            )
            below, above = most <= f.low, least >= f.high
            self.slopes.append(np.where(bent, 0, np.where(below | above, f.leak, 1.0)))
            self.edges.append(
                np.where(bent, 0, np.where(below, f.low, np.where(above, f.high, 0.0)))
            )
            self.defined &= bool(f.defined(least, most).all())
            for j, curve in zip(np.flatnonzero(bent).tolist(), f.take(bent).curves, strict=True):
                self.neurons.append(Neuron(position, j, curve))
                self.ends.append((float(least[j]), float(most[j])))
        self.by_layer = [
            [i for i, neuron in enumerate(self.neurons) if neuron.layer == position]
            for position in range(len(network.layers))
        ]

    def expand(self) -> tuple[Array, Array]:
        """Return the bent neurons' sums and the outputs, over [inputs, bent neurons' values, 1]."""
        inputs = self.network.inputs
        values, sums = np.eye(inputs, inputs + len(self.neurons) + 1), []
        for layer, slope, edge, bent in zip(
            self.network.layers, self.slopes, self.edges, self.by_layer, strict=True
        ):
            values = layer.matrix @ values
            values[:, -1] += layer.bias
            places = [self.neurons[i].index for i in bent]
            sums.append(values[places])
            values *= slope[:, None]
            values[:, -1] += edge * (1 - slope)
            values[places, [inputs + i for i in bent]] = 1
        return np.vstack(sums), values
