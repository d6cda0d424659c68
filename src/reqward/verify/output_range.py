"""Output reachability: the range of each output over all runs, bracketed from both sides."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from reqward.policy.file import Policy
from reqward.spec.problem import UnsupportedError
from reqward.spec.property import shown_outputs
from reqward.spec.query import TRUE, Query, Sum, Var, compare
from reqward.verify.engine.family import Family, parameter
from reqward.verify.engine.optimise import minimise
from reqward.verify.engine.solve import solve

PRECISION = 1e-3  # times 1 + |value|
_FAR = 1e12


def output_ranges(
    queries: Sequence[Query], policy: Policy, deadline: float
) -> list[dict[str, float | None]] | None:
    """Range over the last step of each query's runs. Every output stays within `lower` and
    `upper` (None if no bound was proven), and comes as far as `least_seen` and `most_seen`."""
    if not (run := solve(replace(queries[0], bad=TRUE), policy, deadline).counterexample):
        return None
    ranges: list[dict[str, float | None]] = []
    count = shown_outputs(policy.network)
    for item in range(count):
        ends: dict[str, float | None] = {}
        for sign, proven, seen in ((1, "lower", "least_seen"), (-1, "upper", "most_seen")):
            left = 2 * (count - item) - (sign < 0)
            until = time.monotonic() + (deadline - time.monotonic()) / min(left, 3)
            bound, reached = _least(queries, policy, until, item, sign, sign * run.y[-1][item])
            ends |= {proven: sign * bound if math.isfinite(bound) else None, seen: sign * reached}
        ranges.append(ends)
    return ranges


def _least(
    queries: Sequence[Query], policy: Policy, deadline: float, item: int, sign: int, seen: float
) -> tuple[float, float]:
    """Return a proven bound on sign * output, and its least value that was witnessed."""
    bound = math.inf
    for query in reversed(queries):
        output = Sum({Var(query.depth - 1, "y", item): float(sign)})
        lowered = replace(query, bad=compare(output, "<=", parameter(policy)))
        try:
            high = seen - PRECISION / 2
            found = minimise(Family(lowered, policy), -_FAR, high, PRECISION, deadline, PRECISION)
        except UnsupportedError:
            return -math.inf, seen
        bound, seen = min(bound, found.lower), min(seen, found.upper)
    return bound, seen
