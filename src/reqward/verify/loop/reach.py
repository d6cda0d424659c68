"""Encloses every run of the closed loop from a batch of start boxes."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER
from reqward.expr.affine import Symbols
from reqward.expr.numeric import Array
from reqward.expr.quadratic import Pairs
from reqward.plant.model import DIVERGED
from reqward.policy.network import Network
from reqward.task.task import Task
from reqward.task.timing import looks_back
from reqward.verify.loop.judge import Judge
from reqward.verify.loop.region import Goal
from reqward.verify.loop.step import Sets, Stepper
from reqward.verify.loop.zonotope import Zonotope

TUBE_POINTS = 500
_MOST_PAIRED = 12  # start symbols


@dataclass
class Enclosure:
    """What is known about each box of a batch."""

    proven: Any  # (requirement, box)
    settled: Any  # (requirement, box): the step from which the condition surely holds
    tube: Array  # (low or high, point in time, variable, box); NaN once the episode is over


class Reach:
    def __init__(self, task: Task, network: Network, goal: Goal | None = None) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.network, self.horizon = task, task.plant, network, task.horizon
        self._judge, self._stepper, self._goal = Judge(task), Stepper(task, network), goal
        self.names, self.stride = self._judge.names, -(-(self.horizon + 1) // TUBE_POINTS)
        self.start = goal.region.box if goal and goal.inside else np.array(task.start_box())
        self._wide = self.start[:, 0] < self.start[:, 1]
        # A run from the region has no past yet. The run that led there is judged for that long.
        self._overlap = looks_back(task) if goal else 0
        self._unjudged = self._overlap if goal and goal.inside else -1

    def aids(self) -> list[str]:
        """Return the dearer kinds of set that may succeed where plain ones have failed."""
        useful = {
            BRANCHING: self._stepper.has_switched,
            SECOND_ORDER: 0 < self._wide.sum() <= _MOST_PAIRED,
        }
        return [aid for aid in useful if useful[aid]]

    def _begin(self, boxes: Array, aid: str) -> Sets:
        pairs = Pairs(self._wide.sum()) if aid == SECOND_ORDER else None
        rows = pairs.rows if pairs else 1 + self._wide.sum()
        zonotope = Zonotope.box(boxes, self._wide, rows)
        if self._goal and self._goal.inside:
            zonotope = self._goal.region.states(zonotope)
        forms, size = zonotope.forms(Symbols(rows, pairs)), len(self.plant.constant)
        return Sets(forms[:size], forms[size:], [0.0] * len(self.plant.action), ())

    @np.errstate(all="ignore")
    def enclose(self, boxes: Array, wanted: Any, deadline: float, aid: str = LEAF) -> Enclosure:
        """Follow `boxes` (box, item, 2) while any `wanted` (requirement, box) can be proven."""
        kinds = np.array([r.kind for r in self.task.requirements])
        achieve, ensure = kinds == "achieve", kinds == "ensure"
        tube = np.full((2, self.horizon // self.stride + 1, len(self.names), len(boxes)), np.nan)
        result = Enclosure(wanted.copy(), np.zeros(wanted.shape, int), tube)
        sets, owners = self._begin(boxes, aid), np.arange(len(boxes))
        fixed = old = sets.true[0].symbols.used
        leaving = np.full(len(boxes), np.inf)  # the step at which a member has reached the goal

        def doubt(sure: Any, table: Any = result.proven, value: int = 0) -> None:
            rows, members = np.nonzero(~sure)
            table[rows, owners[members]] = value

        for step in range(self.horizon + 1):
            holds, fails, ends, sets = self._judge.sample(sets, step)
            if step <= self._unjudged:
                holds[:], fails[:] = True, False
            np.fmin.at(tube[0, step // self.stride].T, owners, ends[0].T)
            np.fmax.at(tube[1, step // self.stride].T, owners, ends[1].T)
            sets = replace(sets, action=())
            zonotope = sets.zonotope()
            size = np.abs(zonotope.terms).sum(axis=1) + zonotope.slack
            sound = np.isfinite(ends).all(axis=(0, 1)) & (size.max(axis=1) < DIVERGED)
            # Where the episode may end, the targets must hold; an `achieve` that ends it does.
            ending = ~fails & achieve[:, None]
            may_end = (ending.sum(axis=0) - ending > 0) | (step == self.horizon)
            doubt(sound & (holds | ~(may_end | ensure[:, None])))
            doubt(holds, result.settled, step + 1)
            if self._goal and step >= self._goal.first:
                inside = self._goal.reached(Zonotope.of([*sets.true, *sets.seen]), step)
                result.proven &= (result.proven | ~wanted).all(axis=0)  # only all of them count
                leaving = np.where(inside, np.minimum(leaving, step + self._overlap), leaving)
            over = holds[achieve].any(axis=0) | fails[ensure].any(axis=0) | (leaving <= step)
            going = ~over & result.proven[:, owners].any(axis=0)
            if not going.any() or (step == self.horizon and not self._goal):
                break
            stalled = self._goal and step >= self._goal.first and self._goal.stalled
            if step == self.horizon or stalled or time.monotonic() > deadline:
                result.proven[:, owners[going]] = False
                break
            owners, leaving = owners[going], leaving[going]
            zonotope = zonotope.members(going).reduced(fixed, old)
            sets, old = sets.refilled(zonotope, sets.true[0].symbols), zonotope.terms.shape[1]
            watch = partial(self._judge.between, step)
            stepped = self._stepper.step(sets, owners, aid == BRANCHING, watch, deadline)
            doubt(stepped.held | (step < self._unjudged))
            sets, owners, leaving = stepped.sets, owners[stepped.parents], leaving[stepped.parents]
        return result
