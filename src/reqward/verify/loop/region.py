"""Slanted boxes of the loop's states, to which a proof for all time shows that runs return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call, read
from reqward.loop import claims
from reqward.loop.program import Loop, delayed
from reqward.policy.network import Network
from reqward.sets.layout import MARGIN
from reqward.task.task import Task
from reqward.task.timing import looks_back
from reqward.verify.loop.reach import Reach, Reached

_MOST_RESIDUAL = 1e-3  # of an inverse; a region that is worse is too thin to compute with


@dataclass(frozen=True)
class Region:
    """The x with weight @ x + bias in `box`. x is the true state, then the loop's "seen".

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

    def rows(self, x: Sequence[Expr]) -> list[Expr]:
        moving = zip(self.weight[self.moving], self.bias[self.moving], strict=True)
        return [_sum(weights, x) + bias for weights, bias in moving]

    def holds(self, states: Array) -> Any:
        """`states` is (..., item)."""
        return (np.abs(states @ self.weight.T + self.bias)[..., self.moving] <= 1).all(axis=-1)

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
    """Every run must be in one of the `regions` at some step from `first` on, and keep each
    requirement until then, with no response pending. After the variables, the tube
    has each region's moving rows.

    `afterwards` bounds each variable on the runs from the regions, and so completes the tube.
    """

    def __init__(
        self,
        task: Task,
        network: Network,
        regions: Sequence[Region],
        first: int = 1,
        afterwards: Array | None = None,
    ) -> None:
        super().__init__(task, network)
        self.regions, self._first, self._afterwards = regions, first, afterwards
        # A run from a region has no past yet. The run that led there is judged for that long.
        self._overlap = looks_back(task)

    def _loop(self) -> Loop:
        loop, true = super()._loop(), claims.true_state(self.task)
        x = [*true, *(read("seen", item) for item in range(len(self.regions[0].bias) - len(true)))]
        rows = [region.rows(x) for region in self.regions]
        inside = (
            call("and", *(call(op, row, end) for row in own for op, end in (("le", 1), ("ge", -1))))
            for own in rows
        )
        entered = call("and", call("ge", TIME, self._first), call("or", *inside))
        variables, holds = loop.reports[: len(self.names)], loop.reports[len(self.names) :]
        pending = [r.response.waiting for r in self.task.requirements if r.response]
        answered = [call("lt", waiting, 0.5) for waiting in pending]
        # With no requirement left, there is still the claim that runs get there.
        return replace(
            loop,
            ends=call("and", delayed(entered, self._overlap), *answered),
            failed=loop.failed or [FALSE],
            reports=[*variables, *chain(*rows), *(holds or [TRUE])],
        )

    def enclose(self, boxes: Array, *args: Any, **options: Any) -> Reached:
        found = super().enclose(boxes, *args, **options)
        if self._afterwards is None:
            return found
        tube = found.tube[:, :, : len(self.names)]
        later = np.arange(tube.shape[1]) >= (found.steps[:, None] + 1) // self.stride
        for end, outer in enumerate((np.fmin, np.fmax)):
            tube[later, :, end] = outer(tube[later, :, end], self._afterwards[:, end])
        return replace(found, tube=tube)


class Returning(Entering):
    """The same, for runs that start anywhere in one `region`. Boxes are parts of its own."""

    def __init__(
        self, task: Task, network: Network, regions: Sequence[Region], region: Region
    ) -> None:
        super().__init__(task, network, regions)
        self.region, self.start = region, region.box
        self.units = np.append(self.units, np.ones(len(region.bias) - len(self.units)))

    def _loop(self) -> Loop:
        loop, region = super()._loop(), self.region
        shifted = [call("sub", read("origin", item), bias) for item, bias in enumerate(region.bias)]
        return replace(
            loop,
            begin=[_sum(row, shifted) for row in region.inverse],
            failed=[call("and", call("gt", TIME, self._overlap), x) for x in loop.failed],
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
