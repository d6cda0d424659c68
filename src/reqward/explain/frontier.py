"""Finds the nearest values of several variables at which a verdict changes."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reqward.evidence.verdict import Verdict
from reqward.explain.bracket import Bracket
from reqward.verify.network.solve import TIMED_OUT, QueryResult

Steps = tuple[float, ...]  # how far each variable has grown
_CHECKS = 8  # boxes into which the whole is cut at least, unless it is known to be monotone


_FINEST = 4  # a box is not cut once it spans less than the precision over this


class _QueuedBox(NamedTuple):
    """A box of steps. The queue is ordered by the first field."""

    near: float  # the norm of `low`
    low: Steps
    high: Steps
    parts: int  # it is one of so many equal parts of the whole


def nearest_change(
    decide: Callable[[Steps], QueryResult],
    before: Verdict,
    spans: Steps,
    monotone: bool,
    *,
    norm: float,
    precision: float,
    deadline: float,
) -> tuple[Bracket, Steps | None]:
    """Bracket the least norm of steps in [0, spans] at which the verdict is no longer `before`.

    This is best-first branch and bound. A box is pruned if its far corner still has the verdict
    `before`, which assumes that a changed verdict never changes back as the steps grow. The lower
    end is the least norm in any box that is left. The steps that attain the upper end come second.
    """

    def size(steps: Steps) -> float:
        return float(np.linalg.norm(steps, norm))

    boxes = [_QueuedBox(0.0, (0.0,) * len(spans), spans, 1)]
    best: Steps | None = None
    upper, stuck, reason = math.inf, math.inf, TIMED_OUT  # stuck: the nearest undecided small box
    while boxes and boxes[0].near < min(upper - precision, stuck) and time.monotonic() < deadline:
        near, low, high, parts = heapq.heappop(boxes)
        finding, small = decide(high), size(high) - near <= precision / _FINEST
        if finding.verdict == before and (monotone or small or parts >= _CHECKS):
            continue
        if finding.verdict not in (before, "unknown") and size(high) < upper:
            upper, best = size(high), high
        if small:
            stuck, reason = near, finding.reason
            continue
        axis = int(np.argmax(np.subtract(high, low)))
        middle = (low[axis] + high[axis]) / 2
        upper_low, lower_high = ((*end[:axis], middle, *end[axis + 1 :]) for end in (low, high))
        heapq.heappush(boxes, _QueuedBox(near, low, lower_high, 2 * parts))
        heapq.heappush(boxes, _QueuedBox(size(upper_low), upper_low, high, 2 * parts))
    lower = min(stuck, upper, boxes[0].near if boxes else size(spans))
    settled = upper - lower <= precision or (not boxes and stuck == math.inf)
    run = decide(best).counterexample if best else None
    return Bracket.of_run(lower, upper, run, "" if settled else reason), best
