"""Candidate regions for an invariant set, fitted to the late states of long simulated runs.

A candidate is only a guess, which `forever` or `jumps` must then prove.
"""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.loop.claims import start_box
from reqward.task.task import Task
from reqward.verify.loop.region import Parallelotope

RegionUnion = list[Parallelotope]

_PADS = 0.2 * 0.4 ** np.arange(8)  # shares of the states' ranges, by which a box is padded
_LEAST_RANGE = 1e-3  # of the widest range in units, for a state that hardly moves
_MIN_SCALE = 1e-9  # in units, for a loop in which no state moves
_RCOND = 1e-6  # relative singular values below this are dropped from a least-squares fit
_SPREAD = 0.1  # of a state's range: late states that cover more are no equilibrium
_SAMPLES, _ROUNDS = 4000, 8  # of k-means
_HALF = 0.55  # of the late states' width: a box's half-width before it is padded


class RegionCandidates:
    """`history` (step, run, item) gives the states' scales. Regions surround `late` (sample, item),
    by default its last third."""

    def __init__(self, task: Task, history: Array, late: Array | None = None) -> None:
        assert task.plant
        items, self._start = history.shape[2], start_box(task)
        self._moving, units = np.ones(items, bool), np.ones(items)
        self._moving[: len(self._start)] = np.logical_not(task.plant.constant)
        units[: len(self._start)] = task.state_units()
        self._late = history[-len(history) // 3 :].reshape(-1, items) if late is None else late
        fixed = np.flatnonzero(
            ~self._moving[: len(self._start)] & (np.ptp(self._start, axis=1) == 0)
        )
        self._late = self._late.copy()
        self._late[:, fixed] = self._start[fixed, 0]  # the runs may have used those otherwise
        self._references = [*map(task.plant.entries.index, task.plant.references)]
        ranges = np.ptp(history, axis=(0, 1))
        least = _LEAST_RANGE * (ranges / units)[self._moving].max(initial=0) + _MIN_SCALE
        self._scale = (ranges + least * units)[self._moving]

    @property
    def spread(self) -> bool:
        """Whether the late states are far from one point, as on a cycle."""
        return bool(np.any(np.ptp(self._late[:, self._moving], axis=0) > _SPREAD * self._scale))

    def unions(self, boxes: int) -> list[RegionUnion]:
        """Return unions of at most so many boxes, the most padded first."""
        if not self._moving.any():
            size = len(self._moving)
            return [[Parallelotope(np.eye(size), np.zeros(size), self._start, self._moving)]]
        labels = self._clusters(boxes) if boxes > 1 else np.zeros(len(self._late))
        each = [self._around(self._late[labels == label]) for label in np.unique(labels)]
        return [[*regions] for regions in zip(*each, strict=True)]

    def _clusters(self, count: int) -> Indices:
        """Label each late state by k-means, with farthest-point initialisation."""
        points = self._late[:, self._moving] / self._scale
        sample = points[np.random.default_rng(0).integers(len(points), size=_SAMPLES)]
        centres = sample[:1]
        while len(centres) < count:
            centres = np.vstack([centres, sample[_distances(sample, centres).min(axis=1).argmax()]])
        for _ in range(_ROUNDS):
            labels = _distances(sample, centres).argmin(axis=1)
            centres = np.array([sample[labels == k].mean(axis=0) for k in np.unique(labels)])
        return np.asarray(_distances(points, centres).argmin(axis=1))

    def _around(self, late: Array) -> list[Parallelotope]:
        """Return a box around these states for each pad. Its axes are their principal components,
        after the constants are regressed out."""
        moving, scale = self._moving, self._scale
        constants = late[:, ~moving] - late[:, ~moving].mean(axis=0)
        shear = np.linalg.lstsq(constants, late[:, moving] / scale, rcond=_RCOND)[0]
        flat = np.zeros((len(scale), len(moving)))
        flat[:, moving], flat[:, ~moving] = np.diag(1 / scale), -shear.T
        axes = np.linalg.eigh(np.atleast_2d(np.cov(flat @ late.T, bias=True)))[1].T @ flat
        for item in self._references:
            axes[:, item] -= _slopes(late[:, item], late @ axes.T)
        low, high = (late @ axes.T).min(axis=0), (late @ axes.T).max(axis=0)
        box = np.tile([-1.0, 1.0], (len(moving), 1))
        box[~moving] = self._start[~moving[: len(self._start)]]
        regions = []
        for pad in _PADS:
            half = _HALF * (high - low) + pad
            weight, bias = np.eye(len(moving)), np.zeros(len(moving))
            weight[moving], bias[moving] = axes / half[:, None], -(low + high) / 2 / half
            regions.append(Parallelotope(weight, bias, box, moving))
        return regions


def _slopes(reference: Array, values: Array) -> Array:
    """Return for each column of `values` (sample, axis) how far its midrange moves per unit of the
    `reference` (sample).

    Least squares would follow the many states at rest. A box must also hold the few in transients,
    and is narrower along this slope.
    """
    upper = reference > (reference.min() + reference.max()) / 2
    if not upper.any():
        return np.zeros(values.shape[1])
    above, below = ((part.min(0) + part.max(0)) / 2 for part in (values[upper], values[~upper]))
    return np.asarray((above - below) / (reference[upper].mean() - reference[~upper].mean()))


def _distances(points: Array, centres: Array) -> Array:
    """Return (point, centre) the squared distances."""
    squares = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.asarray(squares - 2 * points @ centres.T)
