"""How far the output can move (Reinfier, Eq. 2 and 16)."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from reqward.explain.actions import Actions
from reqward.explain.bracket import Bracket
from reqward.explain.point import Neighbourhood, inside
from reqward.explain.scores import scores
from reqward.files import JsonObject
from reqward.policy.file import Policy
from reqward.query.query import Query, Sum, Var, any_of, compare
from reqward.verify.network.family import QueryFamily, parameter
from reqward.verify.network.optimise import minimise
from reqward.verify.network.solve import TIMED_OUT, with_deadlines

_LEAST_CHANGE = 0.9  # of the precision: a smaller change is not searched for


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
    if time.monotonic() >= deadline:
        return Bracket(0.0, math.inf, reason=TIMED_OUT)
    policy, point = scores(policy), np.asarray(at, float)
    [before] = policy.network.with_head(point[None]).tolist()
    box = inside(np.asarray(low, float), np.asarray(high, float))
    # Minimise t such that +-(y_i - before_i) <= t for some output i and sign. The least t is minus
    # the largest change.
    moved = [
        compare(Sum({Var(0, "y", item): sign}, -sign * before[item]), "<=", parameter(policy))
        for item in (range(len(before)) if outputs is None else outputs)
        for sign in (1.0, -1.0)
    ]
    family = QueryFamily(Query(1, box, any_of(moved)), policy)
    found = minimise(family, -math.inf, -_LEAST_CHANGE * precision, precision, deadline)
    if not found.witness or found.upper > 0:
        return Bracket(
            0.0, -found.lower, point.tolist(), policy.run(point)[0].tolist(), found.reason
        )
    return Bracket(-found.upper, -found.lower, found.witness.x[0], found.witness.y[0], found.reason)


def sensitivity(
    point: Neighbourhood, actions: Actions, *, radius: float, precision: float, deadline: float
) -> JsonObject:
    """Let each feature alone change by up to `radius`. The top-level bracket is the largest."""
    search = partial(
        largest_change, actions.policy, point.at, precision=precision, outputs=actions.outputs
    )
    found = [
        (feature, search(*point.box([feature], radius), deadline=until))
        for feature, until in with_deadlines(point.features, deadline)
    ]
    ranked = sorted(found, key=lambda pair: -pair[1].lower)
    return {
        **replace(ranked[0][1], upper=max(bracket.upper for _, bracket in found)).to_json(),
        "radius": radius,
        "features": [{"name": f.name, "scale": f.scale, **b.to_json()} for f, b in found],
        "complete": not any(bracket.reason for _, bracket in found),
        "sentences": [
            b.finish_sentence(
                f"A change of up to {radius * f.scale:.4g} in {f.name} "
                f"can move {actions.subject} by {b}"
            )
            for f, b in ranked
        ],
    }
