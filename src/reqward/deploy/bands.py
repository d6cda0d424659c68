"""Linear bounds on a plant's step, computed in advance on a grid over its states and actions.

Let v be the state and the action, and x' the next state. For any matrix A, an enclosure [low, high]
of the remainder x' - A v, over a cell, all uncertain constants and all disturbances, gives the band

    A v + low <= x' <= A v + high    for each v in the cell.

A is a finite-difference Jacobian at the cell's middle, which makes the band narrow. Soundness
depends neither on A nor on where the grid lies: a step that no band excludes gets an enclosure of
its own.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from reqward.deploy.estimate import ROUNDING, Estimator
from reqward.deploy.guard_program import BoundRegisters, GuardProgram
from reqward.deploy.kernel import layout
from reqward.deploy.tolerance import Tolerance
from reqward.expr.numeric import Array, Indices
from reqward.expr.tree import call, read
from reqward.loop.assembler import registers
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.loop.simulator import Simulator, open_loop
from reqward.native.memory import KernelTable
from reqward.task.task import Task

# Tuned heuristics, which trade set-up time against the bands' widths.
_MOST_CELLS = 256
_MOST_WORK = 2**17  # the cells, times the registers of the program that encloses one
_SEGMENTS = 64  # of an ode's period; a cell that needs more is left without bounds
_GAIN = 0.05  # the least by which a cut must lower the sum of the logarithms of the bands' widths
_UNBOUNDED = 1e30  # the width that counts for a band with no bounds
# A state with no declared range gets +- this many of its units, or of its usual changes if more.
_SIZES, _CHANGES = 2, 10
_PROBES = np.array([[0.3], [0.6]])  # where along its diagonal a candidate grid is sampled

_OUTWARD = 1 + 1e-9  # widens each cell before it is enclosed, to cover the rounding of its ends


class BandGrid(NamedTuple):
    """A uniform grid from `low` to `high`, with `cuts` cells along each axis. All are (axis).

    A cell's bounds hold for `overlap` beyond its sides, so that a reading's box of uncertainty fits
    in one cell.
    """

    low: Array
    high: Array
    cuts: Indices
    overlap: Array

    @property
    def width(self) -> Array:
        return np.asarray((self.high - self.low) / self.cuts)

    @property
    def reach(self) -> Array:
        """How far from a cell's middle its bounds hold."""
        return self.width / 2 + self.overlap

    def middles(self, cells: Indices) -> Array:
        """Return the middles of cells that are given by their indices, as (cell, axis)."""
        return self.low + (cells + 0.5) * self.width

    def halved(self, axis: int) -> BandGrid:
        return self._replace(cuts=self.cuts * (1 + (np.arange(len(self.cuts)) == axis)))


class Bands:
    """The bands of a task's plant. `rows` is (cell, state, low or high or a slope per axis)."""

    def __init__(self, task: Task, estimator: Estimator, tolerance: Tolerance) -> None:
        plant = task.plant
        assert plant
        self._task, self._plant, self._simulator = task, plant, Simulator(plant, batched=True)
        self._floor = max(tolerance.share, ROUNDING) * tolerance.units
        self._encloser = self._remainders()
        self.grid = self._refined(self._whole(estimator, tolerance))
        self.rows = self._enclose(self.grid, np.array([*product(*map(range, self.grid.cuts))]))

    def table(self, program: GuardProgram, ends: BoundRegisters) -> KernelTable:
        """Return the `layout.BandTable` that looks up the latest step, and writes to `ends`."""
        now, before, size = program.earlier(0), program.earlier(1), len(self._plant.state)
        return KernelTable(
            layout.BandTable,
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
        """Return an encloser of x' - A v. A's entries are its last uncertain constants."""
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

    def _whole(self, estimator: Estimator, tolerance: Tolerance) -> BandGrid:
        """Return the coarsest grid: one cell, or one for each discrete choice."""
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
        return BandGrid(low, high, cuts, overlap)

    def _refined(self, grid: BandGrid) -> BandGrid:
        """Greedily halve the cells along the axis that narrows the sampled bands most.

        It stops at the limit on cells, or once a cut gains less than `_GAIN`. While a sampled band
        is unbounded it goes on regardless, and ties go to the axis with the fewest cells.
        """
        most = min(_MOST_CELLS, _MOST_WORK // self._encloser.loop.on_forms.registers)
        axes, (width, unbounded) = np.flatnonzero(grid.reach > 0).tolist(), self._widths(grid)
        while max(2 * grid.cuts.prod(), len(axes) * len(_PROBES)) <= most:
            finer = [grid.halved(axis) for axis in sorted(axes, key=grid.cuts.item)]
            found, best = min(((self._widths(x), x) for x in finer), key=lambda pair: pair[0])
            if not (unbounded or found[0] < width - _GAIN):
                break
            grid, (width, unbounded) = best, found
        return grid

    def _widths(self, grid: BandGrid) -> tuple[float, bool]:
        """Return the sampled bands' total log width per cell, and whether any is unbounded."""
        rows = self._enclose(grid, (_PROBES * grid.cuts).astype(np.int64))
        widths = np.fmin(rows[..., layout.BAND_HIGH] - rows[..., layout.BAND_LOW], _UNBOUNDED)
        return float(np.log(widths + self._floor).sum()) / len(rows), bool(
            widths.max() == _UNBOUNDED
        )

    def _enclose(self, grid: BandGrid, cells: Indices) -> Array:
        """Return the rows of `cells` (cell, axis), in one batch for each action."""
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
        """Return A as (cell, state, axis), by central differences across each cell."""
        plant, size = self._plant, len(self._plant.state)
        moves = np.stack([np.diag(reach), -np.diag(reach)])
        points = (middles[:, None, None] + moves).reshape(-1, len(reach))
        true = np.hstack([points[:, :size], np.tile(plant.nominal, (len(points), 1))])
        ends = self._simulator.step(true, points[:, size:])[:, : len(plant.dynamics)]
        ends = ends.reshape(len(middles), 2, len(reach), -1)
        with np.errstate(all="ignore"):
            chords = (ends[:, 0] - ends[:, 1]).transpose(0, 2, 1) / (2 * reach)
        return np.where(np.isfinite(chords), chords, 0.0)
