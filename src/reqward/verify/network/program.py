"""The linear program over a linearised network: how nearly can the active atoms all hold?"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np

from reqward.expr.numeric import Array
from reqward.highs import configure, run, solver
from reqward.plant.model import Range
from reqward.verify.network.ball import Ball, BallRows
from reqward.verify.network.linearised import Linearised

_OPTIONS = {
    "presolve": "off", "solver": "simplex", "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9,
}  # fmt: skip


@dataclass(frozen=True)
class Solution:
    """`excess` is by how much the soft atoms must be exceeded: infinite if even that is no help."""

    excess: float
    lam: Array
    nu: Array
    x: Array
    values: Array  # of the bent neurons
    sums: Array
    atoms: Array  # a . v - b
    cut: tuple[Array, float] | None  # a . x <= b on the ball; its multiplier is 1


class Program:
    """Columns: the inputs, the bent neurons' values, their sums, and the excess. Rows: each
    sum's equation, the atoms, and the lines around each neuron. Changes keep the basis."""

    def __init__(self, net: Linearised, rows: Array, bounds: Array, ball: Ball | None) -> None:
        self._net, inputs, bent = net, net.network.inputs, len(net.neurons)
        sums, outputs = net.expand()
        atoms = rows[:, inputs:] @ outputs
        atoms[:, :inputs] += rows[:, :inputs]
        self._atoms, self._limits = atoms[:, :-1], bounds - atoms[:, -1]
        self._inputs, self._bent, self._excess = inputs, bent, inputs + 2 * bent
        self._highs = highs = solver(**_OPTIONS)
        low, high = np.hstack([net.box, np.full((2, 2 * bent + 1), [[-np.inf], [np.inf]])])
        low[-1] = -1
        highs.addVars(len(low), low, high)
        highs.changeColCost(self._excess, 1.0)
        self._add_rows(np.hstack([sums[:, :-1], -np.eye(bent)]), -sums[:, -1], -sums[:, -1])
        self._add_rows(self._atoms, np.full(len(rows), -np.inf), np.full(len(rows), np.inf))
        self._slopes = [
            neuron.slopes(ends) for neuron, ends in zip(net.neurons, net.ends, strict=True)
        ]
        self._first_line = np.cumsum([bent + len(rows), *map(len, self._slopes)]).tolist()
        for i, slopes in enumerate(self._slopes):
            for slope in slopes:
                highs.addRow(
                    -np.inf,
                    np.inf,
                    2,
                    np.array([inputs + i, inputs + bent + i], np.int32),
                    np.array([1, -slope]),
                )
        self._ends: list[Range | None] = [None] * bent
        self._active, self._soft = set[int](), set[int]()
        self._ball = ball and BallRows(highs, ball)

    def follow(self) -> None:
        """Take up the network's box and the ball's radius, which have changed."""
        columns = np.arange(self._inputs, dtype=np.int32)
        self._highs.changeColsBounds(self._inputs, columns, *self._net.box)
        if self._ball:
            self._ball.follow()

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
            return neuron.lowest(1.0, slope, ends), -neuron.lowest(-1.0, -slope, ends)

        highs.changeColBounds(value, *offsets(0.0))
        highs.changeColBounds(value + self._bent, *ends)
        slopes = self._slopes[i] if neuron.straight else neuron.slopes(ends)
        for row, slope in enumerate(slopes, self._first_line[i]):
            if not neuron.straight:
                highs.changeCoeff(row, value + self._bent, -slope)
            highs.changeRowBounds(row, *offsets(slope))
        self._ends[i] = ends

    def solve(
        self, active: Collection[int], soft: Collection[int], ends: Sequence[Range], deadline: float
    ) -> Solution | None:
        """Return None if the solver gave no usable answer."""
        highs, bent = self._highs, self._bent
        for i, span in enumerate(ends):
            if span != self._ends[i]:
                self._set_range(i, span)
        for atom in self._active.symmetric_difference(active):
            highs.changeRowBounds(
                bent + atom, -np.inf, self._limits[atom] if atom in active else np.inf
            )
        for atom in self._soft.symmetric_difference(soft):
            highs.changeCoeff(bent + atom, self._excess, -1.0 if atom in soft else 0.0)
        self._active, self._soft = set(active), set(soft)
        while (solution := self._run(deadline)) and self._ball and solution.excess < 0:
            if not self._ball.refine(np.array(highs.getSolution().col_value)):
                break
        return solution

    def _run(self, deadline: float) -> Solution | None:
        highs = self._highs
        # A warm start can go wrong where a cold one does not, and the solver can go round in
        # circles with its scaling (2) where it does not without (0).
        configure(highs, simplex_iteration_limit=1000 + 3 * highs.getNumRow())
        for scaling in (2, 2, 0):
            # The limit counts every run of this object.
            limit = highs.getRunTime() + max(deadline - time.monotonic(), 0)
            configure(highs, simplex_scale_strategy=scaling, time_limit=limit)
            if run(highs) and (solution := self._read(highs.getModelStatus())):
                return solution
            highs.clearSolver()
        return None

    def _read(self, status: Any) -> Solution | None:
        inputs, bent, count = self._inputs, self._bent, len(self._limits)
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
            np.isin(np.arange(count), list(self._active)), -duals[bent : bent + count], 0.0
        )
        x, values, sums, [excess, *_] = np.split(point, [inputs, inputs + bent, self._excess])
        return Solution(
            excess,
            lam,
            -duals[:bent],
            x,
            values,
            sums,
            self._atoms @ np.append(x, values) - self._limits,
            self._ball.cut(duals) if self._ball else None,
        )
