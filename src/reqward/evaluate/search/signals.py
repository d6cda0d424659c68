"""The numbers by which one episode is nearer to failing than another."""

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

_GRADED = 3  # the fewest distinct margins that can show a way
_LARGEST_SQUARE = 9.0


class Reading(NamedTuple):
    """Of one episode. Less is nearer to a failure."""

    margins: list[float]  # of each claim, which fails at 0
    hints: list[float]  # about each claim, where its margin may hide what happens
    extremes: list[float]  # the return, and each variable's least and negated greatest value


class Signal(NamedTuple):
    """A value for each episode, and that at which one would fail, or is guessed to."""

    values: Array
    failing: float


def with_single_claims(task: Task) -> Task:
    """Return the task with a requirement for each part of a conjunction, since the margin of the
    whole hides all parts but one. The same episodes fail."""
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


def reading(task: Task, episode: Episode) -> Reading:
    """The episode is recorded, and did not fail."""
    assert task.horizon
    columns = zip(
        task.requirements, np.array(episode.state_margins).T, episode.margins, strict=True
    )
    margins, hints = zip(*(_of_claim(*column, task.horizon) for column in columns), strict=True)
    values = np.array(episode.values)
    extremes = [episode.env_return, *values.min(axis=0), *-values.max(axis=0)]
    return Reading([*margins], [*hints], extremes)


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


def signals(readings: list[Reading]) -> list[Signal]:
    """Return the signals that vary, each once. A margin counts as it is and by its rank, which
    shows a faint slope beside a steep one. The extremes stand in for a margin that is a flag's."""
    margins, hints, extremes = (_finite(np.array(part).T) for part in zip(*readings, strict=True))
    flat = any(len(np.unique(values)) < _GRADED for values in margins)
    found = [*_as_they_are(margins), *_ranked(margins), *_ranked(hints)]
    found += _ranked(extremes) if flat else ()
    return [*{signal.values.tobytes(): signal for signal in found}.values()]


def _finite(rows: Array) -> Array:
    """Put the greatest finite value of its row in place of each other one."""
    greatest = np.where(finite := np.isfinite(rows), rows, -math.inf).max(axis=1, keepdims=True)
    return np.where(finite, rows, np.nan_to_num(greatest, neginf=0.0))


def _as_they_are(rows: Array) -> Iterator[Signal]:
    """Yield each margin, and its square, which makes a smooth bowl of a distance's sharp tip. Both
    are in units of the median, and level off so that a few large values do not rule the fit."""
    for values in rows[np.ptp(rows, axis=1) > 0]:
        usual = np.median(values[values > 0]) if values.max() > 0 else 1.0
        yield Signal(np.arcsinh(values / usual), 0.0)
        squares = (values / usual) ** 2
        yield Signal(squares / (1 + squares / _LARGEST_SQUARE), 0.0)


def _ranked(rows: Array) -> Iterator[Signal]:
    """Yield the normal scores of the ranks. A failure is guessed one deviation below the least."""
    for values in rows[np.ptp(rows, axis=1) > 0]:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = (np.cumsum(counts) - counts / 2) / len(values)
        scores = np.array([*map(NormalDist().inv_cdf, shares)])
        yield Signal(scores[places], scores[0] - 1)
