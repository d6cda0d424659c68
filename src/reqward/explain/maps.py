"""Which action is taken where: along one input, and over two (Reinfier, C.5.1-2)."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from reqward.errors import InputError
from reqward.explain.actions import Actions, Change
from reqward.explain.bracket import Bracket
from reqward.explain.distance import nearest
from reqward.explain.point import Feature, Neighbourhood
from reqward.explain.settings import PRECISION
from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.query.query import Atom, Formula, holds, negate
from reqward.verify.network.cells import OutputCell, partition
from reqward.verify.network.solve import TIMED_OUT, with_deadlines

CELLS = 128  # along each axis of a map, by default
_CELL_SLACK = 1.001  # on their width, so that rounding does not cause one more cut
_FINER = 8  # cells along one input are this many times finer than the precision
_WITNESS_TRIES = 5  # cells, the largest first
_MOST_TOLD = 6  # changes of action in a sentence
_UNDECIDED = -1  # in place of a cell's region, where several are left


class _ActionRange(TypedDict):
    """A range of one input on which the action is proven to be the same."""

    action: str
    range: tuple[float, float]
    witness: list[float]


def _window(point: Neighbourhood, features: Sequence[Feature], radius: float) -> Array:
    """Return the box to map, as (low or high, input).

    An input ranges over its bounds, and where it has none, to `radius` from the point.
    """
    if group := next((f.name for f in features if f.items[1:]), None):
        raise InputError(f'an axis is one input, and "{group}" is a group.', "Use --feature.")
    bounded, near = np.array(point.box(features)), np.array(point.box(features, radius))
    return np.where(np.isfinite(bounded), bounded, near)


def _within(region: Formula, y: Array) -> bool:
    def met(atom: Atom) -> bool:
        excess = sum(c * y[var.item] for var, c in atom.terms) - atom.bound
        return bool(excess < 0 or (excess == 0 and atom.relation == "<="))

    return holds(region, met)


def _witness(
    actions: Actions, region: Formula, cells: Sequence[OutputCell]
) -> tuple[list[float], list[float]] | tuple[None, None]:
    """Return an input in the region, and its output, or Nones if there is none.

    It is the middle of the largest cell that onnxruntime puts in the region too.
    """
    for cell in sorted(cells, key=lambda cell: -np.ptp(cell.box, axis=0).sum())[:_WITNESS_TRIES]:
        if _within(region, actions.policy.run(x := cell.box.mean(axis=0))[0]):
            return x.tolist(), actions.given.run(x)[0].tolist()
    return None, None


def _why(deadline: float) -> str:
    late = time.monotonic() >= deadline
    return TIMED_OUT if late else "the output stays at or very near the border between two actions"


def intuitiveness(
    point: Neighbourhood,
    actions: Actions,
    regions: Mapping[str, Formula],
    *,
    radius: float,
    precision: float,
    deadline: float,
) -> JsonObject:
    """A feature is intuitive if, as it grows, the policy never returns to an earlier action.

    Each bracket is of the number of changes, and its witness has an input for each stretch.
    """
    features = [
        _along(point, feature, actions, regions, radius, precision, until)
        for feature, until in with_deadlines(point.features, deadline)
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
    point: Neighbourhood,
    feature: Feature,
    actions: Actions,
    regions: Mapping[str, Formula],
    radius: float,
    precision: float,
    deadline: float,
) -> JsonObject:
    """Find the actions along one feature, and bracket how often they change."""
    box, item, formulas = _window(point, [feature], radius), feature.items[0], [*regions.values()]
    finest = np.full(len(point.at), precision * feature.scale / _FINER)
    cells = partition(actions.policy.network, formulas, box, finest, deadline)
    cells.sort(key=lambda cell: cell.box[0, item])
    stretches: list[_ActionRange] = []
    for region, run in itertools.groupby(
        cells, lambda c: _UNDECIDED if c.regions[1:] else c.regions[0]
    ):
        if region == _UNDECIDED:
            continue
        members = list(run)
        witness, _ = _witness(actions, formulas[region], members)
        if witness:
            ends = float(members[0].box[0, item]), float(members[-1].box[1, item])
            stretches.append({"action": [*regions][region], "range": ends, "witness": witness})
    # Every other interval between these marks is a gap, in which the action is not known.
    marks = [box[0, item], *(end for s in stretches for end in s["range"]), box[1, item]]
    reason = _why(deadline) if max(np.diff(marks)[::2]) > precision * feature.scale else ""
    pairs = [(a, b) for a, b in itertools.pairwise(stretches) if a["action"] != b["action"]]
    changes = [Bracket(a["range"][1], b["range"][0], b["witness"]) for a, b in pairs]
    visits = [*stretches[:1], *(after for _, after in pairs)]
    returns = len({stretch["action"] for stretch in visits}) < len(visits)
    story = [
        f"{visit['action']} until {change}, then"
        for visit, change in zip(visits, changes[:_MOST_TOLD], strict=False)
    ]
    story += (
        ["more changes"] if changes[_MOST_TOLD:] else [visit["action"] for visit in visits[-1:]]
    )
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
        "sentence": count.finish_sentence(
            f"{feature.name} from {box[0, item]:.4g} to {box[1, item]:.4g} is {verdict}: "
            f"{told}{' throughout' if len(visits) == 1 and not reason else ''}"
        ),
    }


def _nearest_border(
    point: Neighbourhood,
    actions: Actions,
    regions: Sequence[Formula],
    precision: float | None,
    deadline: float,
) -> Bracket:
    """Bracket the L2 distance to another region over the first two features, in half the time."""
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
    point: Neighbourhood,
    actions: Actions,
    regions: Mapping[str, Formula],
    *,
    radius: float,
    precision: float | None,
    deadline: float,
) -> JsonObject:
    """Map the actions over the first two features.

    An action's share of the map lies between the area of the cells that are proven to have it, and
    that of the cells where it is not ruled out. The top-level bracket is of the L2 distance to the
    nearest border on the map.
    """
    axes, formulas = point.features[:2], [*regions.values()]
    box, items = _window(point, axes, radius), [feature.items[0] for feature in axes]
    finest = np.ones(len(point.at))
    sides = np.ptp(box[:, items], axis=0)
    finest[items] = (
        [precision * f.scale for f in axes] if precision else sides / CELLS * _CELL_SLACK
    )
    border = _nearest_border(
        replace(point, low=box[0], high=box[1]), actions, formulas, precision, deadline
    )
    cells = partition(actions.policy.network, formulas, box, finest, deadline)
    areas = np.array([np.prod(np.ptp(cell.box[:, items], axis=0) / sides) for cell in cells])
    coarse = any(c.regions[1:] and np.any(np.ptp(c.box, axis=0) > finest) for c in cells)
    reason = _why(deadline) if coarse else ""
    names = " and ".join(feature.name for feature in axes)
    shares, sentences = [], []
    for region, (name, formula) in enumerate(regions.items()):
        sure = np.array([cell.regions == (region,) for cell in cells])
        maybe = np.array([region in cell.regions for cell in cells])
        witness, output = _witness(actions, formula, list(itertools.compress(cells, sure)))
        share = Bracket(
            float(areas[sure].sum()), min(float(areas[maybe].sum()), 1), witness, output, reason
        )
        shares.append({"name": name, **share.to_json()})
        if maybe.any():
            percent = Bracket(100 * share.lower, 100 * share.upper, reason=reason)
            sentences.append(
                percent.finish_sentence(f"{name} on {percent} percent of the map of {names}")
            )
    if border.witness or border.reason:
        sentences.append(border.finish_sentence(f"The nearest border is {border} from the input"))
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
