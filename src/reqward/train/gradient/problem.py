"""A task's closed loop as an optimal control problem: batches of episodes, and their loss.

The loss is the requirements' (see `loss`) plus a cost of control effort. Its gradient by each of
the loop's reports is an adjoint, from which the kernel backpropagates through time. A `history`
has the shape (step, report, episode).
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from reqward.evidence.verdict import Proof
from reqward.expr.numeric import Array, Mask
from reqward.expr.tree import call, name, read
from reqward.loop import claims
from reqward.loop.calibration import fewest_substeps
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.program import Loop
from reqward.loop.sampler import Sampler
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.task.closing import closed
from reqward.task.task import Task
from reqward.train.gradient.atoms import SAFETY, atoms_of, exempted
from reqward.train.gradient.goal import COARSE_INTEGRATION, Probe, find_goal, without_jumps
from reqward.train.gradient.loss import MARGIN_LIMIT, Exemptions, RequirementLoss
from reqward.train.gradient.networks import OutputLayer
from reqward.train.gradient.regulator import regulators
from reqward.train.gradient.stages import Stages
from reqward.verify.loop.jumps import held_reference
from reqward.verify.loop.traces import scenario_of

# The costs of control effort.
_MOVEMENT_WEIGHT = 0.1
_MOVEMENT_SMOOTHING = 0.01  # of half an action's range: below this, a move's cost is quadratic
_SATURATION_WEIGHT = 1.0
_SATURATION_FROM = 0.9  # of half an action's range
_SETTLING_WEIGHT = 0.1
_SETTLING_SHARE = 0.25  # the last share of an episode, in which the states should be at rest
_MEMORY_AT_REST = 1e-3  # of a memory's usual change in a step
_HUGE = 1e30  # whose square is still finite
# After a round in which the attack succeeds.
_REWEIGHT = 3.0  # the factor on the weight of an atom that failed
_RELAX = 0.7  # the factor on the wanted margins, and on the weight of effort
# The batches.
_BASE_EPISODES, _SIDES_PER_BASE = 16, 5  # so many, and as many more for so many sides of the start
_INPUT_SAMPLES = 2000
_FOREVER_HORIZONS = 2  # for which what must hold for all time is trained
_ODE_TOLERANCE = 3e-3  # of a period's change
_DIVERGED = 10  # units, beyond which a state is far from its start
# The steps for which bounds follow an `achieve`: a factor on its latest arrival, and some more.
_ARRIVED_MARGIN, _ARRIVAL_FACTOR, _ARRIVAL_SLACK = 0.5, 1.2, 3
_LEAST_SIZE = 1e-3  # of a state's unit


@dataclass(frozen=True)
class BatchLoss:
    values: Array  # (episode,)
    robustness: Array  # (atom, episode)

    @property
    def mean(self) -> float:
        return float(self.values.mean())


class ControlProblem:
    """The loop of a task whose actions lie within `limits` (action, low or high).

    Attributes:
        exact: The loop as it is deployed. `smooth` has a gradient, and `bounded` is for enclosures.
        margins, state, preactivations, applied: The slices of a history's reports that hold the
            atoms' margins and exemptions, the true state, the last layer's pre-activations, and
            the applied actions.
        base: The scenarios that every descent includes.
        units: The typical size of each state.
        steps: How many steps the batches have taken.
        failures: How many episodes have failed each requirement.
    """

    def __init__(self, task: Task, limits: Array, rng: np.random.Generator) -> None:
        task, machine = closed(task), (task.written or task).machine
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.steps, self.substeps = task, task.plant, 0, 1
        self.atoms, self.outputs = atoms_of(task), OutputLayer(limits, task.plant.choices)
        steady = without_jumps(task)
        if machine and (stages := Stages(steady, machine, limits)):
            *others, last = self.atoms
            succeeded = call("gt", call("prev", call("where", last.condition, 1, 0)), 0.5)
            self.atoms = [
                *(exempted(atom, succeeded) for atom in others),
                replace(last, margin=stages.margin),
                *stages.waypoints(last),
            ]
            self.goal, self._regulators = stages.goal, stages.regulators
        else:
            probe = Probe(steady, self.atoms, limits)
            self.goal = find_goal(steady, self.atoms, limits, probe)
            self._regulators = partial(regulators, steady, self.atoms, self.goal, probe)
        self.exemptions = Exemptions(self.atoms)
        self.row_units = self.goal.units[self.exemptions.atom_of_row]
        self.requirements = RequirementLoss(self.atoms, task.horizon)
        self.units = np.array(task.state_units())
        self.horizon = task.horizon * (_FOREVER_HORIZONS if task.forever else 1)
        self._effort_weight, self.movement_weight = 1.0, _MOVEMENT_WEIGHT
        self.may_wind_up = bool(task.written and task.written.memory and held_reference(task))
        self.failures = Counter[str]()
        texts = np.array(["" if a.waypoint else a.requirement.text for a in self.atoms])
        self._atoms_by_requirement = {str(text): texts == text for text in texts}
        self._build_loops()
        start = claims.start_box(task)
        self.sampler = Sampler(start, self.exact, self.horizon, rng)
        sides = (np.ptp(self.sampler.start, axis=1) > 0).sum()
        self.base = self.sampler.extremes(_BASE_EPISODES * (1 + sides // _SIDES_PER_BASE))

    def _build_loops(self) -> None:
        task, plant, reports = self.task, self.plant, claims.Reports()
        exemptions = filter(None, (atom.exemption for atom in self.atoms))
        self.margins = reports.add([*(atom.margin for atom in self.atoms), *exemptions])
        self.state = reports.add(claims.true_state(task)[: len(plant.state)])
        continuous_actions = 0 if plant.choices else len(plant.action)
        self.preactivations = reports.add(
            read("pre_activations", item) for item in range(continuous_actions)
        )
        self.bounded = Loop(plant, task.true_signals, task.stack, reports=[*reports])
        self.applied = reports.add(map(name, plant.action))
        inputs = len(plant.observe) * task.stack
        self._inputs = reports.add(read("fed", item) for item in range(inputs))
        # An ode's safety atoms are watched between the samples too.
        watches = [
            claims.watch(task, atom.requirement, index, atom.condition)
            for index, atom in enumerate(self.atoms)
            if atom.rank == SAFETY and plant.continuous and not atom.window
        ]
        self._watched = [watch.claim for watch in watches]
        self._between_samples = reports.add(read("least", item) for item in range(len(watches)))
        self.exact = replace(self.bounded, reports=reports, watches=watches)

    @cached_property
    def smooth(self) -> Loop:
        """The loop that has a gradient: a discrete action is the mean under a softmax."""
        if not self.plant.choices:
            return self.exact
        [action] = self.plant.action
        values = np.array(self.plant.choices)
        # The kernel gives the mean index, which a straight line maps to a value.
        gain, offset = np.polyfit(np.arange(len(values)), values, 1)
        definitions = {**self.exact.definitions, action: read("action") * gain + offset}
        return replace(self.exact, control="relaxed", definitions=definitions)

    @cached_property
    def idle(self) -> Network:
        """The network that always gives the goal's action, or 0 if the goal is no equilibrium."""
        action = self.goal.point[len(self.plant.state) :] * self.goal.at_rest
        gain = np.zeros((len(action), self._inputs.stop - self._inputs.start))
        return self.outputs.linear(gain, np.clip(action, *self.outputs.limits.T))

    def linear_starts(self) -> list[Network]:
        """Return the idle network, and then the regulators, those with the least loss first."""
        others = [self.outputs.linear(*law) for law in self._regulators()]
        self.calibrate(others[len(others) // 2] if others else self.idle)
        batch = self.batch(weights := Weights(self.idle), self.base, self.smooth)

        def loss(network: Network) -> float:
            weights.values[:] = np.append(network.layers[0].weight, network.layers[0].bias)
            return self.evaluate(batch).mean

        return [self.idle, *sorted(others, key=loss)]

    def begin_with(self, network: Network) -> None:
        """Prepare for a descent from this network, and reset the weights of the loss."""
        self.calibrate(network)
        self._measure_units(network)
        self.requirements.reset()
        self._effort_weight = 1.0

    def calibrate(self, network: Network) -> None:
        """Choose an ode's substeps, for the starts and for states along this network's episodes."""
        if self.plant.continuous:
            weights, scenarios = Weights(network), self.base
            states = self.run(weights, scenarios, COARSE_INTEGRATION).history[:, self.state]
            later = scenarios.starts.copy()
            steps = np.linspace(1, self.horizon / 2, scenarios.size).astype(int)
            later[: states.shape[1]] = states[steps, :, np.arange(scenarios.size)].T
            scenarios = scenarios.join(scenarios._replace(starts=later))
            self.substeps = fewest_substeps(
                self.exact, weights, scenarios, self.units, _ODE_TOLERANCE
            )

    def _measure_units(self, network: Network) -> None:
        """Where a state moves far beyond the size that the task suggests, make that distance its
        unit. An episode counts until a margin falls to 2 m - 2, where m <= 0 is the least at the
        start: from there on it is diverging."""
        batch, sizes = self.run(Weights(network), self.base), np.array(self.task.state_sizes())
        margins, states = self.scaled(batch.history[:, self.margins]), batch.history[:, self.state]
        near = (margins > 2 * margins[0].min(axis=1, keepdims=True).clip(max=0) - 2).all(axis=1)
        near = np.logical_and.accumulate(near) & _alive(batch, len(near))
        moves = np.nan_to_num(np.abs(states - states[0]) * near[:, None], posinf=0).max(axis=(0, 2))
        self.units[: len(moves)] = np.where(
            moves > _DIVERGED * sizes[: len(moves)], moves, self.task.state_units()[: len(moves)]
        )

    def reweight(self, failing: Mask) -> None:
        """Give the `failing` atoms more weight, and relax what competes with them."""
        self.requirements.weights[failing & self.requirements.claimed] *= _REWEIGHT
        self.requirements.wanted_margins *= _RELAX
        self._effort_weight *= _RELAX

    def raise_margins(self) -> None:
        """Move the wanted margins two thirds of the way to 1: those of the atoms that must hold
        after each jump, or else all. A proof by jumps needs an invariant set around the episodes,
        and that set must still meet the requirements."""
        timed = [bool(atom.exemption) for atom in self.atoms]
        wanted = self.requirements.wanted_margins
        chosen = timed if any(timed) else True
        self.requirements.wanted_margins = np.where(chosen, (wanted + 2) / 3, wanted)
        self._effort_weight *= _RELAX

    def with_counterexample(self, proof: Proof, hard: Scenarios) -> Scenarios:
        """Return the hard scenarios with the proof's counterexample, if it has one, first."""
        if not (trace := proof.counterexample):
            return hard
        kept = hard.take(slice(_BASE_EPISODES - 1))
        return scenario_of(self.task, trace, self.horizon).join(kept)

    def batch(
        self,
        weights: Weights,
        scenarios: Scenarios,
        loop: Loop,
        integration: Integration | None = None,
        gradient: bool = False,
    ) -> Episodes:
        """Return episodes that are ready to run, by default with the calibrated substeps."""
        integration = integration or Integration(self.substeps, adaptive=False)
        batch = Episodes(
            loop,
            weights,
            scenarios.size,
            self.horizon,
            integration,
            history=True,
            gradient=gradient,
        )
        batch.load(scenarios)
        return batch

    def run(
        self, weights: Weights, scenarios: Scenarios, integration: Integration | None = None
    ) -> Episodes:
        (batch := self.batch(weights, scenarios, self.exact, integration)).run()
        self.steps += self.horizon
        return batch

    def inputs(self, network: Network, scenarios: Scenarios) -> Array:
        """Return a sample (sample, input) of what the network is fed before episodes diverge."""
        batch = self.run(Weights(network), scenarios)
        states = batch.history[:, self.state]
        near = np.abs(states - states[0]) <= _DIVERGED * self.units[: states.shape[1], None]
        usable = np.logical_and.accumulate(near.all(axis=1))[:-1] & _alive(batch, len(states))[1:]
        usable[0] = True
        inputs = np.nan_to_num(batch.history[1:, self._inputs].transpose(0, 2, 1)[usable])
        return np.asarray(inputs[:: 1 + len(inputs) // _INPUT_SAMPLES])

    def extent(self, network: Network, scenarios: Scenarios) -> tuple[int, Array]:
        """Return for how many steps a proof must follow these episodes, and their states' sizes."""
        history = self.run(Weights(network), scenarios).history
        sizes = np.nan_to_num(np.ptp(history[:, self.state], axis=(0, 2)), posinf=0) / 2
        units = self.units[: len(sizes)]
        steps = self.horizon
        if self.requirements.ends_early:
            margins = self.scaled(history[:, self.margins])[:, self.requirements.target].min(axis=1)
            arrivals = np.minimum(margins, _ARRIVED_MARGIN).argmax(axis=0)
            steps = min(steps, int(_ARRIVAL_FACTOR * arrivals.max()) + _ARRIVAL_SLACK)
        return steps, np.clip(sizes, _LEAST_SIZE * units, _DIVERGED * units)

    def in_units(self, rows: Array) -> Array:
        """Return the reports `margins` (step, row, episode) in their atoms' units."""
        return _clipped(rows / self.row_units[:, None])

    def scaled(self, rows: Array) -> Array:
        """Return the atoms' margins (step, atom, episode), from the reports `margins`."""
        return self.exemptions(self.in_units(rows))[0]

    @np.errstate(all="ignore")
    def evaluate(self, batch: Episodes, steps: int | None = None) -> BatchLoss:
        """Run a batch, or its first `steps`, and return its loss. If it was built for a gradient,
        also seed its backward pass with the adjoints of the sum over its episodes."""
        batch.run(steps)
        self.steps += (steps := steps or batch.horizon)
        history, alive = batch.history[: steps + 1], _alive(batch, steps + 1)[:, None]
        if not alive.all():
            history = np.where(alive, history, np.nan)
        margins, between = history[:, self.margins], history[:, self._between_samples]
        if watching := self._watched and self.substeps > 1:
            worse, margins = between < margins[:, self._watched], margins.copy()
            margins[:, self._watched] = np.where(worse, between, margins[:, self._watched])
        margins, sources = self.exemptions(rows := self.in_units(margins))
        loss, adjoints = self.requirements(margins), np.zeros_like(history)
        by_rows = self.exemptions.backward(loss.gradient, sources)
        adjoints[:, self.margins] = by_rows * (rows > -MARGIN_LIMIT) / self.row_units[:, None]
        if watching:
            adjoints[:, self._between_samples] = adjoints[:, self._watched] * worse
            adjoints[:, self._watched] *= ~worse
        values = loss.values + self._effort_weight * self._effort(history, adjoints)
        if batch.seeds.size:
            batch.seeds[: steps + 1] = np.nan_to_num(adjoints, copy=False)
        for text, atoms in self._atoms_by_requirement.items():
            self.failures[text] += int((loss.robustness[atoms].min(axis=0) < 0).sum())
        self.start_margins = margins[0].min(axis=1)  # (atom,): the least at this batch's starts
        return BatchLoss(values, loss.robustness)

    def _effort(self, history: Array, adjoints: Array) -> Array:
        """Return each episode's cost of control effort. Here and in its terms, the gradient is
        added to `adjoints` with the effort's weight, and the cost is returned without it."""
        values = self._movement(history, adjoints)
        if not self.plant.choices:
            cost, gradient = self.saturation(history[1:, self.preactivations])
            adjoints[1:, self.preactivations] = self._effort_weight * gradient
            values = values + cost
        if self.goal.at_rest and not (self.requirements.ends_early or self.plant.references):
            values += self._settling(history, adjoints)
        if self.may_wind_up:
            values = values + self._windup(history, adjoints)
        return values

    def _movement(self, history: Array, adjoints: Array) -> Array:
        """The actions' total variation, smoothed as sum(sqrt(du^2 + eps^2) - eps), where du is a
        step's change over half the range."""
        radius = np.ptp(self.outputs.limits, axis=1, keepdims=True) / 2
        moves = np.nan_to_num(np.diff(history[1:, self.applied], axis=0) / radius, copy=False)
        lengths = np.sqrt(moves * moves + _MOVEMENT_SMOOTHING**2)
        gradient = self._effort_weight * self.movement_weight / radius * moves / lengths
        adjoints[2:, self.applied] += gradient
        adjoints[1:-1, self.applied] -= gradient
        return np.asarray(self.movement_weight * (lengths - _MOVEMENT_SMOOTHING).sum(axis=(0, 1)))

    def _settling(self, history: Array, adjoints: Array) -> Array:
        """The mean of log(1 + |v|^2) over the last steps, where v is the state's rate of change in
        units per episode."""
        count = max(int(_SETTLING_SHARE * len(history)), 1)
        scale = self.units[: len(self.plant.state), None] / (len(history) - 1)
        drift = _clipped(np.diff(history[-count - 1 :, self.state], axis=0) / scale)
        squares = np.square(drift).sum(axis=1, keepdims=True)
        factor = 2 * self._effort_weight * _SETTLING_WEIGHT / count
        gradient = factor * drift / (1 + squares) / scale
        adjoints[-count:, self.state] += gradient
        adjoints[-count - 1 : -1, self.state] -= gradient
        return np.asarray(_SETTLING_WEIGHT * np.log1p(squares).mean(axis=0)[0])

    def _windup(self, history: Array, adjoints: Array) -> Array:
        """The same for the controller's memory, over the steps at which a reference has stayed for
        most of its hold.

        The requirements may not need an integrator, but one that the network ignores drifts for
        ever, and then the loop has no invariant set. The logarithm rewards its rate of decay.
        """
        assert self.task.written and self.task.horizon  # noqa: PT018
        row_of = {n: self.state.start + index for index, n in enumerate(self.plant.state)}
        rows = [row_of[n] for n in self.task.written.memory]
        reference, steps = held_reference(self.task), np.arange(1, len(history))[:, None]
        jumps = np.diff(history[:, row_of[reference]], axis=0) != 0
        since_jump = steps - np.maximum.accumulate(steps * jumps)
        counted = since_jump >= (1 - _SETTLING_SHARE) * self.plant.references[reference]
        factors = _SETTLING_WEIGHT * counted / counted.sum(axis=0).clip(min=1)
        scale = _MEMORY_AT_REST * self.units[np.subtract(rows, self.state.start), None]
        scale /= self.task.horizon**0.5  # see `memory_ranges`
        drift = np.nan_to_num(np.diff(history[:, rows], axis=0) / scale).clip(-_HUGE, _HUGE)
        squares = np.square(drift).sum(axis=1)
        gradient = (2 * self._effort_weight * factors / (1 + squares))[:, None] * drift / scale
        adjoints[1:, rows] += gradient
        adjoints[:-1, rows] -= gradient
        return np.asarray((factors * np.log1p(squares)).sum(axis=0))

    def saturation(self, preactivations: Array) -> tuple[Array, Array]:
        """Return the cost (episode,) of pre-activations (step, action, episode) near or beyond the
        actions' limits, and its gradient. A clipped action has no gradient to bring it back.

        The cost is the mean over steps of log(1 + b^2), where b is the excess in half ranges.
        """
        limits = self.outputs.limits
        centre = limits.mean(axis=1, keepdims=True)
        radius = np.ptp(limits, axis=1, keepdims=True) / 2
        relative = _clipped((preactivations - centre) / radius)
        excess = relative - relative.clip(-_SATURATION_FROM, _SATURATION_FROM)
        squares, weight = excess * excess, _SATURATION_WEIGHT / len(preactivations)
        cost = weight * np.log1p(squares).sum(axis=(0, 1))
        return cost, 2 * weight * excess / (1 + squares) / radius


def _clipped(values: Array) -> Array:
    """Limit values to the size MARGIN_LIMIT. NaN becomes the lower limit."""
    return np.fmin(np.fmax(values, -MARGIN_LIMIT), MARGIN_LIMIT)


def _alive(batch: Episodes, rows: int) -> Mask:
    """Return (step, episode) whether a row of the history comes before the episode has ended."""
    return np.asarray(np.arange(rows)[:, None] <= batch.steps)
