"""The regions of a proof for all time, and the two claims about them: that every start enters one,
and that every run from one returns to one. Each also requires the run to be safe until then."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from reqward.evidence.pieces import LEAF
from reqward.expr.numeric import Array, Mask
from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call, read
from reqward.loop import claims
from reqward.loop.program import Loop, delayed
from reqward.policy.network import Network
from reqward.sets.layout import MARGIN, MIN_DIVISOR
from reqward.task.task import Task
from reqward.task.timing import looks_back
from reqward.verify.loop.reach import Reach, ReachResult

_MOST_RESIDUAL = 1e-3  # of an inverse; a region that is worse is too thin to compute with


@dataclass(frozen=True)
class Parallelotope:
    """The x with weight @ x + bias in `box`. x is the true state, then the loop's "seen".

    An entry that is not `moving` never changes. Its row only picks it out, and its side of the box
    is its range at the start. The other sides are [-1, 1].
    """

    weight: Array  # (item, item)
    bias: Array  # (item)
    box: Array  # (item, low or high)
    moving: Mask  # (item)

    def widened(self, factors: Array) -> Parallelotope:
        """Return it scaled about its centre, by a factor for each moving axis."""
        scale = np.ones(len(self.bias))
        scale[self.moving] = factors
        return replace(self, weight=self.weight / scale[:, None], bias=self.bias / scale)

    def rows(self, x: Sequence[Expr]) -> list[Expr]:
        """Return the moving entries of weight @ x + bias, as trees."""
        moving = zip(self.weight[self.moving], self.bias[self.moving], strict=True)
        return [_dot(weights, x) + bias for weights, bias in moving]

    def contains(self, states: Array) -> Mask:
        """Return whether each of the `states` (..., item) is inside. No proof rests on this."""
        coordinates = (states @ self.weight.T + self.bias)[..., self.moving]
        return np.asarray((np.abs(coordinates) <= 1).all(axis=-1))

    @cached_property
    def inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self.weight), float)

    @cached_property
    def inverse_error(self) -> Array:
        """Return d such that each x of the region is G (y + e - bias), where y = W x + bias and
        |e| <= d. G is only near the inverse of the weight W.

        With R = I - G W, x = G (y - bias) + R x. If X bounds twice the first term and |R| X <= r X
        for r < 1/2, then |x| <= X, and e = W (R + R^2 + ...) x is at most |W| X r / (1 - r).
        """
        inverse, identity = np.abs(self.inverse), np.eye(len(self.bias))
        residual = np.abs(identity - self.inverse @ self.weight)
        residual += MARGIN * (inverse @ np.abs(self.weight) + identity)
        sizes = 2 * inverse @ (np.abs(self.box).max(axis=1) + np.abs(self.bias)) + MIN_DIVISOR
        share = (residual @ sizes / sizes).max()
        reach: Array = np.abs(self.weight) @ sizes
        return reach * float(2 * share if share < _MOST_RESIDUAL else np.nan)


class Entering(Reach):
    """The claim that every run enters one of the `regions`, at some step from `first` on and with
    no response pending, and keeps each requirement until then.

    After the variables, the tube has each region's moving rows. `afterwards`
    (variable, low or high) bounds the runs from the regions, and so completes the tube.
    """

    def __init__(
        self,
        task: Task,
        network: Network,
        regions: Sequence[Parallelotope],
        first: int = 1,
        afterwards: Array | None = None,
    ) -> None:
        super().__init__(task, network)
        self.regions, self._first, self._afterwards = regions, first, afterwards
        # A run from a region has no past yet. The run that led there is checked for that long.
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

    def enclose(
        self,
        boxes: Array,
        wanted: Mask | None = None,
        deadline: float = math.inf,
        kind: str = LEAF,
        widest: float = math.inf,
    ) -> ReachResult:
        found = super().enclose(boxes, wanted, deadline, kind, widest)
        if self._afterwards is None:
            return found
        tube = found.tube[:, :, : len(self.names)]
        later = np.arange(tube.shape[1]) >= (found.steps[:, None] + 1) // self.stride
        for end, outer in enumerate((np.fmin, np.fmax)):
            tube[later, :, end] = outer(tube[later, :, end], self._afterwards[:, end])
        return replace(found, tube=tube)


class Returning(Entering):
    """The same claim, for runs that start anywhere in one `region`. Boxes are in its coordinates, y
    = weight @ x + bias."""

    def __init__(
        self, task: Task, network: Network, regions: Sequence[Parallelotope], region: Parallelotope
    ) -> None:
        super().__init__(task, network, regions)
        self.region, self.start = region, region.box
        self.units = np.append(self.units, np.ones(len(region.bias) - len(self.units)))

    def _loop(self) -> Loop:
        loop, region = super()._loop(), self.region
        shifted = [call("sub", read("origin", item), bias) for item, bias in enumerate(region.bias)]
        return replace(
            loop,
            begin=[_dot(row, shifted) for row in region.inverse],
            failed=[call("and", call("gt", TIME, self._overlap), x) for x in loop.failed],
            watches=[w._replace(first=max(w.first, self._overlap)) for w in loop.watches],
        )

    def covering(self, boxes: Array) -> Array:
        return boxes + np.outer(self.region.inverse_error, [-1, 1])


def _dot(weights: Array, x: Sequence[Expr]) -> Expr:
    return call(
        "add",
        0,
        *(item * weight for weight, item in zip(weights.tolist(), x, strict=True) if weight),
    )
