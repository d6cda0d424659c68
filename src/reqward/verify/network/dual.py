"""Turns a linear program's multipliers, which are only hints, into a refutation by weak duality.

Where the atoms g_k <= 0 all hold, sum(lam_k g_k) <= 0 for any lam >= 0. For each unstable neuron
add nu (w . h + b - z), which is 0 for any nu, and back-substitute through the stable ones:

    sum(lam_k g_k) = constant + sum(d_i x_i) + sum(c_j f(z_j) - nu_j z_j).

Each term has one variable, and is bounded alone on its range. If the total is above 0, the atoms
cannot all hold. This uses the network's own weights, and nothing else of the solver's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array, Mask
from reqward.plant.model import Range
from reqward.policy.sparse import Sparse
from reqward.verify.network.ball import Cut
from reqward.verify.network.kernel.layout import UNDERFLOW
from reqward.verify.network.linearised import LinearisedNetwork, Number

MAX_EXACT = 300_000  # multiplications of fractions for one refutation
# These only decide which exact refutation is tried; that is then checked as any other.
_ZERO_EXCESS = 1e-12
_ZERO_MULTIPLIER = 1e-11  # of the largest
_ZERO_COEFFICIENT = 1e-7  # of the magnitudes of its terms

Numbers = NDArray[Any]
"""An array of float64, or of fractions as objects."""
_fractions: Callable[[Array], Numbers] = np.frompyfunc(Fraction, 1, 1)


class Refutation(TypedDict):
    """A certificate's leaf. A multiplier that is a fraction is written as text."""

    atoms: list[list[int | float | str]]  # [atom, lam], for each lam that is not 0
    neurons: list[list[int | float | str]]  # [layer, index, nu]


def refutation_entry(neurons: Sequence[tuple[int, int]], lam: Numbers, nu: Numbers) -> Refutation:
    """`neurons` has the layer and index that belong to each of `nu`."""
    written = str if lam.dtype == object else float
    return {
        "atoms": [[i, written(weight)] for i, weight in enumerate(lam.tolist()) if weight],
        "neurons": [[*name, written(x)] for name, x in zip(neurons, nu.tolist(), strict=True)],
    }


class _Terms(NamedTuple):
    """The right-hand side above, for several sets of multipliers at once."""

    on_inputs: Numbers  # d: (sets, inputs)
    on_neurons: Numbers  # c: (sets, unstable)
    constant: Numbers  # (sets,)
    magnitude: Array  # (sets,): of all terms, on which rounding acts


class DualBound(NamedTuple):
    lower: Number  # on sum(lam_k g_k)
    on_neurons: Numbers  # c: (unstable,)


@dataclass(frozen=True)
class LagrangianDual:
    """Bounds for the atoms rows @ [inputs, outputs] <= bounds."""

    net: LinearisedNetwork
    rows: Array  # (atoms, inputs + outputs)
    bounds: Array  # (atoms,)
    strict: Mask  # (atoms,): which have < for <=

    def with_cut(self, cut: Cut) -> LagrangianDual:
        """Return this with the cut as one more atom."""
        rows = np.vstack([self.rows, np.pad(cut.row, (0, self.net.network.outputs))])
        bounds, strict = np.append(self.bounds, cut.bound), np.append(self.strict, False)
        return LagrangianDual(self.net, rows, bounds, strict)

    def _backward(self, lam: Numbers, nu: Numbers) -> _Terms:
        """Back-substitute the multipliers `lam` (sets, atoms) and `nu` (sets, unstable)."""
        net, inputs, size = self.net, self.net.network.inputs, np.abs(lam.astype(float))
        direct, constant = _product(lam, self.rows), -_product(lam, self.bounds[:, None])
        magnitude = size @ np.abs(self.bounds)
        magnitude += _weighed(size @ np.abs(self.rows), np.append(net.scales[0], net.scales[-1]))
        c, on_neurons = direct[:, inputs:], nu.copy()
        for position in reversed(range(len(net.network.layers))):
            layer, unstable = net.network.layers[position], net.by_layer[position]
            slope, places = net.slopes[position], [net.neurons[i].index for i in unstable]
            on_z = _product(c, np.diag(slope)) if c.dtype == object else c * slope
            if (edges := net.edges[position][:, None]).any():
                constant = constant + _product(c, edges) - _product(on_z, edges)
            on_neurons[:, unstable], on_z[:, places] = c[:, places], nu[:, unstable]
            constant = constant + _product(on_z, layer.bias[:, None])
            size = np.abs(c.astype(float)) + np.abs(on_z.astype(float))
            magnitude += _weighed(size, net.scales[position + 1])
            c = _product(on_z, layer.weight) if c.dtype == object else on_z @ layer.matrix
        return _Terms(c + direct[:, :inputs], on_neurons, constant[:, 0], magnitude)

    def bound(self, lam: Numbers, nu: Numbers, ends: Sequence[Range]) -> DualBound:
        """Bound each term on the box and within `ends`. The rounding margin is left out only if
        both the multipliers and the network are exact."""
        exact = lam.dtype == object
        number: Callable[[float], Number] = Fraction if exact else float
        [on_inputs], [on_neurons], [total], [magnitude] = self._backward(lam[None], nu[None])
        sides = np.where(on_inputs > 0, self.net.box[0], self.net.box[1])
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
            total -= self.net.roundoff * magnitude + UNDERFLOW
        return DualBound(total, on_neurons)

    def refutation(
        self, lam: Array, nu: Array, ends: Sequence[Range], excess: float
    ) -> Refutation | None:
        """Return the certificate's entry, if the multipliers refute the atoms.

        A failure in floats is tried again in fractions, which decides inputs without bounds, and
        a strict limit that is attained but not passed: one where the program's `excess` is 0.
        """
        lam = np.maximum(lam, 0)
        proven = self.bound(lam, nu, ends).lower > 0
        hopeful = excess > _ZERO_EXCESS or (excess > -_ZERO_EXCESS and lam[self.strict].any())
        if not proven and hopeful and (repaired := self._repaired(lam, nu)):
            lam, nu = repaired
            total = self.bound(lam, nu, ends).lower
            proven = bool(np.all(lam >= 0)) and (
                total > 0 or (total == 0 and bool(np.any(lam[self.strict] > 0)))
            )
        if not proven:
            return None
        return refutation_entry([(n.layer, n.index) for n in self.net.neurons], lam, nu)

    def _repaired(self, lam: Array, nu: Array) -> tuple[Numbers, Numbers] | None:
        """Return nearby fractions for which every coefficient that was nearly 0 is exactly 0, or
        None if that is too much work.

        Those are the inputs' d, and the slopes of c f(z) - nu z on each side of a kink. However
        small, they would make a bound infinite on an unbounded range.
        """
        hints, net = np.append(lam, nu), self.net
        unknowns = np.flatnonzero(np.abs(hints) > _ZERO_MULTIPLIER * np.abs(hints).max(initial=0))
        weights = sum(len(Sparse.of(layer.matrix).values) for layer in net.network.layers)
        if not 0 < len(unknowns) * weights <= MAX_EXACT:
            return None
        units = np.eye(len(hints), dtype=int)[unknowns].astype(object)
        on_inputs, on_neurons, _, _ = self._backward(
            units[:, : len(lam)], unit_nu := units[:, len(lam) :]
        )
        outside = _product(on_neurons, np.diag([neuron.curve.leak for neuron in net.neurons]))
        forms = np.hstack([on_inputs, on_neurons - unit_nu, outside - unit_nu]).T
        terms = forms.astype(float) * hints[unknowns]
        nearly_zero = np.abs(terms.sum(axis=1)) < _ZERO_COEFFICIENT * np.abs(terms).sum(axis=1)
        solved = np.zeros(len(hints), object)
        solved[unknowns] = _nearest_solution(list(forms[nearly_zero]), _fractions(hints[unknowns]))
        return solved[: len(lam)], solved[len(lam) :]


def _product(left: Numbers, matrix: Array) -> Numbers:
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


def _weighed(sizes: Array, scales: Array) -> Array:
    """Return sizes @ scales, where 0 times an infinite scale is 0."""
    return np.asarray(np.where(sizes > 0, sizes * np.where(sizes > 0, scales, 0), 0).sum(axis=1))


def _nearest_solution(equations: list[Numbers], guess: Numbers) -> Numbers:
    """Solve equations @ u = 0 by Gaussian elimination. Free unknowns keep their guess."""
    pivots: list[tuple[int, Numbers]] = []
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
