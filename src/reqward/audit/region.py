"""One part of the invariant set of a proof for all time: a parallelotope, the x for which
y = weight @ x + bias lies in a box."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.audit.common import RejectedError, rounding
from reqward.audit.forms import UNBOUNDED, Arithmetic
from reqward.audit.step import queue_size
from reqward.audit.values import BatchForm
from reqward.audit.vectors import AffineMap, stacked, unstacked
from reqward.expr.numeric import Array, Mask
from reqward.task.task import Task

_MAX_RESIDUAL = 0.4  # of the approximate inverse; `states` needs it below 1 / 2
_LEAST_WEIGHT = 1e-100  # keeps the unit of an entry finite


class AuditRegion:
    """x is the true state, the stacked observations, and the delayed actions. An entry that never
    changes, or is a reference, keeps its range from the start, whatever the certificate says. The
    others' y must lie in [-1, 1]. `box` is (2, entry)."""

    def __init__(self, task: Task, record: dict[str, Any]) -> None:
        assert task.plant
        added = len(task.plant.observe) * (task.stack - 1) + queue_size(task.plant)
        moving = ~np.array(task.plant.constant + [False] * added)
        weight = np.where(moving[:, None], np.array(record["weight"], float), np.eye(len(moving)))
        self._bias = np.where(moving, np.array(record["bias"], float), 0.0)
        start = np.array([*task.start_box(), *[(0, 0)] * added]).T
        self.box: Array = np.where(moving, [[-1.0], [1.0]], start)
        if weight.shape != (len(moving),) * 2 or self._bias.shape != moving.shape:
            raise RejectedError("the region does not fit the plant")
        # States may differ by many powers of ten, so errors are measured in a unit for each.
        self._units = units = 1 / np.maximum(np.abs(weight).max(axis=0), _LEAST_WEIGHT)
        self._inverse = units[:, None] * np.linalg.pinv(weight * units)
        sizes = np.abs(self._inverse) @ np.abs(weight) @ units / units + len(units)
        self._residual = np.abs(np.eye(len(units)) - self._inverse @ weight) @ units / units
        self._residual += rounding(len(units)) * sizes
        if not self._residual.max() < _MAX_RESIDUAL:
            raise RejectedError("the region is unbounded, or too thin to compute with")
        self._rows = AffineMap(weight[moving].T, self._bias[moving])

    def holds(self, x: list[BatchForm]) -> Mask:
        """Return the members whose whole set is inside."""
        rows = self._rows(stacked(x))
        inside: Mask = np.all((rows.low >= -1) & (rows.high <= 1), axis=1)
        return inside

    def states(self, affine: Arithmetic, y: list[BatchForm]) -> list[BatchForm]:
        """Enclose the x that have these y.

        With G an approximate inverse, x = G (y - bias) + (I - G weight) x. In the maximum norm over
        units, each row of I - G weight has a sum r_i < 1 / 2. So |x| <= 2 |G (y - bias)|, and the
        second term's entry i is at most r_i times that.
        """
        shifted = AffineMap(np.eye(len(y)), -self._bias)(stacked(y))
        near = unstacked(AffineMap(self._inverse.T, 0 * self._bias)(shifted))
        size = 2 * np.max(np.array([x.magnitude for x in near]) / self._units[:, None], axis=0)
        return [
            affine.linear([(1, x)], 0.0, share * size, UNBOUNDED)
            for x, share in zip(near, self._residual * self._units, strict=True)
        ]
