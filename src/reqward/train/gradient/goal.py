"""Finds the operating point at which a controller should hold the plant, and each atom's scale.

A point is a state followed by an action, and arrays of points have the shape (item, point). The
search is nonlinear least squares, by the Levenberg-Marquardt method from several guesses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import read
from reqward.loop import claims
from reqward.loop.episodes import Episodes, Integration
from reqward.loop.simulator import open_loop
from reqward.task.task import Task
from reqward.train.gradient.atoms import COMFORT, MarginAtom

COARSE_INTEGRATION = Integration(substeps=4)
_GUESSES, _ITERATIONS = 6, 12
_DAMPINGS = 10.0 ** np.arange(-12.0, 4, 3)  # each iteration tries them all, and takes the best
_STALLED = 0.99  # it ends once an iteration leaves this share of every guess's cost
_WANTED_MARGINS = 0.25 ** np.arange(7)  # asked for in turn, as shares of the atoms' spreads
_ACCEPTED_SHARE = 0.25  # of the wanted margin, which ends the search
_CONSTRAINT_WEIGHT = 30.0  # of the state's drift, and of an action beyond its limits
_NEARNESS_WEIGHT = 1e-3  # of the distance from the middle of the start set and the actions
_EQUILIBRIUM_DRIFT = 1e-2  # units over a whole episode, below which a state is an equilibrium
_DIFFERENCE = 1e-6  # of a unit: the step of the finite differences
_SPREAD_SAMPLES, _SPREAD_SCATTER = 64, 0.05  # starts that measure the spreads; units around them
_UNIT_SHARE = 0.25  # of its spread: the unit of an atom that does not hold at the goal
_HUGE = 1e30  # stands for a residual that is not finite


class OneStep(NamedTuple):
    """One step from each of some points."""

    next_state: Array  # (state, point)
    observed: Array  # (observation, point), before the step
    margins: Array  # (atom, point), before the step
    next_margins: Array


def without_jumps(task: Task) -> Task:
    """Return a closed task in which nothing jumps: only the plant and the memory move."""
    assert task.plant and task.written  # noqa: PT018
    rounds = task.plant.updates
    memory = {
        n: tree for updates in rounds for n, tree in updates.items() if n in task.written.memory
    }
    return replace(task, plant=replace(task.plant, updates=(memory,), draws={}))


class Probe:
    """Takes one step of a plant from points that hold the state and then the action. A discrete
    action may take any value, and the uncertain constants and disturbances are at their middles."""

    def __init__(self, task: Task, atoms: Sequence[MarginAtom], limits: Array) -> None:
        assert task.plant
        plant, reports = replace(task.plant.by_value(), choices=()), claims.Reports()
        self.size, self._nominal = len(plant.state), np.array(plant.nominal)[:, None]
        self._state = reports.add(read("true", item) for item in range(self.size))
        self._observed = reports.add(plant.observe)
        self._margins = reports.add(atom.steady_margin for atom in atoms)
        actions = {name: plant.definitions[name] for name in plant.action}
        self._loop = replace(
            open_loop(plant, reports), definitions={**task.true_signals, **actions}
        )
        self.units = np.append(task.state_units()[: self.size], np.ptp(limits, axis=1) / 2)
        self._batches: dict[int, Episodes] = {}

    def __call__(self, points: Array) -> OneStep:
        if (count := points.shape[1]) not in self._batches:
            self._batches[count] = Episodes(
                self._loop, None, count, 1, COARSE_INTEGRATION, history=True
            )
        batch = self._batches[count]
        batch.starts[: self.size], batch.starts[self.size :] = points[: self.size], self._nominal
        disturbances = self._loop.noise.mean(axis=1, keepdims=True)
        batch.disturbances[0, : len(disturbances)] = disturbances
        batch.disturbances[0, len(disturbances) :] = points[self.size :]  # the open loop's actions
        batch.run()
        now, then = batch.history.copy()
        return OneStep(
            then[self._state], now[self._observed], now[self._margins], then[self._margins]
        )


@dataclass(frozen=True)
class Goal:
    point: Array
    at_rest: bool  # it is an equilibrium, at which every claimed atom holds
    units: Array  # (atom,): each atom's margin there, if that is positive


class _Centre(NamedTuple):
    point: Array
    margins: Array  # (atom,)
    least: float  # of the claimed margins, over their spreads; -inf if it is not at rest as asked


def find_goal(task: Task, atoms: Sequence[MarginAtom], limits: Array, probe: Probe) -> Goal:
    """Return an equilibrium in the middle of what the requirements allow or, if there is none, any
    point in that middle. `limits` is the actions' box (action, low or high)."""
    search = _GoalSearch(task, atoms, limits, probe)
    centre = search.centre(_CONSTRAINT_WEIGHT)
    if not (at_rest := bool(centre.least > 0)):
        centre = search.centre(0.0)
    margins = np.nan_to_num(centre.margins)
    return Goal(centre.point, at_rest, np.where(margins > 0, margins, search.spreads * _UNIT_SHARE))


class _GoalSearch:
    """`spreads` (atom,) is the largest size of each margin, one step from the start set."""

    def __init__(
        self, task: Task, atoms: Sequence[MarginAtom], limits: Array, probe: Probe
    ) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self._probe, self._limits, self._horizon = probe, limits, task.horizon
        box = np.vstack([claims.start_box(task)[: probe.size], limits])
        rng = np.random.default_rng(0)
        self._free = np.append(
            np.logical_not(task.plant.constant[: probe.size]), [True] * len(limits)
        )
        self._claimed = np.array([atom.rank != COMFORT for atom in atoms], bool)
        around = (probe.units * self._free)[:, None] * rng.uniform(
            -1, 1, (len(box), _SPREAD_SAMPLES)
        )
        starts = rng.uniform(box[:, :1], box[:, 1:], around.shape) + _SPREAD_SCATTER * around
        margins = np.nan_to_num(probe(self._feasible(starts)).next_margins, posinf=0, neginf=0)
        # Two margins with a constant sum are the sides of one range. They share a spread, or the
        # range's middle would be missed.
        sizes = np.abs(margins).max(axis=1, initial=1e-300)
        opposed = np.ptp(margins[:, None] + margins, axis=2) <= 1e-9 * sizes
        self.spreads = np.maximum(sizes, (opposed * sizes).max(axis=1, initial=0))
        self._middle = box.mean(axis=1, keepdims=True)
        self._guesses = self._middle + around[:, :_GUESSES] * np.linspace(0, 1, _GUESSES)

    def _feasible(self, points: Array) -> Array:
        size = self._probe.size
        return np.vstack([points[:size], np.clip(points[size:], *np.hsplit(self._limits, 2))])

    def _residuals(
        self, points: Array, wanted: float, drift_weight: float
    ) -> tuple[Array, Array, Array]:
        """Return the residuals (residual, point), and the margins and drifts that they are from.

        They are each claimed atom's shortfall from the `wanted` margin, the state's drift, the
        action's excess over its limits, and the distance from the middle.
        """
        probe, step = self._probe, self._probe(self._feasible(points))
        margins = step.next_margins / self.spreads[:, None]
        drift = (step.next_state - points[: probe.size]) / probe.units[: probe.size, None]
        drift *= self._horizon
        beyond = (points - self._feasible(points)) / probe.units[:, None]
        near = _NEARNESS_WEIGHT * wanted * (points - self._middle) / probe.units[:, None]
        shortfalls = np.maximum(wanted - margins[self._claimed], 0)
        parts = np.vstack(
            [shortfalls, drift_weight * wanted * drift, _CONSTRAINT_WEIGHT * beyond, near]
        )
        return np.nan_to_num(parts, nan=_HUGE).clip(-_HUGE, _HUGE), margins, drift

    def _improved(self, points: Array, wanted: float, drift_weight: float) -> Array:
        """Minimise each point's squared residuals r. With the Jacobian J = U S V', a step of
        damping d is -V S / (S^2 + d) U' r."""
        moves = (np.eye(len(points)) * self._probe.units)[:, self._free]
        dampings, size = _DAMPINGS[:, None, None, None], moves.shape[1]
        for _ in range(_ITERATIONS):
            nearby = (
                points[:, :, None] + _DIFFERENCE * np.hstack([0 * moves[:, :1], moves])[:, None]
            )
            found = self._residuals(nearby.reshape(len(points), -1), wanted, drift_weight)[0]
            found = found.reshape(len(found), -1, size + 1).swapaxes(0, 1)
            jacobian = (found[..., 1:] - found[..., :1]) / _DIFFERENCE
            left, singular, right = np.linalg.svd(jacobian, full_matrices=False)
            gains = singular[..., None] / (singular[..., None] ** 2 + dampings)
            steps = right.swapaxes(1, 2) @ (gains * (left.swapaxes(1, 2) @ found[..., :1]))
            tried = points - (moves @ steps)[..., 0].swapaxes(1, 2)  # (damping, item, guess)
            tried = np.concatenate([points[None], tried]).swapaxes(0, 1)
            costs = np.square(
                self._residuals(tried.reshape(len(points), -1), wanted, drift_weight)[0]
            ).sum(0)
            costs = costs.reshape(tried.shape[1:])
            points = tried[:, costs.argmin(axis=0), np.arange(points.shape[1])]
            if np.all(costs.min(axis=0) > _STALLED * costs[0]):
                break
        return points

    def centre(self, drift_weight: float) -> _Centre:
        """Return the point with the greatest least margin. With a `drift_weight`, it must be at
        rest. Asking for more margin than there is balances two limits against each other."""
        points = self._guesses
        best = _Centre(self._middle[:, 0], np.zeros(len(self.spreads)), -np.inf)
        for wanted in _WANTED_MARGINS:
            points = self._improved(points, wanted, drift_weight)
            residuals, margins, drift = self._residuals(points, wanted, drift_weight)
            least = np.nan_to_num(margins[self._claimed].min(axis=0, initial=1), nan=-np.inf)
            at_rest = np.abs(drift).max(axis=0) * bool(drift_weight) < _EQUILIBRIUM_DRIFT
            least[~at_rest] = -np.inf
            costs = np.where(least > 0, 0, 1e60) + np.square(residuals).sum(axis=0)
            guess = int(costs.argmin())  # of those that meet every claim, if any does
            if least[guess] > max(2 * best.least, best.least):
                point = self._feasible(points)[:, guess]
                best = _Centre(point, margins[:, guess] * self.spreads, least[guess])
            if best.least >= wanted * _ACCEPTED_SHARE:
                break
        return best
