"""Encloses every run of a task's closed loop from a batch of start boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER
from reqward.expr.numeric import Array, Indices, Mask
from reqward.expr.tree import name
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import ERROR, HIGH, LOW
from reqward.loop.program import Loop
from reqward.policy.network import Network
from reqward.sets.tables import fixed_weights
from reqward.task.closing import closed, freed
from reqward.task.task import Task
from reqward.task.timing import has_history

TUBE_POINTS = 500  # the most; a longer horizon has several steps in a point
_FOLLOWED = 30.0  # units of a state, beyond which `sensitivity` looks no further
_MOST_PAIRED = 12  # start symbols, for second-order sets: n of them take n (n + 3) / 2
_BLOWN_UP = 3.0  # units of error, beyond which a set says little of where the error came from


@dataclass(frozen=True)
class ReachResult:
    """What is known about each box of a batch, which is the first index."""

    proven: Mask  # (claim)
    settled: Indices  # (claim): the step from which its condition surely holds
    steps: Indices  # the last that was enclosed
    tube: Array  # (point in time, report, LOW or HIGH); NaN once the episode is over


class Reach:
    """Reachability analysis of a task's closed loop, up to its horizon.

    The claims are the task's requirements, and the tube begins with the variables in `names`. A
    reference is taken as free to jump at every step. If `rounded`, the bounds include the network's
    float32 errors.
    """

    def __init__(self, task: Task, network: Network, rounded: bool = True) -> None:
        task = freed(closed(task))
        assert task.plant and task.horizon  # noqa: PT018
        self.whole = [*map(task.plant.entries.index, task.plant.whole)]  # integer sides of a box
        self.task, self.plant, self.network, self.horizon = task, task.plant, network, task.horizon
        self.stride = -(-(self.horizon + 1) // TUBE_POINTS)
        self.start, self.units = claims.start_box(task), np.array(task.state_units())
        self.weights, self._switched = fixed_weights(network, rounded), False

    @cached_property
    def names(self) -> list[str]:
        return [n for n in claims.variables(self.task) if not has_history(self.task, name(n))]

    @cached_property
    def loop(self) -> Loop:
        return self._loop()

    def _loop(self) -> Loop:
        """It reports the variables, and then whether each claim's condition holds."""
        holds = (r.condition for r in self.task.requirements)
        return claims.closed_loop(self.task, [*map(name, self.names), *holds])

    def refinements(self) -> list[str]:
        """Return the costlier kinds of set that may succeed where plain zonotopes have failed."""
        wide = np.count_nonzero(np.ptp(self.start, axis=1))
        useful = {BRANCHING: self._switched, SECOND_ORDER: 0 < wide <= _MOST_PAIRED}
        return [kind for kind in useful if useful[kind]]

    def enclose(
        self,
        boxes: Array,
        wanted: Mask | None = None,
        deadline: float = math.inf,
        kind: str = LEAF,
        widest: float = math.inf,
    ) -> ReachResult:
        """Follow `boxes` (box, item, low or high) with a `kind` of set, while any claim that is
        `wanted` can be proven and no state's radius is over `widest` units."""
        encloser = Encloser(self.loop, self.weights, self.units, self.stride, widest)
        found = encloser.enclose(
            self.covering(boxes), self.horizon, wanted, kind, deadline=deadline
        )
        self._switched |= found.switched
        holds = len(self.loop.reports) - len(self.loop.failed)
        settled, tube = found.doubted[:, holds:] + 1, found.tube[:, :, :holds, LOW : HIGH + 1]
        return ReachResult(found.proven, settled, found.reached, tube)

    def covering(self, boxes: Array) -> Array:
        """Return the loop's origins for boxes of starts."""
        return boxes

    @cached_property
    def _error_encloser(self) -> Encloser:
        loop = replace(self.loop, failed=(), watches=(), reports=claims.true_state(self.task))
        return Encloser(loop, self.weights, self.units, widest=_FOLLOWED)

    def sensitivity(self, box: Array, steps: int) -> Array:
        """Return d log(error) / d log(width) for each side of a box (item, low or high).

        The error is the part of the states' radii, in units, that is not linear in the start. It is
        taken after so many steps, or just before it blows up. This is the branching heuristic.
        """
        tape = self._error_encloser.taped(box, steps)
        units = np.array(self.task.state_units())
        errors = (tape.enclosure.tube[0, :, :, ERROR] / units).sum(axis=1)
        usable = np.logical_and.accumulate(errors < _BLOWN_UP)
        last, seeds = max(usable.sum() - 1, 0), np.zeros(tape.enclosure.tube.shape[1:])
        last += last == 0 and tape.enclosure.reached[0] > 0
        if not errors[last] > 0:
            return np.zeros(len(box))
        seeds[last, :, ERROR] = 1 / units / errors[last]
        shares: Array = np.abs(tape.gradient(seeds)[1]) * np.ptp(box, axis=1) / 2
        return np.nan_to_num(shares, posinf=0)
