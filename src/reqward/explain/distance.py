"""How far an input is from another action: importance and counterfactuals (Reinfier, C.5.3-4)."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reqward.explain.actions import Actions, Change
from reqward.explain.bracket import Bracket, Record
from reqward.explain.point import Feature, Point, inside
from reqward.query.query import Query, Sum, Var, all_of, compare
from reqward.verify.network.family import Family, parameter
from reqward.verify.network.optimise import minimise
from reqward.verify.network.solve import TIMEOUT, sharing

NORMS = {1.0: "L1", 2.0: "L2", math.inf: "L-infinity"}
_FURTHEST = 1000  # times the input's own size


def nearest(
    point: Point,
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

    The witness attains the upper end. If there is none within `radius`, that is the lower end.
    """
    if time.monotonic() >= deadline:
        return Bracket(0.0, math.inf, reason=TIMEOUT)
    policy, at = actions.policy, point.at.tolist()
    walls = [
        compare(
            Sum({Var(0, "x", item): sign}, -sign * at[item]),
            "<=",
            parameter(policy, position) * feature.scale,
        )
        for position, feature in enumerate(features)
        for item in feature.items
        for sign in (1.0, -1.0)
    ]
    query = Query(1, all_of([inside(*point.box(features)), *walls]), change.formula)
    limit = radius or _FURTHEST * max(
        1.0, *(abs(at[i]) / f.scale for f in features for i in f.items)
    )
    found = minimise(Family(query, policy, len(features), norm), 0.0, limit, precision, deadline)
    bracket = Bracket(max(found.lower, 0.0), max(found.upper, 0.0), reason=found.reason)
    if not found.witness:
        return bracket
    [x] = found.witness.x
    return replace(bracket, witness=x, output=actions.given.run(x)[0].tolist())


def sentence(subject: str, bracket: Bracket, change: str, point: Point) -> str:
    if bracket.upper == 0:
        return f"{subject} need not change: {change} already."
    if bracket.witness or bracket.reason:
        return bracket.said(f"{subject} must change by {bracket} before {change}")
    bounded = np.isfinite([point.low, point.high]).any()
    within = f"{bracket.lower:g}{', within the bounds,' * bool(bounded)}"
    return f"{subject} can change by up to {within} and it never happens that {change}."


def _subject(feature: Feature) -> str:
    return feature.name + (f", in units of {feature.scale:.3g}," if feature.scale != 1 else "")


def importance(
    point: Point,
    actions: Actions,
    change: Change,
    *,
    radius: float | None,
    precision: float,
    deadline: float,
) -> Record:
    """Find the least change of each feature alone. The smaller it is, the more that matters."""
    found = [
        (
            f,
            nearest(
                point,
                [f],
                actions,
                change,
                norm=1,
                radius=radius,
                precision=precision,
                deadline=end,
            ),
        )
        for f, end in sharing(point.features, deadline)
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
    point: Point,
    actions: Actions,
    change: Change,
    *,
    norm: float,
    radius: float | None,
    precision: float,
    deadline: float,
) -> Record:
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
            if abs(move) > 1e-4 * found.upper * feature.scale:
                by = f"up to {move:.4g}" if own[1:].size else f"{move:+.4g}"
                ways[f"{feature.name} by {by}"] = -abs(move) / feature.scale
        shown = sorted(ways, key=ways.__getitem__)
        rest = f", and {len(shown) - 6} more" if shown[6:] else ""
        sentences += [f"One way: change {', '.join(shown[:6])}{rest}."] if shown else []
    return {
        **found.to_json(),
        "norm": f"{norm:g}",
        "moves": moves,
        "change": change.words,
        "complete": not found.reason,
        "sentences": sentences,
    }
