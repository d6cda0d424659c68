"""A slanted box of the loop's states, to which a proof for all time shows that runs return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import TIME, Expr, call, read
from reqward.loop import claims
from reqward.loop.program import Loop, delayed
from reqward.monitor.rules import Rules
from reqward.policy.network import Network
from reqward.sets.layout import MARGIN
from reqward.task.task import Task
from reqward.task.timing import looks_back
from reqward.verify.loop.reach import Reach

_MOST_RESIDUAL = 1e-3  # of an inverse; a region that is worse is too thin to compute with
_PADS = 0.2 * 0.4 ** np.arange(8)  # shares of the states' ranges, by which guesses are widened


@dataclass(frozen=True)
class Region:
    """The x with weight @ x + bias in `box`. x is the true state, then the stacked observations.

    An entry that is not `moving` never changes. Its row only picks it out, and its side of the box
    is its range at the start. The other sides are [-1, 1].
    """

    weight: Array
    bias: Array
    box: Array  # (item, 2)
    moving: Any

    def widened(self, factors: Array) -> Region:
        scale = np.ones(len(self.bias))
        scale[self.moving] = factors
        return replace(self, weight=self.weight / scale[:, None], bias=self.bias / scale)

    @cached_property
    def inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self.weight), float)

    @cached_property
    def inexact(self) -> Array:
        """Return d such that each x of the region is G (y + e - bias), where y = W x + bias and
        |e| <= d. G is only near the inverse of the weight W.

        With R = I - G W, x = G (y - bias) + R x. If X bounds twice the first term and |R| X <= r X
        for r < 1/2, then |x| <= X, and e = W (R + R^2 + ...) x is at most |W| X r / (1 - r).
        """
        inverse, identity = np.abs(self.inverse), np.eye(len(self.bias))
        residual = np.abs(identity - self.inverse @ self.weight)
        residual += MARGIN * (inverse @ np.abs(self.weight) + identity)
        sizes = 2 * inverse @ (np.abs(self.box).max(axis=1) + np.abs(self.bias)) + 1e-150
        share = (residual @ sizes / sizes).max()
        reach: Array = np.abs(self.weight) @ sizes
        return reach * float(2 * share if share < _MOST_RESIDUAL else np.nan)


class Entering(Reach):
    """The one claim is that every run is in the region at some step from `first` on, and breaks no
    requirement until then. The tube is of the region's moving rows."""

    def __init__(self, task: Task, network: Network, region: Region, first: int = 1) -> None:
        super().__init__(task, network)
        self.region, self._first = region, first
        # A run from the region has no past yet. The run that led there is judged for that long.
        self._overlap = looks_back(task)
        self.names = [f"row {row}" for row in np.flatnonzero(region.moving)]

    def _loop(self) -> Loop:
        region, true = self.region, claims.true_state(self.task)
        x = [*true, *(read("seen", item) for item in range(len(region.bias) - len(true)))]
        moving = zip(region.weight[region.moving], region.bias[region.moving], strict=True)
        rows = [_sum(weights, x) + bias for weights, bias in moving]
        inside = (call(op, row, limit) for row in rows for op, limit in (("le", 1), ("ge", -1)))
        entered, violated = (
            call("and", call("ge", TIME, self._first), *inside),
            Rules.of(self.task).violated,
        )
        loop = claims.closed_loop(self.task, [*rows, call("not", violated)])
        watches = [watch._replace(claim=0) for watch in loop.watches]
        return replace(
            loop, ends=delayed(entered, self._overlap), failed=[violated], watches=watches
        )


class Returning(Entering):
    """The same, for runs that start anywhere in the region. Boxes are parts of its own."""

    def __init__(self, task: Task, network: Network, region: Region) -> None:
        super().__init__(task, network, region)
        self.start = region.box
        self.units = np.append(self.units, np.ones(len(region.bias) - len(self.units)))

    def _loop(self) -> Loop:
        loop, region = super()._loop(), self.region
        shifted = [call("sub", read("origin", item), bias) for item, bias in enumerate(region.bias)]
        return replace(
            loop,
            begin=[_sum(row, shifted) for row in region.inverse],
            failed=[call("and", call("gt", TIME, self._overlap), *loop.failed)],
            watches=[w._replace(first=max(w.first, self._overlap)) for w in loop.watches],
        )

    def covering(self, boxes: Array) -> Array:
        return boxes + np.outer(self.region.inexact, [-1, 1])


def _sum(weights: Array, x: Sequence[Expr]) -> Expr:
    return call(
        "add",
        0,
        *(item * weight for weight, item in zip(weights.tolist(), x, strict=True) if weight),
    )


def regions_around(late: Array, ranges: Array, start: Array, moving: Any) -> list[Region]:
    """Return guesses, the largest first, that hold the `late` states (sample, item) of some runs.

    They lie along the principal axes of those states, after the share that the constants explain,
    and are padded by shares of the `ranges` that the entries had over the whole runs.
    """
    constants = late[:, ~moving] - late[:, ~moving].mean(axis=0)
    scale = ranges[moving]
    shear = np.linalg.lstsq(constants, late[:, moving] / scale, rcond=1e-6)[0]
    flat = np.zeros((len(scale), len(moving)))
    flat[:, moving], flat[:, ~moving] = np.diag(1 / scale), -shear.T
    axes = np.linalg.eigh(np.atleast_2d(np.cov(flat @ late.T)))[1].T @ flat
    low, high = (late @ axes.T).min(axis=0), (late @ axes.T).max(axis=0)
    box = np.tile([-1.0, 1.0], (len(moving), 1))
    box[~moving] = start[~moving[: len(start)]]
    regions = []
    for pad in _PADS:
        half = 0.55 * (high - low) + pad
        weight, bias = np.eye(len(moving)), np.zeros(len(moving))
        weight[moving], bias[moving] = axes / half[:, None], -(low + high) / 2 / half
        regions.append(Region(weight, bias, box, moving))
    return regions
