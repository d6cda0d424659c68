"""An L1 or L2 ball around a point or a box, in which groups of inputs share a radius."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.sets.layout import MARGIN

if TYPE_CHECKING:
    from highspy import Highs

_LEAST_GAP = 1e-8  # between a square and its tangents, for which another tangent is added


class Cut(NamedTuple):
    """The cutting plane row . inputs <= bound."""

    row: Array
    bound: float


@dataclass(frozen=True, eq=False)
class Ball:
    """Input i lies in [edge[i, 0] - rate[i, 0] r, edge[i, 1] + rate[i, 1] r].

    The r of each such face is the radius of its `group`, or infinite if that is -1. The radii's
    `power`-norm is at most `radius`.
    """

    edge: Array  # (inputs, 2), as are the next two
    rate: Array
    group: Indices
    power: int  # 1 or 2
    radius: Array  # one number, which falls as a search goes on
    slack: float  # the share by which a linear program's point may lie outside

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1


class BallRows:
    """Keeps a linear program's inputs, its first columns, in a ball.

    Each group gets a column for its radius r, and one for its cost r^2, in units of the ball's
    first radius. For L2 the cost is bounded below by tangents, cost >= 2 a r - a^2, which are added
    where a solution shows them to be needed (Kelley's cutting planes, 1960).
    """

    def __init__(self, highs: Highs, ball: Ball) -> None:
        self._highs, self._ball, self._unit = highs, ball, float(ball.radius[0])
        self._faces = items, sides = np.nonzero(ball.group >= 0)
        self._signs = 2.0 * sides - 1
        self._radii, self._first_row = highs.getNumCol(), highs.getNumRow()
        count = ball.groups
        highs.addVars(2 * count, np.zeros(2 * count), np.ones(2 * count))
        for item, side, sign in zip(items, sides, self._signs, strict=True):
            columns = np.array([item, self._radii + ball.group[item, side]])
            slopes = [sign, -ball.rate[item, side] * self._unit]
            self._add(columns, slopes, sign * ball.edge[item, side])
        self._budget = highs.getNumRow()
        self._add(self._radii + count * (ball.power - 1) + np.arange(count), np.ones(count), 1.0)

    def _add(self, columns: Indices, slopes: Sequence[float] | Array, limit: float) -> None:
        self._highs.addRow(
            -np.inf, limit, len(columns), np.array(columns, np.int32), np.array(slopes, float)
        )

    def _limit(self) -> float:
        return float((self._ball.radius[0] / self._unit) ** self._ball.power)

    def update_radius(self) -> None:
        self._highs.changeRowBounds(self._budget, -np.inf, self._limit())

    def refine(self, point: Array) -> bool:
        """Cut off a solution that lies outside the ball. Return whether it did."""
        count, allowed = self._ball.groups, self._ball.slack * self._limit()
        radii, costs = point[self._radii :].reshape(2, count)
        if self._ball.power == 1 or radii @ radii <= self._limit() + allowed:
            return False
        loose = np.flatnonzero(radii**2 - costs > max(allowed / count, _LEAST_GAP)).tolist()
        for group in loose:
            columns = self._radii + group + np.array([0, count])
            self._add(columns, [2 * radii[group], -1], radii[group] ** 2)
        return bool(loose)

    def cut(self, duals: Array) -> Cut:
        """Return a cutting plane that holds on the whole ball, whatever the `duals` are.

        It is the sum of the faces sign * x <= sign * edge + rate * r, with the solver's weights w
        >= 0. By Hoelder's inequality sum(w rate r) is at most the radius times the dual norm of
        each group's sum(w rate).
        """
        ball, faces = self._ball, self._faces
        weights = np.maximum(-duals[self._first_row : self._budget], 0)
        gains = np.bincount(ball.group[faces], weights * ball.rate[faces])
        reach = ball.radius[0] * (np.hypot.reduce(gains) if ball.power == 2 else gains.max())
        edges = weights * self._signs * ball.edge[faces]
        magnitude = np.abs(edges).sum() + ball.radius[0] * gains.sum()
        row = np.bincount(faces[0], weights * self._signs, len(ball.edge))
        return Cut(np.asarray(row, float), float(edges.sum() + reach + MARGIN * magnitude))
