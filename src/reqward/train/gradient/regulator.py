"""Linear-quadratic regulators about a task's goal, weighted by its own requirements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.task.task import Task
from reqward.train.gradient.atoms import SAFETY, TARGET, Atom
from reqward.train.gradient.goal import Goal, Probe

# Bryson's rule gives each limit, and each action's range, the cost 1. These multiply the costs of
# the target, of the states' own units, and of the actions.
_TARGET_COSTS, _STATE_COSTS, _ACTION_COSTS = (1.0, 0.03), (1.0, 0.01), 10.0 ** np.arange(-1.0, 5)
_MEMORY_COSTS = (1e2, 1e4)  # of its units: an integrator that costs little hardly acts
_STEP = 1e-5  # of a unit, for central differences
_SIZES = np.geomspace(1e-5, 1, 21)  # of a unit: those at which a cost's curvature may be measured


def regulators(
    task: Task, atoms: Sequence[Atom], goal: Goal, probe: Probe
) -> Iterator[tuple[Array, Array]]:
    """Yield the gain and offset, on the network's inputs, of each regulator that is stable."""
    assert task.plant and task.horizon  # noqa: PT018
    size, units, count = probe.size, probe.units, len(goal.point)
    moves = _STEP * np.diag(units)
    response = probe(goal.point[:, None] + np.hstack([moves, -moves, 0 * moves[:, :1]]))
    slopes = (part[:, :count] - part[:, count:-1] for part in (response.after, response.observed))
    dynamics, sensors = (slope / (2 * _STEP) for slope in slopes)
    if not (goal.at_rest and np.isfinite(dynamics).all() and np.isfinite(sensors).all()):
        return
    a, b = np.hsplit(dynamics / units[:size, None], [size])
    safety, target = (_curvature(atoms, rank, goal, probe) for rank in (SAFETY, TARGET))
    moving = np.logical_not(task.plant.constant[:size])
    states = [cost * moving for cost in _STATE_COSTS]
    if not all(sized := task.state_sizes()[:size]):  # the units of the others may be far off
        states.append(_STATE_COSTS[-1] * moving * np.sign(sized))
    if task.written and any(memory := [n in task.written.memory for n in task.plant.state]):
        states += [np.where(memory, cost, states[1]) for cost in _MEMORY_COSTS]
    costs = itertools.product(_TARGET_COSTS, states, _ACTION_COSTS)
    q, r = zip(*((t * target + safety + np.diag(s), u) for t, s, u in costs), strict=True)
    for gain in _gains(a, b, np.array(q), np.array(r)[:, None, None], task.horizon):
        if np.isfinite(gain).all() and np.abs(np.linalg.eigvals(a + b @ gain)).max() < 1 + 1e-3:
            for seen in _from_inputs(gain, a + b @ gain, sensors[:, :size], task.stack):
                fed = units[size:, None] * seen
                yield fed, goal.point[size:] - fed @ np.tile(response.observed[:, -1], task.stack)


@np.errstate(all="ignore")
def _gains(a: Array, b: Array, q: Array, r: Array, horizon: int) -> Array:
    """Return for each pair of costs the K of u = K x that minimises sum x' Q x + r u' u over at
    least two horizons. Each round of the doubling algorithm (Anderson, 1978) doubles their length.
    A finite sum stays finite for a mode that no action can reach, such as a set point."""
    power, reach, value = a, b @ b.T / r, q
    for _ in range(horizon.bit_length() + 1):
        inverse = np.linalg.pinv(
            np.nan_to_num(np.eye(len(a)) + reach @ value, posinf=0, neginf=0), 1e-18
        )
        value, reach, power = (
            value + power.mT @ value @ inverse @ power,
            reach + power @ inverse @ reach @ power.mT,
            power @ inverse @ power,
        )
    curvature = np.nan_to_num(r * np.eye(b.shape[1]) + b.T @ value @ b, posinf=0, neginf=0)
    return np.asarray(-np.linalg.pinv(curvature) @ b.T @ value @ a)


def _from_inputs(gain: Array, closed: Array, sensors: Array, stack: int) -> Iterator[Array]:
    """Yield gains on stacked observations that come close to a gain on the state. If the newest
    does not show all of it, the older ones are taken to come from the closed loop. Using fewer of
    them leaves out the modes that are hardest to see."""
    sizes = np.linalg.norm(sensors, axis=1, keepdims=True)
    sizes = np.maximum(sizes, 1e-6 * np.abs(sensors).max() + 1e-300)
    sensors, whole = sensors / sizes, np.linalg.matrix_rank(sensors / sizes, 1e-4) == len(closed)
    for depth in [1] if whole else sorted({min(2, stack), stack}):
        powers = [np.linalg.matrix_power(closed, k) for k in range(depth)]
        newest = gain @ powers[-1] @ np.linalg.pinv(np.vstack([sensors @ p for p in powers]), 1e-4)
        older = np.zeros((len(gain), len(sensors) * (stack - depth)))
        yield np.hstack([older, newest / np.tile(sizes.T, depth)])


def _curvature(atoms: Sequence[Atom], rank: int, goal: Goal, probe: Probe) -> Array:
    """Return Q, in units, such that x' Q x is near the sum of the squared shares by which the atoms
    of this rank fall short of their margins at the goal. It is measured at the size where that is
    1."""
    chosen, size = np.array([atom.rank == rank for atom in atoms], bool), probe.size
    at_goal = probe(goal.point[:, None]).margins

    def cost(moves: Array) -> Any:
        flat = moves.reshape(-1, size).T * probe.units[:size, None]
        points = goal.point[:, None] + np.pad(flat, ((0, len(goal.point) - size), (0, 0)))
        short = np.maximum((at_goal - probe(points).margins) / goal.units[:, None], 0)[chosen]
        return np.nan_to_num(np.square(short).sum(axis=0), posinf=0).reshape(moves.shape[:-1])

    axes = _SIZES[:, None, None] * np.eye(size)
    reached = (cost(axes) + cost(-axes)) / 2 >= 1
    steps = np.diag(_SIZES[np.where(reached.any(axis=0), reached.argmax(axis=0), -1)])
    along, across = steps[:, None] + steps, steps[:, None] - steps
    second = (cost(along / 2) + cost(-along / 2) - cost(across / 2) - cost(-across / 2)) / 2
    values, vectors = np.linalg.eigh(second / np.outer(steps.diagonal(), steps.diagonal()))
    return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)
