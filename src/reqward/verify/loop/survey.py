"""Maps which starts are proven, which fail and which are open, when a proof is partial."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.task.closing import closed
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.verify.loop.attack import POPULATION, Attack
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Splitter
from reqward.verify.loop.traces import scenario_of

CELLS = 64  # along each axis of a map
SAMPLES = 600  # starts that are simulated
_UNIFORM_VARIANCE = 1 / 12  # on an interval of length 1
_MOMENT_WEIGHT = 4  # of the second moments beside the first, in choosing the axes


def start_map(splitter: Splitter, failing: Sequence[Array] = ()) -> dict[str, object] | None:
    """Project the start set on the one or two coordinates along which outcomes vary most.

    `proven` has, for each cell, the share of the starts behind it that are proven, and `failing`
    the sampled starts that fail.
    """
    start, plant = splitter.start, splitter.reach.plant
    wide = np.setdiff1d(np.flatnonzero(start[:, 0] < start[:, 1]), splitter.reach.whole)
    if not len(wide):
        return None
    left, ends = [piece for piece in splitter.left() if piece.share], start[wide]
    shares = np.array([piece.share for piece in left])
    boxes = np.reshape([piece.box[wide] for piece in left], (len(left), len(wide), 2))
    boxes = CELLS * (boxes - ends[:, :1]) / (ends[:, 1:] - ends[:, :1])

    def density(axis: int) -> Array:
        """Return (piece, cell) the share of the piece in that cell, times the number of cells."""
        low, high = boxes[:, axis, :1], boxes[:, axis, 1:]
        return np.asarray(CELLS * np.diff(np.clip(np.arange(CELLS + 1), low, high)) / (high - low))

    points = np.reshape(failing, (-1, len(start)))[:, wide]
    uneven = np.array([np.std(shares @ density(axis)) for axis in range(len(wide))])
    if len(points):  # how far their first two moments are from those of evenly spread points
        centred = (points - ends.mean(axis=1)) / np.ptp(ends, axis=1)
        moments = centred.T @ centred / len(points) - np.eye(len(wide)) * _UNIFORM_VARIANCE
        uneven += np.abs(centred.mean(axis=0)) + _MOMENT_WEIGHT * np.abs(moments).sum(axis=1)
    axes = sorted(np.argsort(uneven)[::-1][:2])
    second = density(axes[1]) if axes[1:] else np.ones((len(left), 1))
    unproven = (density(axes[0]) * shares[:, None]).T @ second
    names = plant.entries
    return {
        "names": [names[wide[axis]] for axis in axes],
        "ranges": ends[axes].tolist(),
        "hidden": [names[item] for axis, item in enumerate(wide) if axis not in axes],
        "proven": np.clip(1 - unproven, 0, 1).round(3).tolist(),
        "failing": points[:, axes].tolist(),
    }


def survey(task: Task, policy: Policy, seconds: float, known: Trace) -> dict[str, object] | None:
    """Map a falsified task: prove what can be in some seconds, and sample the failures beside the
    `known` one."""
    deadline, task = time.monotonic() + seconds, closed(claimed(task))
    attack, splitter = Attack(task, policy, deadline), Splitter(Reach(task, policy.network))
    scenarios = attack.sampler.evenly(count := attack.size * SAMPLES // POPULATION)
    failing = [
        scenario_of(task, known, 1).starts[:, 0],
        *scenarios.starts.T[attack.simulate(scenarios).failed.any(axis=0)],
    ]
    finest = float(CELLS) ** -np.count_nonzero(np.ptp(splitter.start, axis=1))
    while (
        len(failing) <= count and splitter.advance(deadline) and splitter.queue[0].share >= finest
    ):
        pass
    return start_map(splitter, failing)
