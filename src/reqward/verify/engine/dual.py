"""Turns a linear program's multipliers, which are only hints, into a refutation.

For weights lam >= 0 on the atoms, and any nu for each bent neuron, sum(lam * (a . v - b)) splits
into one term per neuron, c f(z) - nu z, and one per input. Each is bounded alone, on the
network's own weights. If the total is above 0, the atoms cannot all hold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from reqward.expr.curves import Array
from reqward.verify.engine.linearised import Linearised, Range

MAX_EXACT = 600_000  # multiplications of fractions for one refutation
_fractions: Any = np.frompyfunc(Fraction, 1, 1)


@dataclass(frozen=True)
class Dual:
    net: Linearised
    rows: Array  # the atoms, rows @ [inputs, outputs] <= bounds
    bounds: Array
    strict: Any

    def _backward(self, lam: Any, nu: Any) -> tuple[Any, Any, Any, Any]:
        """Return the coefficients of the inputs and of the bent neurons' values, the constant,
        and the magnitude that rounding acts on. The multipliers may have several rows."""
        net, exact = self.net, lam.dtype == object
        convert = _fractions if exact else np.asarray
        used = np.flatnonzero((lam != 0).any(axis=0))
        lam, rows, inputs = lam[:, used], self.rows[used], net.network.inputs
        direct, constant = lam @ convert(rows), -(lam @ convert(self.bounds[used]))
        size = np.abs(lam).astype(float)
        handled = size @ np.abs(self.bounds[used]) + _weighed(
            size @ np.abs(rows), np.append(net.scales[0], net.scales[-1])
        )
        c, bent_c = direct[:, inputs:], nu.copy()
        for position in reversed(range(len(net.network.layers))):
            layer, bent = net.network.layers[position], net.by_layer[position]
            slope, places = convert(net.slopes[position]), [net.neurons[i].index for i in bent]
            passed = c * slope
            bent_c[:, bent], passed[:, places] = c[:, places], nu[:, bent]
            constant = (
                constant
                + c @ (convert(net.edges[position]) * (1 - slope))
                + passed @ convert(layer.bias)
            )
            handled = handled + _weighed(
                (np.abs(c) + np.abs(passed)).astype(float), net.scales[position + 1]
            )
            live = np.flatnonzero((passed != 0).any(axis=0))
            c = passed[:, live] @ convert(layer.weight[live])
        return c + direct[:, :inputs], bent_c, constant, handled

    def bound(self, lam: Any, nu: Any, ends: Sequence[Range]) -> tuple[Any, Any]:
        """Return the lower bound, and each bent neuron's coefficient."""
        exact = lam.dtype == object
        number: Any = Fraction if exact else float
        [on_inputs], [on_neurons], [total], [handled] = self._backward(lam[None], nu[None])
        sides = np.where(on_inputs > 0, *self.net.box)
        terms = [
            c * number(end) if math.isfinite(end) else -math.inf
            for c, end in zip(on_inputs, sides, strict=True)
            if c
        ]
        for neuron, c, passed, span in zip(self.net.neurons, on_neurons, nu, ends, strict=True):
            if c or passed:
                terms.append(neuron.lowest(number(c), number(passed), span))
        total += sum(terms)
        if not exact or not self.net.network.exact:
            total -= self.net.margin * handled + 1e-300
        return total, on_neurons

    def refutation(
        self, lam: Array, nu: Array, ends: Sequence[Range], exactly: bool
    ) -> dict[str, Any] | None:
        """Return the certificate's entry, if the multipliers refute the atoms.

        With `exactly`, a failure in floats is tried again in fractions. That decides a limit
        which is attained but not passed, and inputs without bounds.
        """
        lam = np.maximum(lam, 0)
        proven = self.bound(lam, nu, ends)[0] > 0
        if not proven and exactly and (repaired := self._repaired(lam, nu)):
            lam, nu = repaired
            total = self.bound(lam, nu, ends)[0]
            proven = np.all(lam >= 0) and (
                total > 0 or (total == 0 and np.any(lam[self.strict] > 0))
            )
        if not proven:
            return None
        text = str if lam.dtype == object else float
        return {
            "atoms": [[i, text(weight)] for i, weight in enumerate(lam) if weight],
            "neurons": [
                [n.layer, n.index, text(x)] for n, x in zip(self.net.neurons, nu, strict=True)
            ],
        }

    def _repaired(self, lam: Array, nu: Array) -> tuple[Any, Any] | None:
        """Return nearby fractions for which every coefficient that was nearly 0 is exactly 0."""
        hints, net = np.append(lam, nu), self.net
        unknowns = np.flatnonzero(np.abs(hints) > 1e-11 * np.abs(hints).max(initial=0))
        weights = sum(layer.weight.size for layer in net.network.layers)
        if not 0 < len(unknowns) * weights <= MAX_EXACT:
            return None
        units = _fractions(np.eye(len(hints))[unknowns])
        on_inputs, on_neurons, _, _ = self._backward(
            units[:, : len(lam)], passed := units[:, len(lam) :]
        )
        leaks = _fractions(np.array([neuron.leak for neuron in net.neurons]))
        forms = np.hstack([on_inputs, on_neurons - passed, on_neurons * leaks - passed]).T
        terms = forms.astype(float) * hints[unknowns]
        nearly_zero = np.abs(terms.sum(axis=1)) < 1e-7 * np.abs(terms).sum(axis=1)
        solved = _nearest_solution(list(forms[nearly_zero]), _fractions(hints[unknowns])) @ units
        return solved[: len(lam)], solved[len(lam) :]


def _weighed(sizes: Array, scales: Array) -> Any:
    return np.where(sizes > 0, sizes * np.where(sizes > 0, scales, 0), 0).sum(axis=1)


def _nearest_solution(equations: list[Any], guess: Any) -> Any:
    """Solve equations @ u = 0 by elimination. The unknowns that stay free keep their guess."""
    pivots: list[tuple[int, Any]] = []
    for row in equations:
        for column, pivot in pivots:
            row = row - pivot * row[column] if row[column] else row
        if row.any():
            column = int(np.argmax(np.abs(row * guess)))
            pivots.append((column, row / row[column]))
    solution = guess.copy()
    for column, pivot in reversed(pivots):
        solution[column] -= pivot @ solution
    return solution
