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
from reqward.verify.network.family import QueryFamily
from reqward.verify.network.graph import graph_of
from reqward.verify.network.kernel import layout
from reqward.verify.network.replay import Replayer
from reqward.verify.network.solve import SIDE_BY_SIDE, TIMED_OUT, CaseSearch, alarm, in_turns
from reqward.verify.network.workspace import StopFlag, Workspace

ROUNDING = "the rest lies within the rounding band of float32"

# The schedule is a tuned heuristic. A level counts as refuted only once a tree has refuted it.
AIM = 0.9  # of the precision: so far below the best run lies the level that is to be refuted
_ATTACK_WORK = 200_000
_CRAWL = 4  # finds in one tree, after which the level falls in growing strides
_GROWTH = 4  # of an attack's stride
_STALE = 4  # a tree is given up for a new one once its level has fallen by this factor
_KEPT_BACK, _KEPT_BACK_BELOW = 0.4, 0.75  # shares of the time left: at the target, and below it
_LEAST_GAIN = 32  # a level is not tried for less than one in so many parts of the open range
_AS_IF_INFINITE = 1e6  # times 1 + |level|: a range that is too wide to be halved
_GEOMETRIC_FROM = 4  # the ratio of a range's ends from which it is split at their geometric mean
_PARTS_OF_WIDTH = 4  # attacks, and the ball's rows, work to one in so many parts of the precision
_MOST_BALL_SLACK = 0.01
_RADIUS_RELATIVE, _RADIUS_ABSOLUTE = 1e-12, 1e-100  # by which the ball is rounded outwards
_NOT_ZERO = 1e-99  # added to a divisor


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
    family: QueryFamily,
    low: float,
    high: float,
    precision: float,
    deadline: float,
    share: float = 0.0,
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


class _Incumbent(Replayer):
    """Keeps the run with the least level."""

    def __init__(self, family: QueryFamily, problem: Problem) -> None:
        super().__init__(family.query, family.policy, problem.run)
        self._family, self.problem, self.optimum = family, problem, Optimum()
        self.point: Array | None = None
        self.level = math.inf  # at which the search is

    def offer(self, point: Array, low: Array, high: Array) -> bool:
        """The search's box is rounded outwards, so first take the point back inside the faces."""
        inner = self._family.box(self.problem, self.level, margin=0.0)
        return super().offer(point, np.maximum(low, inner[0]), np.minimum(high, inner[1]))

    def _accepts(self, point: Array) -> bool:
        x = self.problem.run(point)[:, : self._family.level_input]
        if found := self._family.replay(x, self.optimum.upper):
            parameters = tuple(found.parameters.tolist())
            self.optimum = Optimum(self.optimum.lower, found.level, found.run, parameters)
            self.point = point.copy()
        return found is not None


class _Optimiser:
    def __init__(
        self,
        family: QueryFamily,
        low: float,
        high: float,
        precision: float,
        share: float,
        deadline: float,
        stop: StopFlag,
    ) -> None:
        self._family, self._low, self._high = family, low, high
        self._precision, self._share, self._deadline, self._stop = precision, share, deadline, stop
        self._widest = family.lower(high)
        self._best = _Incumbent(family, self._widest)
        self._radius = np.zeros(1)
        ball = family.ball(self._widest, self._radius, 0.0)
        cases = self._widest.cases[:SIDE_BY_SIDE] if family.has_faces else []
        graph = graph_of(self._widest.network)
        self._attackers = [(case, Workspace(graph, case, stop, ball)) for case in cases]

    @property
    def _upper(self) -> float:
        return self._best.optimum.upper

    @property
    def _width(self) -> float:
        """How far apart the two ends may be."""
        return self._precision + (self._share * abs(self._upper) if self._upper < math.inf else 0)

    @property
    def _target(self) -> float:
        """The level whose refutation would end the search."""
        return max(min(self._upper - AIM * self._width, self._high), self._low)

    @property
    def _settled(self) -> bool:
        lower = self._best.optimum.lower
        return self._upper <= self._low or lower >= self._high or self._upper - lower <= self._width

    def run(self) -> Optimum:
        """Aim at the target. If that is too hard, spend the rest of the time on lower levels."""
        self._find_first_run()
        hard, reason = math.inf, TIMED_OUT  # the least level at which a tree was given up
        while not self._settled and (left := self._deadline - time.monotonic()) > 0:
            direct = self._target < hard
            if (level := self._target if direct else self._easier_level(hard)) is None:
                break
            until = (
                self._deadline - left * (_KEPT_BACK if direct else _KEPT_BACK_BELOW)
                if left < math.inf
                else left
            )
            before = self._upper
            reached, proven = self._refute(level, until)
            if proven:
                lower = max(reached, self._best.optimum.lower)
                self._best.optimum = replace(self._best.optimum, lower=lower)
            elif (late := time.monotonic() >= until) or self._upper == before:
                hard, reason = reached, TIMED_OUT if late else ROUNDING
        return replace(self._best.optimum, reason="" if self._settled else reason)

    def _easier_level(self, hard: float) -> float | None:
        """Return an easier level to try, or None if there is little left to gain."""
        floor = max(self._best.optimum.lower, self._low)
        if floor == -math.inf or hard - floor > _AS_IF_INFINITE * (1 + abs(hard)):
            return hard - 1 - abs(hard)
        if hard - floor < max(self._width, min(self._upper, self._high) - floor) / _LEAST_GAIN:
            return floor if self._best.optimum.lower < floor < hard else None
        near, far = floor - self._low + self._width, hard - self._low
        return (
            self._low + math.sqrt(near * far)
            if far > _GEOMETRIC_FROM * near
            else (floor + hard) / 2
        )

    def _set_level(self, problem: Problem, level: float) -> Array:
        """Set the ball's radius, rounded outwards, and return the level's box."""
        self._best.level = level
        self._radius[0] = max(level, 0) * (1 + _RADIUS_RELATIVE) + _RADIUS_ABSOLUTE
        return self._family.box(problem, level)

    def _refute(self, level: float, until: float) -> tuple[float, bool]:
        """Grow one tree. Return the level that it fell to, and whether that is refuted."""
        family, first = self._family, level
        problem = self._best.problem = family.lower(level) if family.has_faces else self._widest
        slack = self._width / (_PARTS_OF_WIDTH * abs(level) + _NOT_ZERO)
        ball = family.ball(problem, self._radius, min(slack, _MOST_BALL_SLACK))
        with alarm(until) as stop:
            searches = [
                CaseSearch(problem.network, case, self._best, False, until, stop, ball)
                for case in problem.cases
            ]
            turns = in_turns(searches, until)
            for finds in itertools.count():
                box = self._set_level(problem, level)
                for search in searches:
                    search.narrow(box, family.level_input)
                before = self._upper
                if not any(self._upper < before for _ in turns):
                    break
                self._improve_by_attacks(max(self._low, self._best.optimum.lower), self._width, [])
                if self._settled:
                    break
                # After many finds the next is likely to be slight too, so aim well past it.
                stride = 2 * (before - self._upper) if finds >= _CRAWL else 0.0
                floor = max(self._low, (self._best.optimum.lower + self._target) / 2)
                level = min(level, self._target, max(self._upper - stride, floor))
                if family.has_faces and 0 <= level < first / _STALE:
                    return level, False  # the root's bounds are stale, so a new tree is cheaper
        return level, all(search.proven for search in searches)

    def _find_first_run(self) -> None:
        """Attack ever wider boxes, so that the first tree starts near the answer."""
        stride, failed = _GROWTH * self._precision, self._low
        while self._attackers and -math.inf < failed < self._high:
            if hit := self._attack(level := min(self._low + stride, self._high), None):
                self._improve_by_attacks(failed, math.inf, [hit])
                return
            stride, failed = _GROWTH * stride, level

    def _improve_by_attacks(self, failed: float, stride: float, hits: list[_Hit]) -> None:
        """Lower the level of the last hit, or of the best run, by attacks alone.

        An attack ends on the box's faces, so the level is bisected between the last hit and
        `failed`, in steps of at most `stride`. A replay costs more than an attack, so it waits
        until the end.
        """
        top = hits[-1].level if hits else self._upper
        while self._attackers and top - failed > self._width / _PARTS_OF_WIDTH:
            level = max(top - stride, (failed + top) / 2)
            if not failed < level < top:
                break
            if hit := self._attack(level, hits[-1].point if hits else self._best.point):
                hits.append(hit)
                top, stride = level, _GROWTH * stride
            else:
                failed = level
        for hit in reversed(hits):
            self._best.level = hit.level
            if self._best.offer(hit.point, *hit.box):
                return

    def _attack(self, level: float, start: Array | None) -> _Hit | None:
        box = self._set_level(self._widest, level)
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
