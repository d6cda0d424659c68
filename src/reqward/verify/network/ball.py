"""An L1 or L2 ball around a point or a box, in which groups of inputs share a radius."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array
from reqward.sets.layout import MARGIN


@dataclass(frozen=True, eq=False)
class Ball:
    """Input i lies in [edge[i, 0] - rate[i, 0] r, edge[i, 1] + rate[i, 1] r], where each side's r
    is the radius of its `group`, or infinite if that is -1. The radii's norm is at most `radius`.
    """

    edge: Array
    rate: Array
    group: NDArray[np.int64]
    power: int
    radius: Array  # one number, which falls as a search goes on
    slack: float  # the share by which a linear program's point may lie outside

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1


class BallRows:
    """Keeps a linear program's inputs, its first columns, in a ball.

    Each group gets a column for its radius and one for its cost, in units of the ball's first
    radius. A square lies above its tangents, which are added where they turn out to be needed.
    """

    def __init__(self, highs: Any, ball: Ball) -> None:
        self._highs, self._ball, self._unit = highs, ball, float(ball.radius[0])
        self._walls = items, sides = np.nonzero(ball.group >= 0)
        self._signs = 2.0 * sides - 1
        self._radii, self._first_row = highs.getNumCol(), highs.getNumRow()
        count = ball.groups
        highs.addVars(2 * count, np.zeros(2 * count), np.ones(2 * count))
        for item, side, sign in zip(items, sides, self._signs, strict=True):
            columns = [item, self._radii + ball.group[item, side]]
            slopes = [sign, -ball.rate[item, side] * self._unit]
            self._add(columns, slopes, sign * ball.edge[item, side])
        self._budget = highs.getNumRow()
        self._add(self._radii + count * (ball.power - 1) + np.arange(count), np.ones(count), 1.0)

    def _add(self, columns: Any, slopes: Any, limit: float) -> None:
        self._highs.addRow(
            -np.inf, limit, len(columns), np.array(columns, np.int32), np.array(slopes, float)
        )

    def _limit(self) -> float:
        return float((self._ball.radius[0] / self._unit) ** self._ball.power)

    def follow(self) -> None:
        """Take up the ball's present radius."""
        self._highs.changeRowBounds(self._budget, -np.inf, self._limit())

    def refine(self, point: Array) -> bool:
        """Cut off a solution that lies outside the ball. Return whether it did."""
        count, allowed = self._ball.groups, self._ball.slack * self._limit()
        radii, costs = point[self._radii :].reshape(2, count)
        if self._ball.power == 1 or radii @ radii <= self._limit() + allowed:
            return False
        cheats = np.flatnonzero(radii**2 - costs > max(allowed / count, 1e-8)).tolist()
        for group in cheats:
            columns = self._radii + group + np.array([0, count])
            self._add(columns, [2 * radii[group], -1], radii[group] ** 2)
        return bool(cheats)

    def cut(self, duals: Array) -> tuple[Array, float]:
        """Return (a, b) with a . x <= b on the whole ball, weighing the walls as the solver did."""
        ball, walls = self._ball, self._walls
        weights = np.maximum(-duals[self._first_row : self._budget], 0)
        pulls = np.bincount(ball.group[walls], weights * ball.rate[walls])
        reach = ball.radius[0] * (np.hypot.reduce(pulls) if ball.power == 2 else pulls.max())
        edges = weights * self._signs * ball.edge[walls]
        handled = np.abs(edges).sum() + ball.radius[0] * pulls.sum()
        row = np.bincount(walls[0], weights * self._signs, len(ball.edge))
        return np.asarray(row, float), float(edges.sum() + reach + MARGIN * handled)
