"""A slanted box of the loop's states, to which a proof for all time shows that runs return."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.expr.curves import MARGIN
from reqward.expr.numeric import Array
from reqward.verify.loop.zonotope import Zonotope


@dataclass(frozen=True)
class Region:
    """The x with weight @ x + bias in `box`. x is the true state, then the stacked observations.

    An entry that is not `moving` never changes. Its row only picks it out, and its side of the box
    is its range at the start. The other sides are [-1, 1].
    """

    weight: Array
    bias: Array
    box: Array  # (item, 2)
    moving: Any

    def extent(self, sets: Zonotope) -> Array:
        """Return how far each member reaches along each moving row: it is inside if none is over
        1. The sets are mapped as they are, not as boxes."""
        mapped = sets.mapped(self.weight[self.moving], self.bias[self.moving])
        return np.asarray(np.maximum(-mapped.low, mapped.high))

    def widened(self, factors: Array) -> Region:
        scale = np.ones(len(self.bias))
        scale[self.moving] = factors
        return replace(self, weight=self.weight / scale[:, None], bias=self.bias / scale)

    def states(self, parts: Zonotope) -> Zonotope:
        """Enclose the states in parts of `box`. With G near the inverse of the weight W,
        x = G (y - bias) + (I - G W) x, and the last term is bounded through the size of x."""
        inverse, identity = np.asarray(np.linalg.inv(self.weight), float), np.eye(len(self.bias))
        rounding = MARGIN * (np.abs(inverse) @ np.abs(self.weight) + identity)
        residual = (np.abs(identity - inverse @ self.weight) + rounding).sum(axis=1)
        near = parts.mapped(identity, -self.bias).mapped(inverse)
        size = np.maximum(-near.low, near.high).max(axis=1, keepdims=True)
        missed = 2 * residual * size if residual.max() < 0.4 else np.nan
        return replace(
            near, slack=near.slack + missed, low=near.low - missed, high=near.high + missed
        )


class Goal:
    """Runs must be in `region` at some step from `first` on, and are followed no further.

    If they start `inside` it, they are given up once they have come no closer for `patience`
    steps; `closest` is then their extent when they were closest.
    """

    def __init__(
        self, region: Region, first: int = 1, inside: bool = False, patience: float = np.inf
    ) -> None:
        self.region, self.first, self.inside, self._patience = region, first, inside, patience
        self.closest, self._closest_step, self.stalled = np.array([np.inf]), first, False

    def reached(self, sets: Zonotope, step: int) -> Any:
        """Return the members that are in the region."""
        extent = self.region.extent(sets)
        if step == self.first or extent.max(initial=0) < 0.99 * self.closest.max(initial=0):
            self.closest, self._closest_step = extent.max(axis=0), step
        self.stalled = step - self._closest_step > self._patience
        return (extent <= 1).all(axis=1)


def regions_around(late: Array, ranges: Array, start: Array, moving: Any) -> list[Region]:
    """Return guesses, the largest first, that hold the `late` states (sample, item) of some runs.

    They lie along the principal axes of those states, after the share that the constants explain,
    and are padded by shares of the `ranges` that the entries had over the whole runs.
    """
    constants = late[:, ~moving] - late[:, ~moving].mean(axis=0)
    scale = ranges[moving] + 1e-3 * ranges[moving].max() + 1e-9
    shear = np.linalg.lstsq(constants, late[:, moving] / scale, rcond=1e-6)[0]
    flat = np.zeros((len(scale), len(moving)))
    flat[:, moving], flat[:, ~moving] = np.diag(1 / scale), -shear.T
    axes = np.linalg.eigh(np.atleast_2d(np.cov(flat @ late.T)))[1].T @ flat
    low, high = (late @ axes.T).min(axis=0), (late @ axes.T).max(axis=0)
    box = np.tile([-1.0, 1.0], (len(moving), 1))
    box[~moving] = start[~moving[: len(start)]]
    regions = []
    for pad in 0.2 * 0.4 ** np.arange(8):
        half = 0.55 * (high - low) + pad
        weight, bias = np.eye(len(moving)), np.zeros(len(moving))
        weight[moving], bias[moving] = axes / half[:, None], -(low + high) / 2 / half
        regions.append(Region(weight, bias, box, moving))
    return regions
