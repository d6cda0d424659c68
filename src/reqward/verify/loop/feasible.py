"""Looks for a start from which no controller at all can meet a requirement.

The action is any value of its range, anew at each step. Those bounds grow fast, so finding
nothing shows nothing.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from reqward.expr.tree import name
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.monitor.rules import Rules
from reqward.plant.model import Range
from reqward.task.closing import closed, written_start
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import claimed

_CORNERS, _STEPS, _SECONDS = 32, 300, 5.0  # the most that are tried, followed and spent
_WIDEST = 30  # units of a state, beyond which nothing is likely to be sure again
_SEGMENTS = 256  # of a period


@dataclass(frozen=True)
class Impossible:
    """From `start`, the requirement has failed at `step`, whatever the actions were."""

    requirement: Requirement
    step: int
    start: dict[str, float]  # with the uncertain constants
    reach: dict[str, Range]  # of the requirement's variables, at that step


def find_impossible(task: Task, actions: list[Range]) -> Impossible | None:
    """Try corners of the start set, with the noise at the middle of its range. The reach tube under
    all `actions` (action, low or high) holds every controller's run, so if all of it fails, each
    does."""
    task = closed(claimed(task))
    assert task.plant and task.horizon  # noqa: PT018
    if not task.requirements:
        return None
    plant, rules = task.plant, Rules.of(task)
    reports, names = claims.Reports(), claims.variables(task)
    failed = reports.add(map(rules.failed, range(len(task.requirements))))
    variables = reports.add(map(name, names))
    finished = reports.add([rules.finished()])
    loop = claims.closed_loop(task, reports)
    loop = replace(loop, control="given", stack=1, failed=(), watches=())
    low, high = claims.start_box(task).T
    sides = np.random.default_rng(0).integers(0, 2, (_CORNERS, len(low)))
    starts = np.unique(np.where(sides, high, low), axis=0)
    noise = np.tile(loop.noise.mean(axis=1, keepdims=True), 2)
    ranges = np.vstack([noise, [(0, len(plant.choices) - 1)] if plant.choices else actions])
    units = np.array(task.state_units())
    encloser = Encloser(loop, None, units, widest=_WIDEST, most_segments=_SEGMENTS)
    tube = encloser.enclose(
        np.stack([starts, starts], axis=2),
        min(task.horizon, _STEPS),
        disturbances=ranges,
        deadline=time.monotonic() + _SECONDS,
    ).tube.swapaxes(0, 1)
    # An episode that may have ended at an "achieve" may have succeeded.
    perhaps_over = np.logical_or.accumulate(tube[:, :, finished, HIGH] != 0)
    sure = tube[:, :, failed, LOW] == 1
    sure[1:] &= ~perhaps_over[:-1]
    # A target also fails where an `ensure` does, which is then the cause.
    targets = np.array([r.is_target for r in task.requirements])
    sure[..., targets] &= ~sure[..., ~targets].any(axis=2, keepdims=True)
    for step, box, row in np.argwhere(sure)[:1].tolist():
        requirement, ends = task.requirements[row], tube[step, box, variables][:, [LOW, HIGH]]
        reach = dict(zip(names, map(tuple, ends.tolist()), strict=True))
        start = written_start(task, starts[box].tolist())
        return Impossible(
            requirement,
            step,
            start,
            {n: reach[n] for n in requirement.condition.names() if n in reach},
        )
    return None
