"""The requirements' loss on a loop's episodes, or on the bounds of them, and its gradient.

Each atom has a margin m at each step, in units in which it is 1 at the goal. Its shortfall
d = max(wanted - m, 0) costs log(1 + d^2), the Cauchy loss, so that one diverging episode does not
outweigh the others. The weights follow HPRS's order of safety, target and comfort.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from reqward.expr.numeric import Array, Indices, Mask
from reqward.train.gradient.atoms import COMFORT, SAFETY, TARGET, MarginAtom

MARGIN_LIMIT = 1e4  # margins are clipped to this size, and NaN counts as the worst
_WEIGHTS = {SAFETY: 30.0, TARGET: 10.0, COMFORT: 1.0}
_WANTED_MARGINS = {SAFETY: 0.25, TARGET: 0.5, COMFORT: 0.2}
_TRACKING_WEIGHT = 0.3
_HELD_SHARE = 0.1  # the last share of an episode, on which a `conquer` is asked to hold

Arrival = Literal["held", "together", "any"]
"""When episodes are asked to be in the target: through their last steps; all at one step, as a
proof needs of the episodes from one box; or each at a step of its own."""


@dataclass(frozen=True)
class Loss:
    values: Array  # (episode,)
    gradient: Array  # (step, atom, episode): by the margins
    robustness: Array  # (atom, episode): the margin that decides whether the atom is met


class MaxSource(NamedTuple):
    """Where a maximum was attained. Both have the shape (step, episode)."""

    step: Indices
    row: Indices


class Exemptions:
    """Combines each atom's margin f with its exemption e, if it has one, over its window T:

        m(t) = max(e(t - T), f(t - T), ..., f(t))

    That is the robustness of a response in signal temporal logic. Its input has a row for each
    atom's f, and then one for each e. `atom_of_row` says to which atom a row belongs.
    """

    def __init__(self, atoms: Sequence[MarginAtom]) -> None:
        self._count = len(atoms)
        self._windows = {index: atom.window for index, atom in enumerate(atoms) if atom.exemption}
        self.atom_of_row = [*range(len(atoms)), *self._windows]

    def __call__(self, rows: Array) -> tuple[Array, dict[int, MaxSource]]:
        """From (step, row, episode), return m (step, atom, episode) and each maximum's source."""
        margins = rows[:, : self._count].copy() if self._windows else rows
        sources, steps = {}, np.arange(len(rows))[:, None]
        for row, (atom, window) in enumerate(self._windows.items(), self._count):
            first = np.maximum(steps - window, 0)
            padded = np.pad(rows[:, atom], ((window, 0), (0, 0)), constant_values=-np.inf)
            best = steps - window + sliding_window_view(padded, window + 1, axis=0).argmax(axis=2)
            answer = np.take_along_axis(rows[:, atom], np.maximum(best, 0), 0)
            exemption = np.where(steps < window, MARGIN_LIMIT, rows[first[:, 0], row])
            margins[:, atom], exempt = np.maximum(answer, exemption), exemption > answer
            sources[atom] = MaxSource(
                np.where(exempt, first, np.maximum(best, 0)), np.where(exempt, row, atom)
            )
        return margins, sources

    def backward(self, by_margins: Array, sources: dict[int, MaxSource]) -> Array:
        """Return the gradient by the rows, given that by the margins."""
        if not sources:
            return by_margins
        by_rows = np.pad(by_margins, ((0, 0), (0, len(sources)), (0, 0)))
        by_rows[:, [*sources]] = 0
        for atom, (step, row) in sources.items():
            np.add.at(by_rows, (step, row, np.arange(by_rows.shape[2])), by_margins[:, atom])
        return by_rows


class RequirementLoss:
    """The loss of margins (step, atom, episode). The learner changes the last five attributes.

    Attributes:
        target, comfort: The indices of the atoms of those ranks.
        claimed: (atom,) whether a proof must show it, which is all but comfort.
        ends_early: Whether the target is an `achieve`.
        weights, wanted_margins: (atom,).
        arrival: When the target is to hold.
        tracking_weight: Of the distance to the target's middle, over the whole episode.
        approach_weight: Of each episode's closest approach to the target.
    """

    def __init__(self, atoms: Sequence[MarginAtom], horizon: int) -> None:
        ranks = np.array([atom.rank for atom in atoms], int)
        self.target, self.comfort = (np.flatnonzero(ranks == rank) for rank in (TARGET, COMFORT))
        self.claimed: Mask = ranks != COMFORT
        self._waypoints = [index for index, atom in enumerate(atoms) if atom.waypoint]
        self._ranks = [TARGET if atom.waypoint else atom.rank for atom in atoms]
        self.reset()
        self.ends_early = any(atom.requirement.kind == "achieve" for atom in atoms)
        deadlines = [atom.requirement.deadline for atom in atoms]
        self._deadline = min((x for x in deadlines if x is not None), default=horizon)
        self._horizon = int(self._deadline) if self.ends_early else horizon
        self.arrival: Arrival = "together" if self.ends_early else "held"
        self.tracking_weight, self.approach_weight = _TRACKING_WEIGHT, 0.0
        self._opens, self._closes = np.reshape([a.requirement.steps for a in atoms], (-1, 2)).T

    def reset(self) -> None:
        self.weights = np.array([_WEIGHTS[rank] for rank in self._ranks])
        self.wanted_margins = np.array([_WANTED_MARGINS[rank] for rank in self._ranks])

    def applies(self, rows: int) -> NDArray[Any]:
        """Return (step, atom, 1) whether each atom's time window is open."""
        steps = np.arange(rows)[:, None]
        return np.asarray((self._opens <= steps) & (steps <= self._closes))[:, :, None]

    def __call__(self, margins: Array) -> Loss:
        """Return the target's cost, plus the sum of w c log(1 + d^2) over steps and other atoms.

        Over N steps, c is 1 / N for comfort. For safety it is 1 / sqrt(N), so that a brief
        violation counts, and a long one more. Fewer steps than the horizon count as a shorter
        episode, and more as the time after it.
        """
        steps, last = np.arange(len(margins))[:, None], min(self._horizon, len(margins) - 1)
        applies = self.applies(len(margins))
        shortfalls = np.maximum(self.wanted_margins[:, None] - margins, 0)
        values, gradient = np.zeros(margins.shape[2]), np.zeros_like(margins)
        until: int | Indices = len(margins)
        if len(self.target):
            until = self._add_target(margins, shortfalls[:, self.target], last, values, gradient)
        factors = applies / (last + 1.0) ** 0.5
        factors[:, self.comfort], factors[:, self.target] = 1 / (last + 1), 0
        factors[0] = 0  # no action changes the start
        factors = factors * self.weights[:, None] * (steps <= until)[:, None]
        for atom in self._waypoints:  # each counts only at its best step
            factors = np.broadcast_to(factors, margins.shape).copy()
            factors[:, atom] = self.weights[atom] * (steps == margins[:, atom].argmax(axis=0))
        squares = shortfalls * shortfalls
        values += (factors * np.log1p(squares)).sum(axis=(0, 1))
        gradient -= 2 * factors * shortfalls / (1 + squares)
        return Loss(values, gradient, self._robustness(margins, applies, last))

    def _add_target(
        self, margins: Array, shortfalls: Array, last: int, values: Array, gradient: Array
    ) -> int | Indices:
        """Add the target's cost to `values` and `gradient`. Return the last step at which the
        other atoms count, for all episodes or for each.

        A step costs log(1 + sum(w d^2)) over the target's atoms, and `arrival` picks the steps.
        The tracking term is log(1 + sum(max(1 - m, 0)^2)), with a weight that rises with time.
        """
        steps, weights = np.arange(len(margins))[:, None], self.weights[self.target, None]
        weight = float(weights.min())
        distances = (weights / weight * shortfalls * shortfalls).sum(axis=1)
        costs = np.log1p(distances)
        closest = costs[: last + 1].argmin(axis=0)
        until: int | Indices = len(margins)
        if self.arrival == "held":
            held = steps >= min(np.ceil((1 - _HELD_SHARE) * last), self._deadline)
            factors = held / held.sum()
        else:
            until = closest if self.arrival == "any" else costs[: last + 1].sum(axis=1).argmin()
            factors = steps == until
        factors = weight * (factors + self.approach_weight * (steps == closest))
        values += (factors * costs).sum(axis=0)
        descent = 2 * weights / weight * shortfalls * (factors / (1 + distances))[:, None]
        if self.arrival != "any":
            errors = np.maximum(1 - margins[:, self.target], 0)
            distances = np.square(errors).sum(axis=1)
            factors = self.tracking_weight * 2 * steps / len(steps) ** 2
            values += (factors * np.log1p(distances)).sum(axis=0)
            descent += 2 * errors * (factors / (1 + distances))[:, None]
        gradient[:, self.target] -= descent
        return until

    def _robustness(self, margins: Array, applies: Mask, last: int) -> Array:
        """Return (atom, episode) each atom's least margin over the steps at which it must hold.

        With an `achieve`, those end at the step that maximises the least of the target's margins
        there and of the safety margins until then, as in the robustness of "safety until target".
        """
        active = np.where(applies, margins, np.inf)
        active[:, self.target] = np.inf
        if not self.ends_early:
            least, held_from = active.min(axis=0), min(last, math.ceil(self._deadline))
            least[self.target] = margins[held_from:, self.target].min(axis=0)
            return np.asarray(least)
        so_far = np.minimum.accumulate(active[: last + 1])
        so_far[:, self.target] = margins[: last + 1, self.target]
        best = so_far[:, self.claimed].min(axis=1).argmax(axis=0)
        return np.asarray(so_far[best, :, np.arange(len(best))].T)
