"""A network on one box: linear, but for the neurons that bend there."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from reqward.expr.functions import NAMES, Curve
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.policy.network import LINEAR, TANH, Network
from reqward.sets.layout import MARGIN


@dataclass(frozen=True)
class Neuron:
    layer: int
    index: int
    kind: int
    low: float
    high: float
    leak: float

    def value(self, z: Any, number: Callable[[float], Any] = float) -> Any:
        if self.kind != LINEAR:
            return math.tanh(z) if self.kind == TANH else (1 + math.tanh(z / 2)) / 2
        inside = number(min(max(z, self.low), self.high))
        return inside + number(self.leak) * (z - inside)

    def kinks(self, ends: Range) -> list[float]:
        return [kink for kink in (self.low, self.high) if ends[0] < kink < ends[1]]

    def slopes(self, ends: Range) -> list[float]:
        """Return the slopes of the lines that are worth enclosing it with."""
        least, most = ends
        chord = (
            (self.value(most) - self.value(least)) / (most - least)
            if 0 < most - least < math.inf
            else 0.0
        )
        if self.kind == LINEAR:
            return [chord, 1.0] + [self.leak] * bool(self.leak)
        points = [self.value(z) for z in (least, (least + most) / 2, most)]
        return [
            chord,
            *(
                float(np.nan_to_num(1 - h * h if self.kind == TANH else h * (1 - h)))
                for h in points
            ),
        ]

    def lowest(self, c: Any, nu: Any, ends: Range) -> Any:
        """Return the least of c f(z) - nu z on `ends`; exactly, if c is a fraction and f is
        piecewise linear."""
        number = Fraction if isinstance(c, Fraction) else float
        for end, kink, outwards in ((ends[0], self.low, -1), (ends[1], self.high, 1)):
            far_slope = (
                0 if self.kind != LINEAR else number(self.leak) if math.isfinite(kink) else 1
            )
            if math.isinf(end) and outwards * (c * far_slope - nu) < 0:
                return -math.inf
        if self.kind == LINEAR:
            points = map(number, filter(math.isfinite, (*ends, *self.kinks(ends))))
            return min(c * self.value(z, number) - nu * z for z in points)
        with np.errstate(all="ignore"):
            curve = Curve(NAMES[self.kind])
            turns = curve.turns(np.array(float(nu / c) if c else 0.0), *ends)[:2]
        # Beyond 40 both curves are within 1e-17 of their limits.
        near = [min(max(float(z), -40), 40) if math.isinf(z) else float(z) for z in (*ends, *turns)]
        inside = [min(max(z, ends[0]), ends[1]) for z in near]
        return number(
            min(c * self.value(z) - nu * z - MARGIN * (abs(c) + abs(nu * z)) for z in inside)
        )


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
            for j in np.flatnonzero(bent).tolist():
                self.neurons.append(
                    Neuron(position, j, int(f.kind[j]), float(f.low[j]), float(f.high[j]), f.leak)
                )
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
