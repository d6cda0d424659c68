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

from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.policy.sparse import Sparse
from reqward.verify.network.linearised import Linearised

MAX_EXACT = 300_000  # multiplications of fractions for one refutation
_fractions: Any = np.frompyfunc(Fraction, 1, 1)


@dataclass(frozen=True)
class Dual:
    net: Linearised
    rows: Array  # the atoms, rows @ [inputs, outputs] <= bounds
    bounds: Array
    strict: Any

    def with_cut(self, row: Array, bound: float) -> Dual:
        """Return this with one more atom, row . inputs <= bound."""
        rows = np.vstack([self.rows, np.pad(row, (0, self.net.network.outputs))])
        return Dual(self.net, rows, np.append(self.bounds, bound), np.append(self.strict, False))

    def _backward(self, lam: Any, nu: Any) -> tuple[Any, Any, Any, Any]:
        """Return the coefficients of the inputs and of the bent neurons' values, the constant,
        and the magnitude that rounding acts on. The multipliers may have several rows."""
        net, inputs, size = self.net, self.net.network.inputs, np.abs(lam.astype(float))
        direct, constant = _product(lam, self.rows), -_product(lam, self.bounds[:, None])
        handled = size @ np.abs(self.bounds)
        handled += _weighed(size @ np.abs(self.rows), np.append(net.scales[0], net.scales[-1]))
        c, bent_c = direct[:, inputs:], nu.copy()
        for position in reversed(range(len(net.network.layers))):
            layer, bent = net.network.layers[position], net.by_layer[position]
            slope, places = net.slopes[position], [net.neurons[i].index for i in bent]
            passed = _product(c, np.diag(slope)) if c.dtype == object else c * slope
            if (edges := net.edges[position][:, None]).any():
                constant = constant + _product(c, edges) - _product(passed, edges)
            bent_c[:, bent], passed[:, places] = c[:, places], nu[:, bent]
            constant = constant + _product(passed, layer.bias[:, None])
            size = np.abs(c.astype(float)) + np.abs(passed.astype(float))
            handled += _weighed(size, net.scales[position + 1])
            c = _product(passed, layer.weight if c.dtype == object else layer.matrix)
        return c + direct[:, :inputs], bent_c, constant[:, 0], handled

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
        self, lam: Array, nu: Array, ends: Sequence[Range], excess: float
    ) -> dict[str, Any] | None:
        """Return the certificate's entry, if the multipliers refute the atoms.

        A failure in floats is tried again in fractions, which decides inputs without bounds, and
        a strict limit that is attained but not passed: one where the program's `excess` is 0.
        """
        lam = np.maximum(lam, 0)
        proven = self.bound(lam, nu, ends)[0] > 0
        hopeful = excess > 1e-12 or (excess > -1e-12 and lam[self.strict].any())
        if not proven and hopeful and (repaired := self._repaired(lam, nu)):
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
        weights = sum(len(Sparse.of(layer.matrix).values) for layer in net.network.layers)
        if not 0 < len(unknowns) * weights <= MAX_EXACT:
            return None
        units = np.eye(len(hints), dtype=int)[unknowns].astype(object)
        on_inputs, on_neurons, _, _ = self._backward(
            units[:, : len(lam)], passed := units[:, len(lam) :]
        )
        outside = _product(on_neurons, np.diag([neuron.curve.leak for neuron in net.neurons]))
        forms = np.hstack([on_inputs, on_neurons - passed, outside - passed]).T
        terms = forms.astype(float) * hints[unknowns]
        nearly_zero = np.abs(terms.sum(axis=1)) < 1e-7 * np.abs(terms).sum(axis=1)
        solved = np.zeros(len(hints), object)
        solved[unknowns] = _nearest_solution(list(forms[nearly_zero]), _fractions(hints[unknowns]))
        return solved[: len(lam)], solved[len(lam) :]


def _product(left: Any, matrix: Any) -> Any:
    """Return left @ matrix: exactly if `left` holds fractions, which are slow, so skip zeros."""
    if left.dtype != object:
        return left @ matrix
    result = np.zeros((len(left), matrix.shape[1]), object)
    for i in np.flatnonzero(matrix.any(axis=1)).tolist():
        if rows := left[:, i].nonzero()[0].tolist():
            for j in matrix[i].nonzero()[0].tolist():
                factor = Fraction(matrix[i, j])
                for row in rows:
                    result[row, j] += left[row, i] * factor
    return result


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
            pivots.append((column, row / Fraction(row[column])))
    solution = guess.copy()
    for column, pivot in reversed(pivots):
        solution[column] -= pivot @ solution
    return solution
