"""How far the output can move (Reinfier, Eq. 2 and 16)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from reqward.explain.bracket import Bracket
from reqward.explain.scores import scores
from reqward.policy.file import Policy
from reqward.spec.query import Query, Sum, Var, all_of, any_of, compare
from reqward.verify.engine.family import Family, parameter
from reqward.verify.engine.optimise import minimise


def largest_change(
    policy: Policy,
    at: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    precision: float,
    deadline: float,
    outputs: Sequence[int] | None = None,
) -> Bracket:
    """Bracket max |N(x) - N(at)| over low <= x <= high, and over `outputs` (by default all).

    The box must hold `at`, perhaps on a face. The witness attains the lower end. A final ArgMax
    or Softmax is left off, and `deadline` is a value of `time.monotonic()`.
    """
    policy, point = scores(policy), np.asarray(at, float)
    [before] = policy.network.with_head(point[None]).tolist()
    box = [
        compare(Sum({Var(0, "x", item): 1.0}), relation, Sum({}, end))
        for relation, ends in ((">=", low), ("<=", high))
        for item, end in enumerate(np.asarray(ends, float).tolist())
    ]
    # The level is minus the change.
    moved = [
        compare(Sum({Var(0, "y", item): sign}, -sign * before[item]), "<=", parameter(policy))
        for item in (range(len(before)) if outputs is None else outputs)
        for sign in (1.0, -1.0)
    ]
    family = Family(Query(1, all_of(box), any_of(moved)), policy)
    found = minimise(family, -math.inf, -0.9 * precision, precision, deadline)
    if not found.witness or found.upper > 0:
        return Bracket(
            0.0, -found.lower, point.tolist(), policy.run(point)[0].tolist(), found.reason
        )
    return Bracket(-found.upper, -found.lower, found.witness.x[0], found.witness.y[0], found.reason)
