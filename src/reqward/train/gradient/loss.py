"""The loss of a loop's episodes, or of the bounds on them, and its derivatives.

It follows HPRS's order of safety, target and comfort. Margins are in their atoms' units, in which
each is 1 at the goal. A shortfall d costs log(1 + d^2), so that a run that is lost drowns no other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reqward.expr.numeric import Array
from reqward.train.gradient.atoms import COMFORT, SAFETY, TARGET, Atom

FAR = 1e4  # the worst margin that is told from one that is lost
_WEIGHTS = {SAFETY: 30.0, TARGET: 10.0, COMFORT: 1.0}
_SPARE = {SAFETY: 0.25, TARGET: 0.5, COMFORT: 0.2}  # the margin that is asked for
_GUIDE = 0.3  # the weight of being near the target early
_HELD = 0.1  # the last share of an episode, on which a `conquer` is asked to hold

Arrival = Literal["held", "together", "any"]
"""When runs are asked to be in the target: at the end; all at one step, as a proof needs of the
runs from one box; or each at a step of its own."""


@dataclass(frozen=True)
class Loss:
    values: Array  # of each episode
    derivatives: Array  # by the margins
    room: Array  # (atom, episode): the margin that decides it


class Excuses:
    """Gives each atom that has one its margin max(excuse(t - T), f(t - T), ..., f(t)), for its
    window T. That is the robustness of a response. The `rows` are the atoms' margins f, and then
    the excuses."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        self._count = len(atoms)
        self._windows = {place: atom.window for place, atom in enumerate(atoms) if atom.excuse}
        self.rows = [*range(len(atoms)), *self._windows]  # the atom of each

    def __call__(self, rows: Array) -> tuple[Array, Any]:
        """Return the margins, and where each came from: as its step and its row."""
        margins = rows[:, : self._count].copy() if self._windows else rows
        sources, steps = {}, np.arange(len(rows))[:, None]
        for row, (atom, window) in enumerate(self._windows.items(), self._count):
            first = np.maximum(steps - window, 0)
            own = np.pad(rows[:, atom], ((window, 0), (0, 0)), constant_values=-np.inf)
            best = steps - window + sliding_window_view(own, window + 1, axis=0).argmax(axis=2)
            answer = np.take_along_axis(rows[:, atom], np.maximum(best, 0), 0)
            excuse = np.where(steps < window, FAR, rows[first[:, 0], row])
            margins[:, atom], excused = np.maximum(answer, excuse), excuse > answer
            sources[atom] = (
                np.where(excused, first, np.maximum(best, 0)),
                np.where(excused, row, atom),
            )
        return margins, sources

    def back(self, derivatives: Array, sources: Any) -> Array:
        """Return the derivatives by the rows, given those by the margins."""
        if not sources:
            return derivatives
        by_rows = np.pad(derivatives, ((0, 0), (0, len(sources)), (0, 0)))
        by_rows[:, [*sources]] = 0
        for atom, places in sources.items():
            np.add.at(by_rows, (*places, np.arange(by_rows.shape[2])), derivatives[:, atom])
        return by_rows


class RequirementLoss:
    """Takes margins as (step, atom, episode). Its public attributes may be changed."""

    def __init__(self, atoms: Sequence[Atom], horizon: int) -> None:
        ranks = np.array([atom.rank for atom in atoms], int)
        self.target, self.comfort = (np.flatnonzero(ranks == rank) for rank in (TARGET, COMFORT))
        self.claimed = ranks != COMFORT
        self._visits = [place for place, atom in enumerate(atoms) if atom.visit]
        self._ranks = [TARGET if atom.visit else atom.rank for atom in atoms]
        self.reset()
        self.ends_early = any(atom.requirement.kind == "achieve" for atom in atoms)
        deadlines = [atom.requirement.deadline for atom in atoms]
        self._due = min((x for x in deadlines if x is not None), default=horizon)
        self._horizon = int(self._due) if self.ends_early else horizon
        self.arrival: Arrival = "together" if self.ends_early else "held"
        self.guide, self.approach = _GUIDE, 0.0  # the second weighs each run's closest approach
        self._windows = np.reshape([atom.requirement.steps for atom in atoms], (-1, 2)).T

    def reset(self) -> None:
        self.weights, self.spare = (
            np.array([x[r] for r in self._ranks]) for x in (_WEIGHTS, _SPARE)
        )

    def applies(self, rows: int) -> Any:
        """Return (step, atom, 1) whether each atom's window is open."""
        steps = np.arange(rows)[:, None]
        return ((self._windows[0] <= steps) & (steps <= self._windows[1]))[:, :, None]

    def __call__(self, margins: Array) -> Loss:
        """Fewer steps than the horizon count as a shorter episode, and more as the time after
        it."""
        steps, last = np.arange(len(margins))[:, None], min(self._horizon, len(margins) - 1)
        applies = self.applies(len(margins))
        short = np.maximum(self.spare[:, None] - margins, 0)
        values, derivatives, until = (
            np.zeros(margins.shape[2]),
            np.zeros_like(margins),
            len(margins),
        )
        if len(self.target):
            until = self._aim(margins, short[:, self.target], last, values, derivatives)
        shares = applies / (last + 1.0) ** 0.5  # a brief violation must count, and a long one more
        shares[:, self.comfort], shares[:, self.target] = 1 / (last + 1), 0
        shares[0] = 0  # nothing can be done about the start
        shares, squares = shares * self.weights[:, None] * (steps <= until)[:, None], short * short
        for visit in self._visits:  # each counts at its best
            shares = np.broadcast_to(shares, margins.shape).copy()
            shares[:, visit] = self.weights[visit] * (steps == margins[:, visit].argmax(axis=0))
        values += (shares * np.log1p(squares)).sum(axis=(0, 1))
        derivatives -= 2 * shares * short / (1 + squares)
        return Loss(values, derivatives, self._room(margins, applies, last))

    def _aim(
        self, margins: Array, short: Array, last: int, values: Array, derivatives: Array
    ) -> Any:
        """Add the costs of the target. Return the step up to which the other atoms count."""
        steps, weights = np.arange(len(margins))[:, None], self.weights[self.target, None]
        weight, until = float(weights.min()), len(margins)
        distances = (weights / weight * short * short).sum(axis=1)
        costs = np.log1p(distances)
        closest = costs[: last + 1].argmin(axis=0)
        if self.arrival == "held":
            shares = (held := steps >= min(np.ceil((1 - _HELD) * last), self._due)) / held.sum()
        else:
            until = closest if self.arrival == "any" else costs[: last + 1].sum(axis=1).argmin()
            shares = steps == until
        shares = weight * (shares + self.approach * (steps == closest))
        values += (shares * costs).sum(axis=0)
        slopes = 2 * weights / weight * short * (shares / (1 + distances))[:, None]
        if self.arrival != "any":  # the mean distance to the middle, the later steps counting more
            off = np.maximum(1 - margins[:, self.target], 0)
            distances, shares = np.square(off).sum(axis=1), self.guide * 2 * steps / len(steps) ** 2
            values += (shares * np.log1p(distances)).sum(axis=0)
            slopes += 2 * off * (shares / (1 + distances))[:, None]
        derivatives[:, self.target] -= slopes
        return until

    def _room(self, margins: Array, applies: Any, last: int) -> Array:
        """An `achieve` is decided where it holds best before anything is broken."""
        kept = np.where(applies, margins, np.inf)
        kept[:, self.target] = np.inf
        if not self.ends_early:
            room = kept.min(axis=0)
            room[self.target] = margins[min(last, math.ceil(self._due)) :, self.target].min(axis=0)
            return np.asarray(room)
        kept = np.minimum.accumulate(kept[: last + 1])
        kept[:, self.target] = margins[: last + 1, self.target]
        best = kept[:, self.claimed].min(axis=1).argmax(axis=0)
        return np.asarray(kept[best, :, np.arange(len(best))].T)
