"""Output reachability: the range of each output over all runs, bracketed from both sides."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reqward.policy.file import Policy
from reqward.query.problem import UnsupportedError
from reqward.query.property import shown_outputs
from reqward.query.query import TRUE, Query, Sum, Var, compare
from reqward.records import finite_or_none
from reqward.verify.network.family import QueryFamily, parameter
from reqward.verify.network.optimise import AIM, Optimum, minimise
from reqward.verify.network.solve import solve, with_deadlines

PRECISION = 1e-3  # times 1 + |value|
_LEAST_TIME = 1  # seconds, to find any run at all
_FAR = 1e12  # no output is searched for below minus this


def output_ranges(
    queries: Sequence[Query], policy: Policy, deadline: float
) -> list[dict[str, float | None]] | None:
    """Range over the last step of each query's runs. Every output stays within `lower` and
    `upper` (None if no bound was proven), and comes as far as `least_seen` and `most_seen`."""
    ranges: list[dict[str, float | None]] = []
    for item, until in with_deadlines(range(shown_outputs(policy.network)), deadline):
        least, most = (
            least_output(queries, policy, item, sign, PRECISION, end, PRECISION)
            for sign, end in with_deadlines((1, -1), until)
        )
        if not least.witness or not most.witness:
            return None
        proven = {"lower": finite_or_none(least.lower), "upper": finite_or_none(-most.lower)}
        ranges.append(proven | {"least_seen": least.upper, "most_seen": -most.upper})
    return ranges


def least_output(
    queries: Sequence[Query],
    policy: Policy,
    item: int,
    sign: int,
    precision: float,
    deadline: float,
    share: float = 0.0,
) -> Optimum:
    """Minimise sign * output at the last step of the runs that meet any query's precondition."""
    any_run = solve(
        replace(queries[0], bad=TRUE), policy, max(deadline, time.monotonic() + _LEAST_TIME)
    )
    if not (run := any_run.counterexample):
        return Optimum(reason=any_run.reason)
    real = policy.network.with_head(np.array(run.x))[-1, item]
    best = Optimum(math.inf, max(sign * run.y[-1][item], sign * float(real)), run)
    for query, until in with_deadlines(queries[::-1], deadline):
        output = Sum({Var(query.depth - 1, "y", item): float(sign)})
        below = replace(query, bad=compare(output, "<=", parameter(policy)))
        try:
            high = best.upper - AIM * precision
            found = minimise(QueryFamily(below, policy), -_FAR, high, precision, until, share)
        except UnsupportedError as error:
            return replace(best, lower=-math.inf, reason=str(error))
        better, lower = found if found.witness else best, min(found.lower, best.lower)
        best = replace(better, lower=lower, reason=found.reason or best.reason)
    return best
