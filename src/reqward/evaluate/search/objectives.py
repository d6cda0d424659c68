"""The objectives that the search minimises: measures of how near an episode comes to failing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from reqward.evaluate.episode import Episode
from reqward.expr.numeric import Array
from reqward.expr.tree import Expr, call
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_GRADED = 3  # the fewest distinct values with which a margin is of use by itself
_LARGEST_SQUARE = 9.0  # where a squared margin levels off, in units of the squared median


class Closeness(NamedTuple):
    """How near one episode came to failing. In every entry, less is nearer."""

    margins: list[float]  # of each claim, which fails at 0
    hints: list[float]  # for each claim: a late margin, or the time to spare
    extremes: list[float]  # the return, and each variable's least and negated greatest value


class Objective(NamedTuple):
    """A value for each episode played, and the value at which one would fail, or is guessed to."""

    values: Array
    failing: float


def with_single_claims(task: Task) -> Task:
    """Return the task with a requirement for each part of a conjunction.

    The margin of the whole would hide all parts but one. The same episodes fail.
    """
    parts = [
        replace(r, text=f"{position}.{number}", condition=part)
        for position, r in enumerate(task.requirements)
        if r.kind != "encourage"
        for number, part in enumerate([r.condition] if r.kind == "achieve" else _parts(r.condition))
    ]
    return replace(task, requirements=tuple(parts))


def _parts(condition: Expr) -> list[Expr]:
    if condition.op == "and":
        return [part for arg in condition.args for part in _parts(arg)]
    if condition.op == "not" and condition.args[0].op == "or":
        return [part for arg in condition.args[0].args for part in _parts(call("not", arg))]
    return [condition]


def closeness(task: Task, episode: Episode) -> Closeness:
    """Return the closeness of an episode that was recorded, and did not fail."""
    assert task.horizon
    columns = zip(
        task.requirements, np.array(episode.state_margins).T, episode.margins, strict=True
    )
    margins, hints = zip(*(_of_claim(*column, task.horizon) for column in columns), strict=True)
    values = np.array(episode.values)
    extremes = [episode.env_return, *values.min(axis=0), *-values.max(axis=0)]
    return Closeness([*margins], [*hints], extremes)


def _of_claim(
    claim: Requirement, states: Array, margin: float, horizon: int
) -> tuple[float, float]:
    """Return the margin and the hint, from the margins in the `states`."""
    if claim.kind == "ensure":  # the start often has the least margin, and says little
        return margin, float(states[len(states) // 2 :].min())
    due = horizon if claim.deadline is None else min(claim.deadline, horizon)
    spare = due - float(np.flatnonzero(states < 0).max(initial=-1))
    # An `achieve` ends the episode as soon as it holds, so only the time to spare tells.
    return (spare, spare) if claim.kind == "achieve" else (margin, spare)


def objectives(closenesses: list[Closeness]) -> list[Objective]:
    """Return the distinct objectives that vary over the episodes.

    A margin counts by its value and by its rank, which shows a faint slope beside a steep one. If
    some margin takes hardly any values, as that of a flag, the variables' extremes are added.
    """
    margins, hints, extremes = (
        _finite(np.array(part).T) for part in zip(*closenesses, strict=True)
    )
    flat = any(len(np.unique(values)) < _GRADED for values in margins)
    found = [*_scaled(margins), *_ranked(margins), *_ranked(hints)]
    found += _ranked(extremes) if flat else ()
    return [*{objective.values.tobytes(): objective for objective in found}.values()]


def _finite(rows: Array) -> Array:
    """Replace each entry that is not finite by the greatest finite one of its row."""
    greatest = np.where(finite := np.isfinite(rows), rows, -math.inf).max(axis=1, keepdims=True)
    return np.where(finite, rows, np.nan_to_num(greatest, neginf=0.0))


def _scaled(rows: Array) -> Iterator[Objective]:
    """Yield asinh(m), and m^2 / (1 + m^2 / 9), for each margin m in units of its median.

    The square smooths the sharp tip of a distance. Both flatten, so that a few large values do not
    dominate the fit.
    """
    for values in rows[np.ptp(rows, axis=1) > 0]:
        usual = np.median(values[values > 0]) if values.max() > 0 else 1.0
        yield Objective(np.arcsinh(values / usual), 0.0)
        squares = (values / usual) ** 2
        yield Objective(squares / (1 + squares / _LARGEST_SQUARE), 0.0)


def _ranked(rows: Array) -> Iterator[Objective]:
    """Yield the normal scores of the ranks. A failure is guessed one deviation below the least."""
    for values in rows[np.ptp(rows, axis=1) > 0]:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = (np.cumsum(counts) - counts / 2) / len(values)
        scores = np.array([*map(NormalDist().inv_cdf, shares)])
        yield Objective(scores[places], scores[0] - 1)
