"""Finds where a controller should hold the plant, and from that the scale of each atom."""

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
from reqward.train.gradient.atoms import COMFORT, Atom

_GUESSES, _ITERATIONS = 6, 12  # of Levenberg and Marquardt's method
_WANTS = 0.25 ** np.arange(7)  # the margins asked for in turn, as shares of their spreads
_AT_REST, _NEARNESS = 30.0, 1e-3  # the weights of drifting, and of moving away from the guess
_DRIFT = 1e-2  # units over a whole episode, within which a state counts as an equilibrium
_STEP = 1e-6  # of a unit, for finite differences


class Response(NamedTuple):
    """Of some points, which are the last index."""

    after: Array  # the next state
    observed: Array
    margins: Array  # of the atoms, in the state itself
    next_margins: Array


def at_rest(task: Task) -> Task:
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

    def __init__(self, task: Task, atoms: Sequence[Atom], limits: Array) -> None:
        assert task.plant
        plant, reports = replace(task.plant.by_value(), choices=()), claims.Reports()
        self.size, self._nominal = len(plant.state), np.array(plant.nominal)[:, None]
        self._state = reports.add(read("true", item) for item in range(self.size))
        self._observed = reports.add(plant.observe)
        self._margins = reports.add(atom.resting for atom in atoms)
        actions = {name: plant.definitions[name] for name in plant.action}
        self._loop = replace(
            open_loop(plant, reports), definitions={**task.true_signals, **actions}
        )
        self.units = np.append(task.state_units()[: self.size], np.ptp(limits, axis=1) / 2)
        self._batches: dict[int, Episodes] = {}

    def __call__(self, points: Array) -> Response:
        if (count := points.shape[1]) not in self._batches:
            self._batches[count] = Episodes(self._loop, None, count, 1, _SEARCHING, history=True)
        batch = self._batches[count]
        batch.starts[: self.size], batch.starts[self.size :] = points[: self.size], self._nominal
        gusts = self._loop.noise.mean(axis=1, keepdims=True)
        batch.disturbances[0, : len(gusts)], batch.disturbances[0, len(gusts) :] = (
            gusts,
            points[self.size :],
        )
        batch.run()
        now, then = batch.history.copy()
        return Response(
            then[self._state], now[self._observed], now[self._margins], then[self._margins]
        )


_SEARCHING = Integration(substeps=4)


@dataclass(frozen=True)
class Goal:
    point: Array  # the state, then the action
    at_rest: bool  # it is an equilibrium, at which every atom that is claimed holds
    units: Array  # of each atom: the margin that it has there, or else its spread


def find_goal(task: Task, atoms: Sequence[Atom], limits: Array, probe: Probe) -> Goal:
    """Return an equilibrium in the middle of what the requirements allow, or else any such state.
    `limits` is the box of the actions."""
    search = _Search(task, atoms, limits, probe)
    point, margins, fits = search.centre(_AT_REST)
    if not fits:
        point, margins, _ = search.centre(0.0)
    return Goal(point, fits, np.where(margins > 0, margins, search.spreads / 4))


class _Search:
    def __init__(self, task: Task, atoms: Sequence[Atom], limits: Array, probe: Probe) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self._probe, self._limits, self._horizon = probe, limits, task.horizon
        box, rng = (
            np.vstack([claims.start_box(task)[: probe.size], limits]),
            np.random.default_rng(0),
        )
        self._free = np.append(
            np.logical_not(task.plant.constant[: probe.size]), [True] * len(limits)
        )
        self._claimed = np.array([atom.rank != COMFORT for atom in atoms], bool)
        around = (probe.units * self._free)[:, None] * rng.uniform(-1, 1, (len(box), 64))
        starts = rng.uniform(box[:, :1], box[:, 1:], around.shape) + 0.05 * around
        margins = np.nan_to_num(probe(self._feasible(starts)).next_margins, posinf=0, neginf=0)
        # The two sides of one range must weigh the same, or its middle would be missed.
        sizes = np.abs(margins).max(axis=1, initial=1e-300)
        opposed = np.ptp(margins[:, None] + margins, axis=2) <= 1e-9 * sizes
        self.spreads = np.maximum(sizes, (opposed * sizes).max(axis=1, initial=0))
        self._middle = box.mean(axis=1, keepdims=True)
        self._guesses = self._middle + around[:, :_GUESSES] * np.linspace(0, 1, _GUESSES)

    def _feasible(self, points: Array) -> Array:
        size = self._probe.size
        return np.vstack([points[:size], np.clip(points[size:], *np.hsplit(self._limits, 2))])

    def _residuals(self, points: Array, want: float, rest: float) -> tuple[Array, Array, Array]:
        """Return them, and the margins and the drift that they come from."""
        probe, response = self._probe, self._probe(self._feasible(points))
        margins = response.next_margins / self.spreads[:, None]
        drift = (response.after - points[: probe.size]) / probe.units[: probe.size, None]
        drift *= self._horizon
        beyond = (points - self._feasible(points)) / probe.units[:, None]
        near = _NEARNESS * want * (points - self._middle) / probe.units[:, None]
        short = np.maximum(want - margins[self._claimed], 0)
        parts = np.vstack([short, rest * want * drift, _AT_REST * beyond, near])
        return np.nan_to_num(parts, nan=1e30).clip(-1e30, 1e30), margins, drift

    def _improved(self, points: Array, want: float, rest: float) -> Array:
        """Minimise each point's squared residuals."""
        moves = (np.eye(len(points)) * self._probe.units)[:, self._free]
        dampings, size = 10.0 ** np.arange(-12.0, 4, 3)[:, None, None, None], moves.shape[1]
        for _ in range(_ITERATIONS):
            nearby = points[:, :, None] + _STEP * np.hstack([0 * moves[:, :1], moves])[:, None]
            found = self._residuals(nearby.reshape(len(points), -1), want, rest)[0]
            found = found.reshape(len(found), -1, size + 1).swapaxes(0, 1)
            jacobian = (found[..., 1:] - found[..., :1]) / _STEP
            left, singular, right = np.linalg.svd(jacobian, full_matrices=False)
            gains = singular[..., None] / (singular[..., None] ** 2 + dampings)
            steps = right.swapaxes(1, 2) @ (gains * (left.swapaxes(1, 2) @ found[..., :1]))
            tried = points - (moves @ steps)[..., 0].swapaxes(1, 2)  # (damping, item, guess)
            tried = np.concatenate([points[None], tried]).swapaxes(0, 1)
            costs = np.square(self._residuals(tried.reshape(len(points), -1), want, rest)[0]).sum(0)
            costs = costs.reshape(tried.shape[1:])
            points = tried[:, costs.argmin(axis=0), np.arange(points.shape[1])]
            if np.all(costs.min(axis=0) > 0.99 * costs[0]):
                break
        return points

    def centre(self, rest: float) -> tuple[Array, Array, bool]:
        """Return the best point, its margins, and whether it meets every claim and, if asked to, is
        at rest. Asking for more margin than there is balances two limits against each other."""
        points, best = self._guesses, (-np.inf, self._middle[:, 0], np.zeros(len(self.spreads)))
        for want in _WANTS:
            points = self._improved(points, want, rest)
            residuals, margins, drift = self._residuals(points, want, rest)
            least = np.nan_to_num(margins[self._claimed].min(axis=0, initial=1), nan=-np.inf)
            least[~(np.abs(drift).max(axis=0) * bool(rest) < _DRIFT)] = -np.inf
            guess = np.where(least > 0, 0, 1e60) + np.square(residuals).sum(axis=0)
            guess = int(guess.argmin())
            if least[guess] > max(2 * best[0], best[0]):
                best = (
                    least[guess],
                    self._feasible(points)[:, guess],
                    margins[:, guess] * self.spreads,
                )
            if best[0] >= want / 4:
                break
        return best[1], np.nan_to_num(best[2]), bool(best[0] > 0)
