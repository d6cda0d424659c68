"""Finds the nearest values of several variables at which a verdict changes."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Callable

import numpy as np

from reqward.evidence.verdict import Verdict
from reqward.explain.bracket import Bracket
from reqward.verify.network.solve import TIMEOUT, Finding

Steps = tuple[float, ...]
_CHECKS = 8  # boxes into which the whole is cut at least, unless it is known to be monotone


def nearest_change(
    decide: Callable[[Steps], Finding],
    before: Verdict,
    spans: Steps,
    monotone: bool,
    *,
    norm: float,
    precision: float,
    deadline: float,
) -> tuple[Bracket, Steps | None]:
    """Halve boxes of steps from 0 to `spans`, the nearest first. Also return the best steps.

    A box is cleared if its far corner still has the verdict `before`, which takes it that a
    changed verdict never changes back as the steps grow.
    """

    def size(steps: Steps) -> float:
        return float(np.linalg.norm(steps, norm))

    boxes = [(0.0, (0.0,) * len(spans), spans, 1)]
    best: Steps | None = None
    upper, stuck, reason = math.inf, math.inf, TIMEOUT  # stuck: the nearest undecided small box
    while boxes and boxes[0][0] < min(upper - precision, stuck) and time.monotonic() < deadline:
        near, low, high, parts = heapq.heappop(boxes)
        finding, small = decide(high), size(high) - near <= precision / 4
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
        heapq.heappush(boxes, (near, low, lower_high, 2 * parts))
        heapq.heappush(boxes, (size(upper_low), upper_low, high, 2 * parts))
    lower = min(stuck, upper, boxes[0][0] if boxes else size(spans))
    settled = upper - lower <= precision or (not boxes and stuck == math.inf)
    run = decide(best).counterexample if best else None
    return Bracket.of_run(lower, upper, run, "" if settled else reason), best
