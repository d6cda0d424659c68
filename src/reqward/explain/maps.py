"""Which action is taken where: along one input, and over two (Reinfier, C.5.1-2)."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.explain.actions import Actions, Change
from reqward.explain.bracket import Bracket, Record
from reqward.explain.distance import nearest
from reqward.explain.point import Feature, Point
from reqward.explain.settings import PRECISION
from reqward.expr.numeric import Array
from reqward.query.query import Atom, Formula, holds, negate
from reqward.verify.network.cells import Cell, paint
from reqward.verify.network.solve import TIMEOUT, sharing

CELLS = 128  # along each axis of a map, by default


def _window(point: Point, features: Sequence[Feature], radius: float) -> Array:
    """An input ranges over its bounds, and where it has none, `radius` from the point."""
    if group := next((f.name for f in features if f.items[1:]), None):
        raise InputError(f'an axis is one input, and "{group}" is a group.', "Use --feature.")
    bounded, near = np.array(point.box(features)), np.array(point.box(features, radius))
    return np.where(np.isfinite(bounded), bounded, near)


def _within(region: Formula, y: Array) -> bool:
    def met(atom: Atom) -> bool:
        excess = sum(c * y[var.item] for var, c in atom.terms) - atom.bound
        return bool(excess < 0 or (excess == 0 and atom.relation == "<="))

    return holds(region, met)


def _witness(actions: Actions, region: Formula, cells: Sequence[Cell]) -> tuple[Any, Any]:
    """Return the middle of the largest cell that onnxruntime puts in the region too."""
    for cell in sorted(cells, key=lambda cell: -np.ptp(cell.box, axis=0).sum())[:5]:
        if _within(region, actions.policy.run(x := cell.box.mean(axis=0))[0]):
            return x.tolist(), actions.given.run(x)[0].tolist()
    return None, None


def _why(deadline: float) -> str:
    late = time.monotonic() >= deadline
    return TIMEOUT if late else "the output stays at or very near the border between two actions"


def intuitiveness(
    point: Point,
    actions: Actions,
    regions: Mapping[str, Formula],
    *,
    radius: float,
    precision: float,
    deadline: float,
) -> Record:
    """A feature is intuitive if, as it grows, the policy never returns to an earlier action.

    Each bracket is of the number of changes, and its witness has an input for each stretch.
    """
    features = [
        _along(point, feature, actions, regions, radius, precision, until)
        for feature, until in sharing(point.features, deadline)
    ]
    answers = [feature["intuitive"] for feature in features]
    busiest = max(features, key=lambda feature: feature["lower"])
    return {
        **{key: busiest[key] for key in ("lower", "witness", "output", "reason")},
        "upper": None if any(feature["reason"] for feature in features) else busiest["upper"],
        "intuitive": False if False in answers else None if None in answers else True,
        "features": features,
        "regions": list(regions),
        "complete": not any(feature["reason"] for feature in features),
        "sentences": [feature.pop("sentence") for feature in features],
    }


def _along(
    point: Point,
    feature: Feature,
    actions: Actions,
    regions: Mapping[str, Formula],
    radius: float,
    precision: float,
    deadline: float,
) -> Record:
    box, item, formulas = _window(point, [feature], radius), feature.items[0], [*regions.values()]
    finest = np.full(len(point.at), precision * feature.scale / 8)
    cells = paint(actions.policy.network, formulas, box, finest, deadline)
    cells.sort(key=lambda cell: cell.box[0, item])
    stretches = []
    for region, run in itertools.groupby(cells, lambda c: -1 if c.regions[1:] else c.regions[0]):
        members = list(run)
        witness, _ = _witness(actions, formulas[region], members) if region >= 0 else (None, None)
        if witness:
            ends = float(members[0].box[0, item]), float(members[-1].box[1, item])
            stretches.append({"action": [*regions][region], "range": ends, "witness": witness})
    marks = [box[0, item], *(end for s in stretches for end in s["range"]), box[1, item]]
    reason = _why(deadline) if max(np.diff(marks)[::2]) > precision * feature.scale else ""
    pairs = [(a, b) for a, b in itertools.pairwise(stretches) if a["action"] != b["action"]]
    changes = [Bracket(a["range"][1], b["range"][0], b["witness"]) for a, b in pairs]
    visits = [*stretches[:1], *(after for _, after in pairs)]
    returns = len({stretch["action"] for stretch in visits}) < len(visits)
    story = [
        f"{visit['action']} until {change}, then"
        for visit, change in zip(visits, changes[:6], strict=False)
    ]
    story += ["more changes"] if changes[6:] else [visit["action"] for visit in visits[-1:]]
    count = Bracket(
        len(changes),
        np.inf if reason else len(changes),
        [s["witness"] for s in visits],
        None,
        reason,
    )
    verdict = "not intuitive" if returns else "undecided" if reason else "intuitive"
    told = " ".join(story) or "nothing is proven"
    return {
        "name": feature.name,
        **count.to_json(),
        "intuitive": False if returns else None if reason else True,
        "range": box[:, item].tolist(),
        "stretches": stretches,
        "breakpoints": [change.to_json() for change in changes],
        "sentence": count.said(
            f"{feature.name} from {box[0, item]:.4g} to {box[1, item]:.4g} is {verdict}: "
            f"{told}{' throughout' * (len(visits) == 1 and not reason)}"
        ),
    }


def _nearest_border(
    point: Point,
    actions: Actions,
    regions: Sequence[Formula],
    precision: float | None,
    deadline: float,
) -> Bracket:
    here = next(region for region in regions if _within(region, actions.policy.network(point.at)))
    elsewhere, halfway = Change(negate(here), ""), (time.monotonic() + deadline) / 2
    return nearest(
        point,
        point.features[:2],
        actions,
        elsewhere,
        norm=2,
        radius=None,
        precision=precision or PRECISION,
        deadline=halfway,
    )


def boundary(
    point: Point,
    actions: Actions,
    regions: Mapping[str, Formula],
    *,
    radius: float,
    precision: float | None,
    deadline: float,
) -> Record:
    """Map the first two features. Bracket each action's share of the map, and, at the top level,
    the L2 distance to the nearest border on it."""
    axes, formulas = point.features[:2], [*regions.values()]
    box, items = _window(point, axes, radius), [feature.items[0] for feature in axes]
    finest = np.ones(len(point.at))
    sides = np.ptp(box[:, items], axis=0)
    finest[items] = [precision * f.scale for f in axes] if precision else sides / CELLS * 1.001
    border = _nearest_border(
        replace(point, low=box[0], high=box[1]), actions, formulas, precision, deadline
    )
    cells = paint(actions.policy.network, formulas, box, finest, deadline)
    areas = np.array([np.prod(np.ptp(cell.box[:, items], axis=0) / sides) for cell in cells])
    coarse = any(c.regions[1:] and np.any(np.ptp(c.box, axis=0) > finest) for c in cells)
    reason = _why(deadline) if coarse else ""
    names = " and ".join(feature.name for feature in axes)
    shares, sentences = [], []
    for region, (name, formula) in enumerate(regions.items()):
        sure = np.array([cell.regions == (region,) for cell in cells])
        maybe = np.array([region in cell.regions for cell in cells])
        witness = _witness(actions, formula, list(itertools.compress(cells, sure)))
        share = Bracket(
            float(areas[sure].sum()), min(float(areas[maybe].sum()), 1), *witness, reason
        )
        shares.append({"name": name, **share.to_json()})
        if maybe.any():
            percent = Bracket(100 * share.lower, 100 * share.upper, reason=reason)
            sentences.append(percent.said(f"{name} on {percent} percent of the map of {names}"))
    if border.witness or border.reason:
        sentences.append(border.said(f"The nearest border is {border} from the input"))
    return {
        **border.to_json(),
        "axes": [
            {"name": feature.name, "range": box[:, item].tolist(), "at": float(point.at[item])}
            for feature, item in zip(axes, items, strict=True)
        ],
        "regions": shares,
        "cells": [
            [*cell.box[:, items].T.ravel().tolist(), None if cell.regions[1:] else cell.regions[0]]
            for cell in cells
        ],
        "complete": not reason and not border.reason,
        "sentences": sentences,
    }
