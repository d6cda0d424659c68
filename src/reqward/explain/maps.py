"""Which action is taken where: along one input, and over two (Reinfier, C.5.1-2)."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.explain.actions import Actions
from reqward.explain.bracket import Bracket, Record
from reqward.explain.point import Feature, Point
from reqward.expr.curves import Array
from reqward.spec.query import Atom, Formula, holds
from reqward.verify.engine.cells import Cell, paint
from reqward.verify.engine.solve import TIMEOUT, sharing

CELLS = 128  # along each axis of a map, by default


def _window(point: Point, features: Sequence[Feature], radius: float) -> Array:
    """An input ranges over its bounds, and where it has none, `radius` from the point."""
    if group := next((f.name for f in features if f.items[1:]), None):
        raise InputError(f'an axis is one input, and "{group}" is a group.', "Use --feature.")
    bounded, near = np.array(point.box(features)), np.array(point.box(features, radius))
    return np.where(np.isfinite(bounded), bounded, near)


def _witness(actions: Actions, region: Formula, cells: Sequence[Cell]) -> tuple[Any, Any]:
    """Return the middle of the largest cell that onnxruntime puts in the region too."""
    for cell in sorted(cells, key=lambda cell: -np.ptp(cell.box, axis=0).sum())[:5]:
        [y] = actions.policy.run(x := cell.box.mean(axis=0))

        def met(atom: Atom, y: Array = y) -> bool:
            return bool(sum(c * y[var.item] for var, c in atom.terms) <= atom.bound)

        if holds(region, met):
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
    """A feature is intuitive if, as it grows, the policy never returns to an earlier action."""
    features = [
        _along(point, feature, actions, regions, radius, precision, until)
        for feature, until in sharing(point.features, deadline)
    ]
    answers = [feature["intuitive"] for feature in features]
    return {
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
    story = [f"{s['action']}" for s in visits[:1]] + [
        f"from {change} on, {after['action']}"
        for change, after in zip(changes[:6], visits[1:], strict=False)
    ]
    count = Bracket(
        len(changes),
        np.inf if reason else len(changes),
        [s["witness"] for s in visits],
        None,
        reason,
    )
    verdict = "not intuitive" if returns else "undecided" if reason else "intuitive"
    told = "; ".join(story + ["and so on"] * bool(changes[6:])) or "nothing is proven"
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


def boundary(
    point: Point,
    actions: Actions,
    regions: Mapping[str, Formula],
    *,
    radius: float,
    precision: float | None,
    deadline: float,
) -> Record:
    """Map the first two features. Each action's share of the map is bracketed."""
    axes, formulas = point.features[:2], [*regions.values()]
    box, items = _window(point, axes, radius), [feature.items[0] for feature in axes]
    finest = np.ones(len(point.at))
    sides = np.ptp(box[:, items], axis=0)
    finest[items] = [precision * f.scale for f in axes] if precision else sides / CELLS * 1.001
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
    return {
        "axes": [
            {"name": feature.name, "range": box[:, item].tolist(), "at": float(point.at[item])}
            for feature, item in zip(axes, items, strict=True)
        ],
        "regions": shares,
        "cells": [
            [*cell.box[:, items].T.ravel().tolist(), None if cell.regions[1:] else cell.regions[0]]
            for cell in cells
        ],
        "complete": not reason,
        "sentences": sentences,
    }
