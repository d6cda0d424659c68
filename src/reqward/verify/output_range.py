"""Output reachability: the range of each output over all runs, bracketed from both sides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reqward.policy.file import Policy
from reqward.spec.property import shown_outputs
from reqward.spec.query import TRUE, Query, Sum, Var, compare
from reqward.verify.engine.solve import Finding, solve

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
    for item in range(shown_outputs(policy.network)):
        (least, lower), (most, upper) = (
            _highest(queries, policy, deadline, item, sign, sign * run.y[-1][item])
            for sign in (-1, 1)
        )
        proven = {"lower": -lower, "upper": upper}
        finite = {key: end if math.isfinite(end) else None for key, end in proven.items()}
        ranges.append(finite | {"least_seen": -least, "most_seen": most})
    return ranges


def _highest(
    queries: Sequence[Query], policy: Policy, deadline: float, item: int, sign: int, seen: float
) -> tuple[float, float]:
    """Return the largest value of sign * output that was witnessed, and a proven bound on it."""

    def exceeds(level: float) -> Finding:
        for query in reversed(queries):
            output = Sum({Var(query.depth - 1, "y", item): float(sign)})
            finding = solve(
                replace(query, bad=compare(output, ">", Sum({}, level))), policy, deadline
            )
            if finding.verdict != "proven":
                break
        return finding

    bound, floor, stride = math.inf, seen, PRECISION * (1 + abs(seen))
    while bound - floor > PRECISION * (1 + abs(floor)) and stride < _FAR:
        finding = exceeds(level := min(floor + stride, (floor + bound) / 2))
        if finding.verdict == "proven":
            bound = level
        else:  # an unknown moves the search on, but is never taken for a witness
            if finding.counterexample:
                seen = max(seen, sign * np.array(finding.counterexample.y)[-1, item].item())
            floor, stride = max(seen, level), 4 * stride
    return seen, bound
