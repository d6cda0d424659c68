"""How far an input is from another action: importance and counterfactuals (Reinfier, C.5.3-4)."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reqward.explain.actions import Actions, Change
from reqward.explain.bracket import Bracket
from reqward.explain.point import Feature, Neighbourhood, inside
from reqward.files import JsonObject
from reqward.query.query import Query, Sum, Var, all_of, compare
from reqward.verify.network.family import QueryFamily, parameter
from reqward.verify.network.optimise import minimise
from reqward.verify.network.solve import TIMED_OUT, with_deadlines

NORMS = {1.0: "L1", 2.0: "L2", math.inf: "L-infinity"}
_FURTHEST = 1000  # the default radius, in units of the input's size or of 1 if that is more


_NEGLIGIBLE = 1e-4  # of the distance: a smaller move is left out of the sentence
_MOST_SHOWN = 6  # moves in the sentence


def nearest(
    point: Neighbourhood,
    features: Sequence[Feature],
    actions: Actions,
    change: Change,
    *,
    norm: float,
    radius: float | None,
    precision: float,
    deadline: float,
) -> Bracket:
    """Bracket the least norm of the features' changes that brings about `change`.

    With one parameter t_f for each feature f, this is

        min |t|   such that   |x_i - at_i| <= scale_f t_f for each input i of f,  and change(N(x)).

    The witness attains the upper end. If there is none within `radius`, that is the lower end.
    """
    if time.monotonic() >= deadline:
        return Bracket(0.0, math.inf, reason=TIMED_OUT)
    policy, at = actions.policy, point.at.tolist()
    within = [
        compare(
            Sum({Var(0, "x", item): sign}, -sign * at[item]),
            "<=",
            parameter(policy, position) * feature.scale,
        )
        for position, feature in enumerate(features)
        for item in feature.items
        for sign in (1.0, -1.0)
    ]
    query = Query(1, all_of([inside(*point.box(features)), *within]), change.formula)
    limit = radius or _FURTHEST * max(
        1.0, *(abs(at[i]) / f.scale for f in features for i in f.items)
    )
    found = minimise(
        QueryFamily(query, policy, len(features), norm), 0.0, limit, precision, deadline
    )
    bracket = Bracket(max(found.lower, 0.0), max(found.upper, 0.0), reason=found.reason)
    if not found.witness:
        return bracket
    [x] = found.witness.x
    return replace(bracket, witness=x, output=actions.given.run(x)[0].tolist())


def sentence(subject: str, bracket: Bracket, change: str, point: Neighbourhood) -> str:
    if bracket.upper == 0:
        return f"{subject} need not change: {change} already."
    if bracket.witness or bracket.reason:
        return bracket.finish_sentence(f"{subject} must change by {bracket} before {change}")
    bounded = np.isfinite([point.low, point.high]).any()
    within = f"{bracket.lower:g}{', within the bounds,' if bounded else ''}"
    return f"{subject} can change by up to {within} and it never happens that {change}."


def _subject(feature: Feature) -> str:
    return feature.name + (f", in units of {feature.scale:.3g}," if feature.scale != 1 else "")


def importance(
    point: Neighbourhood,
    actions: Actions,
    change: Change,
    *,
    radius: float | None,
    precision: float,
    deadline: float,
) -> JsonObject:
    """Find the least change of each feature alone: the smaller, the more it matters."""
    search = partial(nearest, point, norm=1, radius=radius, precision=precision)
    found = [
        (feature, search([feature], actions, change, deadline=until))
        for feature, until in with_deadlines(point.features, deadline)
    ]
    ranked = sorted(found, key=lambda pair: pair[1].upper)
    return {
        **replace(ranked[0][1], lower=min(bracket.lower for _, bracket in found)).to_json(),
        "features": [{"name": f.name, "scale": f.scale, **b.to_json()} for f, b in found],
        "change": change.words,
        "complete": not any(bracket.reason for _, bracket in found),
        "sentences": [sentence(_subject(f), bracket, change.words, point) for f, bracket in ranked],
    }


def counterfactual(
    point: Neighbourhood,
    actions: Actions,
    change: Change,
    *,
    norm: float,
    radius: float | None,
    precision: float,
    deadline: float,
) -> JsonObject:
    """Find the nearest input at which `change` has come about."""
    features = point.features
    found = nearest(
        point,
        features,
        actions,
        change,
        norm=norm,
        radius=radius,
        precision=precision,
        deadline=deadline,
    )
    subject = f"In the {NORMS[norm]} norm, the input" if features[1:] else _subject(features[0])
    sentences, moves = [sentence(subject, found, change.words, point)], {}
    if found.witness:
        steps, ways = np.array(found.witness) - point.at, {}
        for feature in features:
            own = steps[list(feature.items)]
            move = moves[feature.name] = float(np.abs(own).max() if own[1:].size else own[0])
            if abs(move) > _NEGLIGIBLE * found.upper * feature.scale:
                by = f"up to {move:.4g}" if own[1:].size else f"{move:+.4g}"
                ways[f"{feature.name} by {by}"] = -abs(move) / feature.scale
        shown = sorted(ways, key=ways.__getitem__)
        rest = f", and {len(shown) - _MOST_SHOWN} more" if shown[_MOST_SHOWN:] else ""
        sentences += [f"One way: change {', '.join(shown[:_MOST_SHOWN])}{rest}."] if shown else []
    return {
        **found.to_json(),
        "norm": f"{norm:g}",
        "moves": moves,
        "change": change.words,
        "complete": not found.reason,
        "sentences": sentences,
    }
