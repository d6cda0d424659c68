"""The linear relaxation of a network on a box: how nearly can the active atoms all hold?

    minimise e >= -1
    subject to a . [inputs, outputs] - b <= e    for each soft atom (<= 0 for other active ones)
    and least(s) <= h - s z <= greatest(s)       for each unstable neuron, and its slopes s

An e above 0 suggests a refutation, which `dual` then checks. No proof trusts the solver.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import highspy
import numpy as np

from reqward.expr.numeric import Array
from reqward.highs import Option, configure, run, solver
from reqward.plant.model import Range
from reqward.verify.network.ball import Ball, BallRows, Cut
from reqward.verify.network.linearised import LinearisedNetwork

_OPTIONS: dict[str, Option] = {
    "presolve": "off", "solver": "simplex", "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9,
}  # fmt: skip
# A warm start can go wrong where a cold one does not, and the solver can cycle with its scaling
# where it does not without. So it gets these tries, of which all but the first are cold.
_EQUILIBRATED, _UNSCALED = 2, 0  # values of simplex_scale_strategy
_TRIES = _EQUILIBRATED, _EQUILIBRATED, _UNSCALED
_ITERATIONS, _ITERATIONS_PER_ROW = 1000, 3  # after which a try counts as cycling


@dataclass(frozen=True)
class LpSolution:
    """An optimum. If the program is infeasible, the multipliers are a Farkas ray."""

    excess: float  # the least e; infinite if the program is infeasible
    lam: Array  # (atoms,): their multipliers
    nu: Array  # (unstable,): the multipliers of the equations z = w . h + b
    x: Array  # (inputs,)
    values: Array  # (unstable,)
    pre_activations: Array  # (unstable,)
    residuals: Array  # (atoms,): a . [inputs, outputs] - b
    cut: Cut | None  # that stands for the ball; its multiplier is 1


class LinearProgram:
    """One solver object for all nodes of a tree, so that each starts from the last basis.

    Columns: the inputs, the unstable neurons' values, their pre-activations, and e. Rows: each
    pre-activation's equation, the atoms, and each neuron's relaxation.
    """

    def __init__(
        self, net: LinearisedNetwork, rows: Array, bounds: Array, ball: Ball | None
    ) -> None:
        self._net, inputs, unstable = net, net.network.inputs, len(net.neurons)
        pre_activations, outputs = net.expand()
        atoms = rows[:, inputs:] @ outputs
        atoms[:, :inputs] += rows[:, :inputs]
        self._atoms, self._limits = atoms[:, :-1], bounds - atoms[:, -1]
        self._inputs, self._unstable, self._excess = inputs, unstable, inputs + 2 * unstable
        self._highs = highs = solver(**_OPTIONS)
        low, high = np.hstack([net.box, np.full((2, 2 * unstable + 1), [[-np.inf], [np.inf]])])
        low[-1] = -1
        highs.addVars(len(low), low, high)
        highs.changeColCost(self._excess, 1.0)
        self._add_rows(
            np.hstack([pre_activations[:, :-1], -np.eye(unstable)]),
            -pre_activations[:, -1],
            -pre_activations[:, -1],
        )
        self._add_rows(self._atoms, np.full(len(rows), -np.inf), np.full(len(rows), np.inf))
        self._slopes = [
            neuron.slopes(ends) for neuron, ends in zip(net.neurons, net.ends, strict=True)
        ]
        self._first_line = np.cumsum([unstable + len(rows), *map(len, self._slopes)]).tolist()
        for i, slopes in enumerate(self._slopes):
            for slope in slopes:
                highs.addRow(
                    -np.inf,
                    np.inf,
                    2,
                    np.array([inputs + i, inputs + unstable + i], np.int32),
                    np.array([1, -slope]),
                )
        self._ends: list[Range | None] = [None] * unstable
        self._active, self._soft = set[int](), set[int]()
        self._ball = ball and BallRows(highs, ball)

    def update_box(self) -> None:
        """Take up the network's box and the ball's radius, which have changed."""
        columns = np.arange(self._inputs, dtype=np.int32)
        self._highs.changeColsBounds(self._inputs, columns, *self._net.box)
        if self._ball:
            self._ball.update_radius()

    def _add_rows(self, matrix: Array, low: Array, high: Array) -> None:
        rows, columns = np.nonzero(matrix)
        starts = np.searchsorted(rows, np.arange(len(matrix))).astype(np.int32)
        self._highs.addRows(
            len(matrix),
            low,
            high,
            len(rows),
            starts,
            columns.astype(np.int32),
            matrix[rows, columns],
        )

    def _set_range(self, i: int, ends: Range) -> None:
        highs, neuron, value = self._highs, self._net.neurons[i], self._inputs + i

        def offsets(slope: float) -> Range:
            return float(neuron.lowest(1.0, slope, ends)), -float(neuron.lowest(-1.0, -slope, ends))

        highs.changeColBounds(value, *offsets(0.0))
        highs.changeColBounds(value + self._unstable, *ends)
        slopes = self._slopes[i] if neuron.piecewise_linear else neuron.slopes(ends)
        for row, slope in enumerate(slopes, self._first_line[i]):
            if not neuron.piecewise_linear:
                highs.changeCoeff(row, value + self._unstable, -slope)
            highs.changeRowBounds(row, *offsets(slope))
        self._ends[i] = ends

    def solve(
        self, active: Collection[int], soft: Collection[int], ends: Sequence[Range], deadline: float
    ) -> LpSolution | None:
        """Solve with these atoms, and each unstable neuron within its `ends`. Return None if the
        solver gave no usable answer."""
        highs, unstable = self._highs, self._unstable
        for i, span in enumerate(ends):
            if span != self._ends[i]:
                self._set_range(i, span)
        for atom in self._active.symmetric_difference(active):
            highs.changeRowBounds(
                unstable + atom, -np.inf, self._limits[atom] if atom in active else np.inf
            )
        for atom in self._soft.symmetric_difference(soft):
            highs.changeCoeff(unstable + atom, self._excess, -1.0 if atom in soft else 0.0)
        self._active, self._soft = set(active), set(soft)
        while (solution := self._run(deadline)) and self._ball and solution.excess < 0:
            if not self._ball.refine(np.array(highs.getSolution().col_value)):
                break
        return solution

    def _run(self, deadline: float) -> LpSolution | None:
        highs = self._highs
        iterations = _ITERATIONS + _ITERATIONS_PER_ROW * highs.getNumRow()
        configure(highs, simplex_iteration_limit=iterations)
        for scaling in _TRIES:
            # The limit counts every run of this object.
            limit = highs.getRunTime() + max(deadline - time.monotonic(), 0)
            configure(highs, simplex_scale_strategy=scaling, time_limit=limit)
            if run(highs) and (solution := self._read(highs.getModelStatus())):
                return solution
            highs.clearSolver()
        return None

    def _read(self, status: highspy.HighsModelStatus) -> LpSolution | None:
        inputs, unstable, count = self._inputs, self._unstable, len(self._limits)
        if status == highspy.HighsModelStatus.kOptimal:
            solution = self._highs.getSolution()
            point, duals = np.array(solution.col_value), np.array(solution.row_dual)
        elif (
            status == highspy.HighsModelStatus.kInfeasible and (ray := self._highs.getDualRay())[1]
        ):
            point, duals = np.append(np.zeros(self._excess), np.inf), np.array(ray[2])
        else:
            return None
        lam = np.where(
            np.isin(np.arange(count), list(self._active)), -duals[unstable : unstable + count], 0.0
        )
        x, values, pre_activations, [excess, *_] = np.split(
            point, [inputs, inputs + unstable, self._excess]
        )
        return LpSolution(
            excess,
            lam,
            -duals[:unstable],
            x,
            values,
            pre_activations,
            self._atoms @ np.append(x, values) - self._limits,
            self._ball.cut(duals) if self._ball else None,
        )
