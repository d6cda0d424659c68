"""One box of the region of a proof for all time: the x with weight @ x + bias in a box."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.audit.common import RejectedError, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.step import under_way
from reqward.audit.values import Form
from reqward.audit.vectors import Map, stacked, unstacked
from reqward.task.task import Task

_ANYTHING = (-np.inf, np.inf)


class Region:
    """x is the true state, the stacked observations, and the actions under way. An entry that
    never changes, or is a reference, keeps its range from the start, whatever the certificate says;
    the others' rows must lie in [-1, 1]."""

    def __init__(self, task: Task, record: dict[str, Any]) -> None:
        assert task.plant
        stacked = len(task.plant.observe) * (task.stack - 1) + under_way(task.plant)
        self.moving = ~np.array(task.plant.constant + [False] * stacked)
        self.weight = np.where(
            self.moving[:, None], np.array(record["weight"], float), np.eye(len(self.moving))
        )
        self.bias = np.where(self.moving, np.array(record["bias"], float), 0.0)
        self.box = np.where(
            self.moving, [[-1.0], [1.0]], np.array([*task.start_box(), *[(0, 0)] * stacked]).T
        )
        if self.weight.shape != (len(self.moving),) * 2 or self.bias.shape != self.moving.shape:
            raise RejectedError("the region does not fit the plant")
        # States may differ by many powers of ten, so errors are measured in a unit for each.
        self.units = units = 1 / np.maximum(np.abs(self.weight).max(axis=0), 1e-100)
        self.inverse = units[:, None] * np.linalg.pinv(self.weight * units)
        sizes = np.abs(self.inverse) @ np.abs(self.weight) @ units / units + len(units)
        self.residual = np.abs(np.eye(len(units)) - self.inverse @ self.weight) @ units / units
        self.residual += rounding(len(units)) * sizes
        if not self.residual.max() < 0.4:
            raise RejectedError("the region is unbounded, or too thin to compute with")
        self._rows = Map(self.weight[self.moving].T, self.bias[self.moving])

    def holds(self, x: list[Form]) -> Any:
        rows = self._rows(stacked(x))
        return np.all((rows.low >= -1) & (rows.high <= 1), axis=1)

    def states(self, do: Arithmetic, y: list[Form]) -> list[Form]:
        """x = G (y - bias) + (I - G weight) x, and in units, |x| is under twice the first
        term's largest."""
        shifted = Map(np.eye(len(y)), -self.bias)(stacked(y))
        near = unstacked(Map(self.inverse.T, 0 * self.bias)(shifted))
        size = 2 * np.max([np.maximum(-x.low, x.high) for x in near] / self.units[:, None], axis=0)
        return [
            do.linear([(1, x)], 0.0, share * size, _ANYTHING)
            for x, share in zip(near, self.residual * self.units, strict=True)
        ]
