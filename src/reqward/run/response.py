"""A controller's response in the plant, as a control engineer measures it, beside an LQR's."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.expr.program import needed
from reqward.files import JsonObject
from reqward.loop.episodes import Integration, Scenarios
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.train.gradient.learner import action_limits
from reqward.train.gradient.problem import ControlProblem

_EPISODES = 64  # that are measured
_DRAWN = slice(0, 20, 5)  # the episodes that are drawn, which start in corners far apart
_POINTS = 500  # at most, in each line that is drawn


@dataclass(frozen=True)
class ResponseMetrics:
    """The response over some episodes, which go on after a violation so that all can be compared.
    The keys are the names of states and of actions."""

    met: float  # the share that meets every requirement but comfort
    settling: int | None  # the step from which all are on target, if they are
    overshoot: dict[str, float]  # the most beyond the final value, over the largest first error
    effort: dict[str, float]  # the root mean square of u minus its value at the goal
    movement: dict[str, float]  # the total variation, the sum of |u(k+1) - u(k)|, on average
    actions: dict[str, list[list[float]]]  # of a few episodes, at every `stride`-th step
    states: list[list[list[float]]]  # the same, of the two in the phase plane


def closed_loop_response(prover: Prover, policy: Policy) -> JsonObject | None:
    """Return the entry "response" of episodes.json, if the plant can give one."""
    if not prover.closed_loop or prover.obstacle:
        return None
    try:
        network = policy.network
    except InputError:  # a network that trains need not be one that the kernel reads
        return None
    return compare_with_lqr(prover.task, network)


def compare_with_lqr(task: Task, network: Network) -> JsonObject:
    """Run the network, and the best LQR if there is one, from the same starts, with equal noise."""
    problem = ControlProblem(task, action_limits(task), np.random.default_rng(0))
    noise = problem.sampler.evenly(_EPISODES).disturbances
    rig = _TestRig(problem, Scenarios(problem.sampler.extremes(_EPISODES).starts, noise), network)
    regulators = problem.linear_starts()[1:]
    return {
        "episodes": _EPISODES,
        "stride": rig.stride,
        "plane": [problem.plant.state[item] for item in rig.plane],
        "controller": asdict(rig.measure(network)),
        "lqr": asdict(rig.measure(regulators[0])) if regulators else None,
    }


class _TestRig:
    """Measures controllers on fixed scenarios. The `network` chooses the phase plane's axes."""

    def __init__(self, problem: ControlProblem, scenarios: Scenarios, network: Network) -> None:
        self._problem, self._scenarios = problem, scenarios
        self._last = problem.task.horizon or problem.horizon
        self.stride, self._controlled = -(-self._last // _POINTS), _controlled_states(problem.task)
        self.plane = self._phase_plane(
            self._history(network)[:, problem.state][:, : len(problem.plant.dynamics)]
        )

    def _history(self, network: Network) -> Array:
        """Return the loop's outputs as (step, output, episode), with NaN after an episode's end."""
        problem = self._problem
        batch = problem.run(Weights(network), self._scenarios, integration=Integration())
        history, steps = batch.history[: self._last + 1], np.arange(self._last + 1)[:, None]
        ends = self._truths(history)[1] & problem.requirements.ends_early
        over = (np.cumsum(ends, axis=0) > ends) | (steps > batch.steps)
        return np.where(over[:, None], np.nan, history)

    def _truths(self, history: Array) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return (step, episode) where an `ensure` is broken, and where the target holds."""
        loss = self._problem.requirements
        margins = self._problem.scaled(history[:, self._problem.margins])
        safety = loss.claimed.copy()
        safety[loss.target] = False
        failed = (loss.applies(len(history)) & (margins < 0))[:, safety].any(axis=1)
        failed &= np.isfinite(history[:, self._problem.state]).all(axis=1)
        return failed, np.asarray((margins[:, loss.target] >= 0).all(axis=1))

    def _phase_plane(self, states: Array) -> list[int]:
        """Return the first controlled state, and the state best correlated with its rate of
        change. `states` is (step, state, episode)."""
        if states.shape[1] < 2:
            return []
        first, flat = self._controlled[0], np.nan_to_num(states[:-1]).swapaxes(0, 1)
        rate = np.nan_to_num(np.diff(states[:, first], axis=0))
        sizes = np.sqrt(np.square(flat).sum(axis=(1, 2)))
        correlation = np.abs((flat * rate).sum(axis=(1, 2))) / np.maximum(sizes, 1e-300)
        correlation[first] = -1
        return [first, int(correlation.argmax())]

    def measure(self, network: Network) -> ResponseMetrics:
        problem, history = self._problem, self._history(network)
        plant, size = problem.plant, len(problem.plant.state)
        states, actions = history[:, problem.state], history[1:, problem.applied]
        failed, on_target = self._truths(history)
        ended = np.isfinite(states).all(axis=1).sum(axis=0) - 1
        met = ~failed.any(axis=0) & on_target[ended, np.arange(len(ended))]
        outside = np.flatnonzero((np.isfinite(states[:, 0]) & ~on_target).any(axis=1))
        settles = met.all() and len(problem.requirements.target)
        # Each state's distance from its final value, as (step, state, episode).
        errors = states - states[ended, :, np.arange(len(ended))].T
        distance = np.abs(errors[0]).max(axis=1)
        far = np.abs(errors[0]) >= distance[:, None] / 2  # only these episodes count for overshoot
        beyond = np.nan_to_num(-np.sign(errors[0]) * far * errors).max(axis=(0, 2), initial=0)
        deviations = np.nan_to_num(actions - problem.goal.at_rest * problem.goal.point[size:, None])
        effort = np.sqrt(np.square(deviations).sum(axis=(0, 2)) / max(ended.sum(), 1))
        movement = np.nan_to_num(np.abs(np.diff(actions, axis=0))).sum(axis=0).mean(axis=1)
        return ResponseMetrics(
            met=float(met.mean()),
            settling=int(outside.max(initial=-1)) + 1 if settles else None,
            overshoot={
                plant.state[item]: float(beyond[item] / distance[item])
                for item in self._controlled
                if not (problem.requirements.ends_early or plant.references)
                and distance[item] > 1e-6 * problem.units[item]
            },
            effort=dict(zip(plant.action, effort.tolist(), strict=True)),
            movement=dict(zip(plant.action, movement.tolist(), strict=True)),
            actions=dict(zip(plant.action, map(self._lines, actions.swapaxes(0, 1)), strict=True)),
            states=[self._lines(states[:, item]) for item in self.plane],
        )

    def _lines(self, values: Array) -> list[list[float]]:
        """Return the episodes that are drawn, to five digits, of values (step, episode)."""
        rows = values[:: self.stride, _DRAWN].T
        return [[float(f"{x:.5g}") for x in row[np.isfinite(row)]] for row in rows]


def _controlled_states(task: Task) -> list[int]:
    """Return the indices of the states that the target reads, or with no target the other specs."""
    assert task.plant
    required = claimed(task).requirements
    conditions = [r.condition for r in [r for r in required if r.is_target] or required]
    trees = [task.true_signals[name] for name in needed(task.true_signals, conditions)]
    read = {x.path for tree in trees for x in tree.walk() if x.op == "read"}
    moving = [item for item in range(len(task.plant.dynamics)) if not task.plant.constant[item]]
    return [item for item in moving if ("true", item) in read] or moving or [0]
