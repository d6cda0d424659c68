"""Linear-quadratic regulators (LQRs) about a task's goal, weighted by its own requirements.

The plant is linearised to x' = A x + B u with the observation y = C x, where x and u are deviations
from the goal in their units. A is (state, state), B (state, action) and C (observation, state).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.task.task import Task
from reqward.train.gradient.atoms import SAFETY, TARGET, MarginAtom
from reqward.train.gradient.goal import Goal, Probe

# Bryson's rule gives each limit, and each action's range, the cost 1. These multiply the costs of
# the target, of the states' own units, and of the actions.
_TARGET_COSTS, _STATE_COSTS, _ACTION_COSTS = (1.0, 0.03), (1.0, 0.01), 10.0 ** np.arange(-1.0, 5)
_MEMORY_COSTS = (1e2, 1e4)  # of its units: an integrator that costs little hardly acts
_DIFFERENCE = 1e-5  # of a unit, for central differences
_SIZES = np.geomspace(1e-5, 1, 21)  # of a unit: those at which a cost's curvature may be measured
_STABLE_RADIUS = 1 + 1e-3  # a mode on the unit circle, such as a set point, is allowed
_RANK_TOLERANCE = 1e-4  # of singular values, below which a mode counts as unobserved


class LinearLaw(NamedTuple):
    """The action gain @ inputs + offset."""

    gain: Array  # (action, input)
    offset: Array  # (action,)


def regulators(
    task: Task, atoms: Sequence[MarginAtom], goal: Goal, probe: Probe
) -> Iterator[LinearLaw]:
    """Yield each stable regulator of a grid of costs, as a law on the network's inputs."""
    assert task.plant and task.horizon  # noqa: PT018
    size, units, count = probe.size, probe.units, len(goal.point)
    moves = _DIFFERENCE * np.diag(units)
    response = probe(goal.point[:, None] + np.hstack([moves, -moves, 0 * moves[:, :1]]))
    differences = (
        part[:, :count] - part[:, count:-1] for part in (response.next_state, response.observed)
    )
    dynamics, sensors = (difference / (2 * _DIFFERENCE) for difference in differences)
    if not (goal.at_rest and np.isfinite(dynamics).all() and np.isfinite(sensors).all()):
        return
    a, b = np.hsplit(dynamics / units[:size, None], [size])
    safety, target = (_state_cost(atoms, rank, goal, probe) for rank in (SAFETY, TARGET))
    moving = np.logical_not(task.plant.constant[:size])
    states = [cost * moving for cost in _STATE_COSTS]
    if not all(sized := task.state_sizes()[:size]):  # the units of the others may be far off
        states.append(_STATE_COSTS[-1] * moving * np.sign(sized))
    if task.written and any(memory := [n in task.written.memory for n in task.plant.state]):
        states += [np.where(memory, cost, states[1]) for cost in _MEMORY_COSTS]
    costs = itertools.product(_TARGET_COSTS, states, _ACTION_COSTS)
    q, r = zip(*((t * target + safety + np.diag(s), u) for t, s, u in costs), strict=True)
    for gain in _gains(a, b, np.array(q), np.array(r)[:, None, None], task.horizon):
        if (
            np.isfinite(gain).all()
            and np.abs(np.linalg.eigvals(a + b @ gain)).max() < _STABLE_RADIUS
        ):
            for in_units in _output_feedback(gain, a + b @ gain, sensors[:, :size], task.stack):
                law = units[size:, None] * in_units
                inputs_at_goal = np.tile(response.observed[:, -1], task.stack)
                yield LinearLaw(law, goal.point[size:] - law @ inputs_at_goal)


@np.errstate(all="ignore")
def _gains(a: Array, b: Array, q: Array, r: Array, horizon: int) -> Array:
    """Return for each pair of costs the K of u = K x that minimises sum(x' Q x + r u' u) over at
    least two horizons. `q` is (pair, state, state), `r` (pair, 1, 1), K (pair, action, state).

    The Riccati equation is iterated by the doubling algorithm (Anderson, 1978), each round of which
    doubles the horizon. From G = B B' / r and H = Q, with W = (I + G H)^-1:

        H += A' H W A;  G += A W G A';  A = A W A;  and at last K = -(r I + B' H B)^-1 B' H A,

    where the last A is the plant's. A finite sum stays finite for an uncontrollable mode, such as a
    set point, where the algebraic equation would have no solution.
    """
    power, g, h = a, b @ b.T / r, q
    for _ in range(horizon.bit_length() + 1):
        w = np.linalg.pinv(np.nan_to_num(np.eye(len(a)) + g @ h, posinf=0, neginf=0), 1e-18)
        h, g, power = (
            h + power.mT @ h @ w @ power,
            g + power @ w @ g @ power.mT,
            power @ w @ power,
        )
    hessian = np.nan_to_num(r * np.eye(b.shape[1]) + b.T @ h @ b, posinf=0, neginf=0)
    return np.asarray(-np.linalg.pinv(hessian) @ b.T @ h @ a)


def _output_feedback(gain: Array, closed: Array, sensors: Array, stack: int) -> Iterator[Array]:
    """Yield gains (action, input) on stacked observations that come close to a gain on the state.

    With F the closed loop's matrix, the last d observations are O x for O = [C; C F; ...;
    C F^(d-1)] and the oldest state x, so the gain is K F^(d-1) pinv(O). If C has full rank, d is 1.
    Otherwise both 2 and the whole stack are tried: fewer leave out the least observable modes.
    """
    sizes = np.linalg.norm(sensors, axis=1, keepdims=True)
    sizes = np.maximum(sizes, 1e-6 * np.abs(sensors).max() + 1e-300)
    sensors = sensors / sizes
    observes_all = np.linalg.matrix_rank(sensors, _RANK_TOLERANCE) == len(closed)
    for depth in [1] if observes_all else sorted({min(2, stack), stack}):
        powers = [np.linalg.matrix_power(closed, k) for k in range(depth)]
        observability = np.vstack([sensors @ power for power in powers])
        newest = gain @ powers[-1] @ np.linalg.pinv(observability, _RANK_TOLERANCE)
        older = np.zeros((len(gain), len(sensors) * (stack - depth)))
        yield np.hstack([older, newest / np.tile(sizes.T, depth)])


def _state_cost(atoms: Sequence[MarginAtom], rank: int, goal: Goal, probe: Probe) -> Array:
    """Return Q (state, state) with x' Q x near sum(d^2), where d is the share of its margin at the
    goal that an atom of this rank has lost at x. This generalises Bryson's rule.

    Q comes from second differences, with each axis's step at the size where that sum reaches 1. Its
    negative eigenvalues are dropped.
    """
    chosen, size = np.array([atom.rank == rank for atom in atoms], bool), probe.size
    at_goal = probe(goal.point[:, None]).margins

    def cost(moves: Array) -> Array:
        flat = moves.reshape(-1, size).T * probe.units[:size, None]
        points = goal.point[:, None] + np.pad(flat, ((0, len(goal.point) - size), (0, 0)))
        shortfalls = np.maximum((at_goal - probe(points).margins) / goal.units[:, None], 0)[chosen]
        costs: Array = np.nan_to_num(np.square(shortfalls).sum(axis=0), posinf=0)
        return costs.reshape(moves.shape[:-1])

    axes = _SIZES[:, None, None] * np.eye(size)
    reached = (cost(axes) + cost(-axes)) / 2 >= 1
    steps = np.diag(_SIZES[np.where(reached.any(axis=0), reached.argmax(axis=0), -1)])
    along, across = steps[:, None] + steps, steps[:, None] - steps
    second = (cost(along / 2) + cost(-along / 2) - cost(across / 2) - cost(-across / 2)) / 2
    values, vectors = np.linalg.eigh(second / np.outer(steps.diagonal(), steps.diagonal()))
    return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)
