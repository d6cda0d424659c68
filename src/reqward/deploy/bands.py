"""Bounds a plant's step in advance, on a grid over its states and actions.

Let v be the state and the action, and x' the next state. For any matrix A, an enclosure of
x' - A v over a cell, all uncertain constants and all disturbances gives

    A v + least <= x' <= A v + most    for each v in the cell.

A is the slope at the cell's middle, which makes that band narrow. No bound rests on A, nor on where
the grid lies: a step outside it, or within its band, is enclosed when it comes.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.deploy.estimate import ROUNDING, Estimator
from reqward.deploy.kernel import layout
from reqward.deploy.tolerance import Tolerance
from reqward.deploy.watching import Ends, GuardProgram
from reqward.expr.numeric import Array
from reqward.expr.tree import call, read
from reqward.loop.assembler import registers
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.loop.simulator import Simulator, open_loop
from reqward.native.memory import Table
from reqward.task.task import Task

_MOST_CELLS = 256
_MOST_WORK = 2**17  # the cells, times the registers of the program that encloses one
_SEGMENTS = 64  # of an ode's period, beyond which a cell is left without bounds
_GAIN = 0.05  # the least by which a cut must lower the sum of the logarithms of the bands' widths
_LOST = 1e30  # the width that counts for a band that has no bounds
# The grid of a state that has no range spans so many times its size, or its usual change.
_SIZES, _CHANGES = 2, 10
_PROBES = np.array([[0.3], [0.6]])  # the shares of the grid's sides at which cuts are tried
_OUTWARD = 1 + 1e-9  # on a cell's reach, for the rounding of its ends

Counts = NDArray[np.int64]


class Grid(NamedTuple):
    """Each part is by axis. A cell's bounds hold for `overlap` beyond its sides."""

    low: Array
    high: Array
    cuts: Counts
    overlap: Array

    @property
    def width(self) -> Array:
        return np.asarray((self.high - self.low) / self.cuts)

    @property
    def reach(self) -> Array:
        return self.width / 2 + self.overlap

    def middles(self, cells: Counts) -> Array:
        return self.low + (cells + 0.5) * self.width

    def halved(self, axis: int) -> Grid:
        return self._replace(cuts=self.cuts * (1 + (np.arange(len(self.cuts)) == axis)))


class Bands:
    """`rows` is (cell, state, least or most or the slope by each axis), on the `grid`."""

    def __init__(self, task: Task, estimator: Estimator, tolerance: Tolerance) -> None:
        plant = task.plant
        assert plant
        self._task, self._plant, self._simulator = task, plant, Simulator(plant, batched=True)
        self._floor = max(tolerance.share, ROUNDING) * tolerance.units
        self._encloser = self._remainders()
        self.grid = self._refined(self._whole(estimator, tolerance))
        self.rows = self._enclose(self.grid, np.array([*product(*map(range, self.grid.cuts))]))

    def table(self, program: GuardProgram, ends: Ends) -> Table:
        """Return the `layout.Bands` of the latest step."""
        now, before, size = program.earlier(0), program.earlier(1), len(self._plant.state)
        return Table(
            layout.Bands,
            centre=registers([*before.centre[:size], *now.action]),
            radius=registers([*before.radius[:size], *program.action_radius(now)]),
            first=self.grid.low,
            width=self.grid.width,
            cuts=self.grid.cuts,
            reach=self.grid.reach,
            rows=self.rows,
            low=registers(ends.low),
            high=registers(ends.high),
        )

    def _remainders(self) -> Encloser:
        """Return the loop that reports x' - A v. The entries of A are its last constants."""
        plant, first = self._plant, len(self._plant.entries)
        v = [call("prev", read("true", item)) for item in range(len(plant.state))]
        v += [read("action", item) for item in range(len(plant.action))]
        reports = []
        for item in range(len(plant.dynamics)):
            terms = (read("true", first + item * len(v) + j) * x for j, x in enumerate(v))
            reports.append(call("sub", read("true", item), call("add", *terms)))
        slopes = {f"slope {k}": (0.0, 0.0) for k in range(len(reports) * len(v))}
        loop = open_loop(replace(plant, uncertain={**plant.uncertain, **slopes}), reports)
        units = np.array([*self._task.state_units(), *[1.0] * len(slopes)])
        return Encloser(loop, None, units, most_segments=_SEGMENTS)

    def _whole(self, estimator: Estimator, tolerance: Tolerance) -> Grid:
        """Return the grid of one cell, or of one for each choice, which holds just its index."""
        task, plant, size = self._task, self._plant, len(self._plant.state)
        spans = _SIZES * np.array(task.state_units()[:size])
        spans = np.maximum(spans, _CHANGES * tolerance.usual[:size]) if task.start else spans
        rows = zip(plant.state, spans.tolist(), strict=True)
        sides = [plant.ranges.get(state, (-span, span)) for state, span in rows]
        sides += [ends or (-_SIZES, _SIZES) for ends in plant.action.values()]
        low, high = np.array(sides, float).T.copy()
        spread = np.concatenate([estimator.spread(False)[:size], np.zeros(len(plant.action))])
        overlap = spread + 2 * ROUNDING * (1 + np.maximum(-low, high) + spread)
        low, high, cuts = low - overlap, high + overlap, np.ones(len(low), np.int64)
        if count := len(plant.choices):
            low[-1], high[-1], cuts[-1], overlap[-1] = -0.5, count - 0.5, count, -0.5
        return Grid(low, high, cuts, overlap)

    def _refined(self, grid: Grid) -> Grid:
        """Halve the cells along the axis that narrows some bands most, for as long as that pays.
        While those have no bounds, the axes take turns."""
        most = min(_MOST_CELLS, _MOST_WORK // self._encloser.loop.on_forms.registers)
        axes, (width, lost) = np.flatnonzero(grid.reach > 0).tolist(), self._widths(grid)
        while max(2 * grid.cuts.prod(), len(axes) * len(_PROBES)) <= most:
            finer = [grid.halved(axis) for axis in sorted(axes, key=grid.cuts.item)]
            found, best = min(((self._widths(x), x) for x in finer), key=lambda pair: pair[0])
            if not (lost or found[0] < width - _GAIN):
                break
            grid, (width, lost) = best, found
        return grid

    def _widths(self, grid: Grid) -> tuple[float, bool]:
        """Return the sum of the logarithms of some bands' widths, and whether any has no bounds."""
        rows = self._enclose(grid, (_PROBES * grid.cuts).astype(np.int64))
        widths = np.fmin(rows[..., 1] - rows[..., 0], _LOST)
        return float(np.log(widths + self._floor).sum()) / len(rows), bool(widths.max() == _LOST)

    def _enclose(self, grid: Grid, cells: Counts) -> Array:
        """Return the rows of some cells (cell, axis). Those that share an action go together."""
        plant, size, middles = self._plant, len(self._plant.state), grid.middles(cells)
        sides = middles[..., None] + np.outer(grid.reach, [-_OUTWARD, _OUTWARD])
        slopes = self._slopes(middles, grid.reach)
        constants = np.tile(np.reshape([*plant.uncertain.values()], (-1, 2)), (len(cells), 1, 1))
        entries = np.repeat(slopes.reshape(len(cells), -1, 1), 2, axis=2)
        boxes = np.hstack([sides[:, :size], constants, entries])
        ends = np.zeros((len(cells), len(plant.dynamics), 2))
        for action in np.unique(cells[:, size:], axis=0):
            chosen = (cells[:, size:] == action).all(axis=1)
            given = np.vstack([self._encloser.loop.noise, sides[chosen][0, size:]])
            tube = self._encloser.enclose(boxes[chosen], 1, disturbances=given).tube
            ends[chosen] = tube[:, 1][..., [LOW, HIGH]]
        return np.concatenate([ends, slopes], axis=2)

    def _slopes(self, middles: Array, reach: Array) -> Array:
        """Return (cell, state, axis): the chord through each cell's middle, from side to side."""
        plant, size = self._plant, len(self._plant.state)
        moves = np.stack([np.diag(reach), -np.diag(reach)])
        points = (middles[:, None, None] + moves).reshape(-1, len(reach))
        true = np.hstack([points[:, :size], np.tile(plant.nominal, (len(points), 1))])
        ends = self._simulator.step(true, points[:, size:])[:, : len(plant.dynamics)]
        ends = ends.reshape(len(middles), 2, len(reach), -1)
        with np.errstate(all="ignore"):
            chords = (ends[:, 0] - ends[:, 1]).transpose(0, 2, 1) / (2 * reach)
        return np.where(np.isfinite(chords), chords, 0.0)
