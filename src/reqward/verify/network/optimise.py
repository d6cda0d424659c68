"""Finds the least level at which a family of queries has a solution, in one search tree.

The tree refutes the level just under the best run so far. What is refuted at one level is
refuted at every lower one, so a better run only tightens the boxes that are still open.
"""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reqward.evidence.verdict import Counterexample
from reqward.expr.numeric import Array
from reqward.query.problem import Problem
from reqward.verify.network.family import Family
from reqward.verify.network.graph import graph_of
from reqward.verify.network.kernel import layout
from reqward.verify.network.replay import Witness
from reqward.verify.network.solve import SIDE_BY_SIDE, TIMEOUT, Search, alarm, in_turns
from reqward.verify.network.workspace import Workspace

ROUNDING = "the rest lies within the rounding band of float32"
_ATTACK_WORK = 200_000
_CRAWL = 4  # finds in one tree, after which the level falls in growing strides


@dataclass(frozen=True)
class Optimum:
    """No run has a level of `lower` or less. The `witness` has the level `upper`, and meets the
    query with the given `parameters`. `reason` says why the ends are further apart than asked."""

    lower: float = -math.inf
    upper: float = math.inf
    witness: Counterexample | None = None
    parameters: tuple[float, ...] = ()
    reason: str = ""


def minimise(
    family: Family, low: float, high: float, precision: float, deadline: float, share: float = 0.0
) -> Optimum:
    """Search the levels from `low`, which may be infinite, to `high`.

    The answer is no wider than `precision` plus a `share` of its size, unless no run has a level
    up to `high`, or one has a level down to `low`.
    """
    with alarm(deadline) as stop:
        return _Optimiser(family, low, high, precision, share, deadline, stop).run()


class _Hit(NamedTuple):
    """An attack's find, not yet replayed."""

    level: float
    point: Array
    box: Array


class _Best(Witness):
    """Keeps the run with the least level."""

    def __init__(self, family: Family, problem: Problem) -> None:
        super().__init__(family.query, family.policy, problem.run)
        self._family, self.problem, self.optimum = family, problem, Optimum()
        self.point: Array | None = None
        self.level = math.inf  # at which the search is

    def offer(self, point: Array, low: Array, high: Array) -> bool:
        """The search's box is rounded outwards, so first take the point back inside the walls."""
        inner = self._family.box(self.problem, self.level, margin=0.0)
        return super().offer(point, np.maximum(low, inner[0]), np.minimum(high, inner[1]))

    def _accepts(self, point: Array) -> bool:
        x = self.problem.run(point)[:, : self._family.pin]
        if found := self._family.replay(x, self.optimum.upper):
            level, parameters, witness = found
            self.optimum = Optimum(self.optimum.lower, level, witness, tuple(parameters.tolist()))
            self.point = point.copy()
        return found is not None


class _Optimiser:
    def __init__(
        self,
        family: Family,
        low: float,
        high: float,
        precision: float,
        share: float,
        deadline: float,
        stop: Array,
    ) -> None:
        self._family, self._low, self._high = family, low, high
        self._precision, self._share, self._deadline, self._stop = precision, share, deadline, stop
        self._widest = family.lower(high)
        self._best = _Best(family, self._widest)
        self._radius = np.zeros(1)
        ball = family.ball(self._widest, self._radius, 0.0)
        cases = self._widest.cases[:SIDE_BY_SIDE] if family.walled else []
        graph = graph_of(self._widest.network)
        self._attackers = [(case, Workspace(graph, case, stop, ball)) for case in cases]

    @property
    def _upper(self) -> float:
        return self._best.optimum.upper

    @property
    def _width(self) -> float:
        return self._precision + (self._share * abs(self._upper) if self._upper < math.inf else 0)

    @property
    def _target(self) -> float:
        """The level whose refutation would end the search."""
        return max(min(self._upper - 0.9 * self._width, self._high), self._low)

    @property
    def _settled(self) -> bool:
        lower = self._best.optimum.lower
        return self._upper <= self._low or lower >= self._high or self._upper - lower <= self._width

    def run(self) -> Optimum:
        """Aim at the target. If that is too hard, spend the rest of the time on lower levels."""
        self._hunt()
        hard, reason = math.inf, TIMEOUT  # the least level at which a tree was given up
        while not self._settled and (left := self._deadline - time.monotonic()) > 0:
            direct = self._target < hard
            if (level := self._target if direct else self._below(hard)) is None:
                break
            until = self._deadline - left * (0.4 if direct else 0.75) if left < math.inf else left
            before = self._upper
            reached, proven = self._descend(level, until)
            if proven:
                lower = max(reached, self._best.optimum.lower)
                self._best.optimum = replace(self._best.optimum, lower=lower)
            elif (late := time.monotonic() >= until) or self._upper == before:
                hard, reason = reached, TIMEOUT if late else ROUNDING
        return replace(self._best.optimum, reason="" if self._settled else reason)

    def _below(self, hard: float) -> float | None:
        """Return an easier level to try, or None if there is little left to gain."""
        floor = max(self._best.optimum.lower, self._low)
        if floor == -math.inf or hard - floor > 1e6 * (1 + abs(hard)):
            return hard - 1 - abs(hard)
        if hard - floor < max(self._width, min(self._upper, self._high) - floor) / 32:
            return floor if self._best.optimum.lower < floor < hard else None
        near, far = floor - self._low + self._width, hard - self._low
        return self._low + math.sqrt(near * far) if far > 4 * near else (floor + hard) / 2

    def _move(self, problem: Problem, level: float) -> Array:
        """Set the ball's radius, rounded outwards, and return the level's box."""
        self._best.level = level
        self._radius[0] = max(level, 0) * (1 + 1e-12) + 1e-100
        return self._family.box(problem, level)

    def _descend(self, level: float, until: float) -> tuple[float, bool]:
        """Grow one tree. Return the level that it fell to, and whether that is refuted."""
        family, first = self._family, level
        problem = self._best.problem = family.lower(level) if family.walled else self._widest
        ball = family.ball(problem, self._radius, min(self._width / (4 * abs(level) + 1e-99), 0.01))
        with alarm(until) as stop:
            searches = [
                Search(problem.network, case, self._best, False, until, stop, ball)
                for case in problem.cases
            ]
            turns = in_turns(searches, until)
            for finds in itertools.count():
                box = self._move(problem, level)
                for search in searches:
                    search.narrow(box, family.pin)
                before = self._upper
                if not any(self._upper < before for _ in turns):
                    break
                self._dive(max(self._low, self._best.optimum.lower), self._width, [])
                if self._settled:
                    break
                # After many finds the next is likely to be slight too, so aim well past it.
                stride = 2 * (before - self._upper) if finds >= _CRAWL else 0.0
                floor = max(self._low, (self._best.optimum.lower + self._target) / 2)
                level = min(level, self._target, max(self._upper - stride, floor))
                if family.walled and 0 <= level < first / 4:
                    return level, False  # the root's bounds are stale, so a new tree is cheaper
        return level, all(search.proven for search in searches)

    def _hunt(self) -> None:
        """Attack ever wider boxes, so that the first tree starts near the answer."""
        stride, failed = 4 * self._precision, self._low
        while self._attackers and -math.inf < failed < self._high:
            if hit := self._attack(level := min(self._low + stride, self._high), None):
                self._dive(failed, math.inf, [hit])
                return
            stride, failed = 4 * stride, level

    def _dive(self, failed: float, stride: float, hits: list[_Hit]) -> None:
        """Improve on the last hit, or the best run, by attacks alone. They end on the walls, so
        move those in. A replay costs more than an attack, so it waits until the end."""
        top = hits[-1].level if hits else self._upper
        while self._attackers and top - failed > self._width / 4:
            level = max(top - stride, (failed + top) / 2)
            if not failed < level < top:
                break
            if hit := self._attack(level, hits[-1].point if hits else self._best.point):
                hits.append(hit)
                top, stride = level, 4 * stride
            else:
                failed = level
        for hit in reversed(hits):
            self._best.level = hit.level
            if self._best.offer(hit.point, *hit.box):
                return

    def _attack(self, level: float, start: Array | None) -> _Hit | None:
        box = self._move(self._widest, level)
        for case, space in self._attackers:
            ends = space.box(space.stack[0])
            ends[:] = np.maximum(case.low, box[0]), np.minimum(case.high, box[1])
            if self._stop[0] or not (np.isfinite(ends).all() and np.all(ends[0] <= ends[1])):
                continue
            space.restart(start)
            space.run(layout.ATTACK, _ATTACK_WORK)
            if space.best[layout.LOSS] <= 0:
                return _Hit(level, space.best[layout.POINT :].copy(), ends.copy())
        return None
