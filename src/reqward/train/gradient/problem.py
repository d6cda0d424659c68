"""A task's closed loop as the learner sees it: episodes, their loss, and the worst of them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from reqward.evidence.verdict import Proof
from reqward.expr.numeric import Array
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
from reqward.train.gradient.atoms import SAFETY, atoms_of, excused
from reqward.train.gradient.goal import Probe, at_rest, find_goal
from reqward.train.gradient.loss import FAR, Excuses, RequirementLoss
from reqward.train.gradient.networks import Outputs
from reqward.train.gradient.regulator import regulators
from reqward.train.gradient.stages import Stages
from reqward.verify.loop.jumps import held_reference
from reqward.verify.loop.traces import scenario_of

_TOLERANCE = 3e-3  # of a period's change, for an ode's steps
_MOVEMENT, _SMOOTHING = 0.1, 0.01  # the weight of the actions' total movement; where it is rounded
_SATURATION, _INSIDE = (
    1.0,
    0.9,
)  # the weight of asking for more than this share of an action's range
_SETTLING, _LATE = 0.1, 0.25  # the weight of the states' drift, in this last share of an episode
_STILL = 1e-3  # of its usual change in a step: that of a memory which has come to rest
_BASE, _SAMPLES = 16, 2000  # episodes, and as many more for five sides of the start; inputs
_BEYOND, _NEAR = 2, 10  # horizons; units
_INSISTING, _YIELDING = 3.0, 0.7  # factors on a failing atom's weight, and on what competes with it


@dataclass(frozen=True)
class Outcome:
    """Of a batch of episodes."""

    values: Array  # the loss of each
    room: Array  # (atom, episode)

    @property
    def value(self) -> float:
        return float(self.values.mean())


class Problem:
    """`limits` is the box of the actions. `steps` counts the steps that batches have taken."""

    def __init__(self, task: Task, limits: Array, rng: np.random.Generator) -> None:
        task, machine = closed(task), (task.written or task).machine
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.steps, self.substeps = task, task.plant, 0, 1
        self.atoms, self.outputs = atoms_of(task), Outputs(limits, task.plant.choices)
        resting = at_rest(task)
        if machine and (stages := Stages(resting, machine, limits)):
            *others, last = self.atoms
            over = call("gt", call("prev", call("where", last.condition, 1, 0)), 0.5)
            self.atoms = [
                *(excused(atom, over) for atom in others),
                replace(last, margin=stages.margin),
            ]
            self.atoms += stages.visits(last)
            self.goal, self._regulators = stages.goal, stages.regulators
        else:
            probe = Probe(resting, self.atoms, limits)
            self.goal = find_goal(resting, self.atoms, limits, probe)
            self._regulators = partial(regulators, resting, self.atoms, self.goal, probe)
        self.excuses = Excuses(self.atoms)
        self.row_units = self.goal.units[self.excuses.rows]
        self.requirements, self.units = (
            RequirementLoss(self.atoms, task.horizon),
            np.array(task.state_units()),
        )
        # What must hold for all time is trained for longer than the horizon.
        self.horizon, self._effort_weight = task.horizon * (_BEYOND if task.forever else 1), 1.0
        self.movement = _MOVEMENT
        self.winds_up = bool(task.written and task.written.memory and held_reference(task))
        self.failures = Counter[str]()  # episodes, by the requirement that they failed
        texts = np.array([atom.requirement.text * (not atom.visit) for atom in self.atoms])
        self._by_requirement = {str(text): texts == text for text in texts}
        reports, plant = claims.Reports(), task.plant
        excuses = filter(None, (atom.excuse for atom in self.atoms))
        self.margins = reports.add([*(atom.margin for atom in self.atoms), *excuses])
        self.state = reports.add(claims.true_state(task)[: len(plant.state)])
        self.sums = reports.add(
            read("sums", item) for item in range(len(plant.action) * (not plant.choices))
        )
        self.bounded = Loop(plant, task.true_signals, task.stack, reports=[*reports])
        self.applied = reports.add(map(name, plant.action))
        self._fed = reports.add(
            read("fed", item) for item in range(len(plant.observe) * task.stack)
        )
        watches = [
            claims.watch(task, atom.requirement, place, atom.condition)
            for place, atom in enumerate(self.atoms)
            if atom.rank == SAFETY and plant.continuous and not atom.window
        ]
        self._watched = [watch.claim for watch in watches]
        self._least = reports.add(read("least", item) for item in range(len(watches)))
        self.exact = replace(self.bounded, reports=reports, watches=watches)
        self.sampler = Sampler(claims.start_box(task), self.exact, self.horizon, rng)
        self.base = self.sampler.extremes(
            _BASE * (1 + (np.ptp(self.sampler.start, axis=1) > 0).sum() // 5)
        )

    @cached_property
    def idle(self) -> Network:
        """The network that only holds the goal's action."""
        action = self.goal.point[len(self.plant.state) :] * self.goal.at_rest
        gain = np.zeros((len(action), self._fed.stop - self._fed.start))
        return self.outputs.linear(gain, np.clip(action, *self.outputs.limits.T))

    def begin_with(self, network: Network) -> None:
        """Forget the weights that an earlier start has led to."""
        self.calibrate(network)
        self._measure_units(network)
        self.requirements.reset()
        self._effort_weight = 1.0

    def _measure_units(self, network: Network) -> None:
        """A state's start may tell little of its size. Where that is so, take the size that it has
        in these episodes, for as long as they come no further from the requirements."""
        batch, sizes = self.run(Weights(network), self.base), np.array(self.task.state_sizes())
        margins, states = self.scaled(batch.history[:, self.margins]), batch.history[:, self.state]
        near = (margins > 2 * margins[0].min(axis=1, keepdims=True).clip(max=0) - 2).all(axis=1)
        near = np.logical_and.accumulate(near) & _alive(batch, len(near))
        moves = np.nan_to_num(np.abs(states - states[0]) * near[:, None], posinf=0).max(axis=(0, 2))
        self.units[: len(moves)] = np.where(
            moves > _NEAR * sizes[: len(moves)], moves, self.task.state_units()[: len(moves)]
        )

    def insist(self, failing: Any) -> None:
        """Give these atoms more weight, and ask all for less margin."""
        self.requirements.weights[failing & self.requirements.claimed] *= _INSISTING
        self.requirements.spare *= _YIELDING
        self._effort_weight *= _YIELDING

    def ask_more(self) -> None:
        """A proof by jumps needs a region that holds the runs with room to spare, so ask for larger
        margins of what must hold after each jump."""
        timed = [bool(atom.excuse) for atom in self.atoms]
        spare = self.requirements.spare
        self.requirements.spare = np.where(timed if any(timed) else True, (spare + 2) / 3, spare)
        self._effort_weight *= _YIELDING

    def learn_from(self, proof: Proof, hard: Scenarios) -> Scenarios:
        """Return the hard scenarios with a proof's counterexample first."""
        if not (trace := proof.counterexample):
            return hard
        return scenario_of(self.task, trace, self.horizon).join(hard.take(slice(_BASE - 1)))

    @cached_property
    def smooth(self) -> Loop:
        """The loop that has a gradient: a discrete action is the mean under a softmax."""
        if not self.plant.choices:
            return self.exact
        [action] = self.plant.action
        values = np.array(self.plant.choices)
        order = np.polyfit(
            np.arange(len(values)), values, 1
        )  # the index's mean stands for the value's
        definitions = {**self.exact.definitions, action: read("action") * order[0] + order[1]}
        return replace(self.exact, control="relaxed", definitions=definitions)

    def calibrate(self, network: Network) -> None:
        """Choose an ode's steps, for the starts and for states along this network's episodes."""
        if self.plant.continuous:
            weights, scenarios = Weights(network), self.base
            states = self.run(weights, scenarios, integration=Integration(4)).history[:, self.state]
            later = scenarios.starts.copy()
            steps = np.linspace(1, self.horizon / 2, scenarios.size).astype(int)
            later[: states.shape[1]] = states[steps, :, np.arange(scenarios.size)].T
            scenarios = scenarios.join(scenarios._replace(starts=later))
            self.substeps = fewest_substeps(self.exact, weights, scenarios, self.units, _TOLERANCE)

    def batch(self, weights: Weights, scenarios: Scenarios, loop: Loop, **options: Any) -> Episodes:
        options.setdefault("integration", Integration(self.substeps, adaptive=False))
        batch = Episodes(loop, weights, scenarios.size, self.horizon, history=True, **options)
        batch.load(scenarios)
        return batch

    def run(self, weights: Weights, scenarios: Scenarios, **options: Any) -> Episodes:
        (batch := self.batch(weights, scenarios, self.exact, **options)).run()
        self.steps += self.horizon
        return batch

    def inputs(self, network: Network, scenarios: Scenarios) -> Array:
        """Return a sample of what the network is fed, as (sample, item), short of lost runs."""
        batch = self.run(Weights(network), scenarios)
        states = batch.history[:, self.state]
        near = np.abs(states - states[0]) <= _NEAR * self.units[: states.shape[1], None]
        usable = np.logical_and.accumulate(near.all(axis=1))[:-1] & _alive(batch, len(states))[1:]
        usable[0] = True
        fed = np.nan_to_num(batch.history[1:, self._fed].transpose(0, 2, 1)[usable])
        return np.asarray(fed[:: 1 + len(fed) // _SAMPLES])

    def extent(self, network: Network, scenarios: Scenarios) -> tuple[int, Array]:
        """Return for how many steps a proof must follow these episodes, and their states' sizes."""
        history = self.run(Weights(network), scenarios).history
        sizes = np.nan_to_num(np.ptp(history[:, self.state], axis=(0, 2)), posinf=0) / 2
        units = self.units[: len(sizes)]
        steps = self.horizon
        if self.requirements.ends_early:
            margins = self.scaled(history[:, self.margins])[:, self.requirements.target].min(axis=1)
            steps = min(steps, int(1.2 * np.minimum(margins, 0.5).argmax(axis=0).max()) + 3)
        return steps, np.clip(sizes, 1e-3 * units, _NEAR * units)

    def linear_starts(self) -> list[Network]:
        """Return the network that does nothing, and then the regulators, the best first."""
        first = self.idle
        others = [self.outputs.linear(*law) for law in self._regulators()]
        self.calibrate(others[len(others) // 2] if others else first)
        batch = self.batch(weights := Weights(first), self.base, self.smooth)

        def value(network: Network) -> float:
            weights.values[:] = np.append(network.layers[0].weight, network.layers[0].bias)
            return self.evaluate(batch).value

        return [first, *sorted(others, key=value)]

    def in_units(self, rows: Array) -> Array:
        """Scale the reports `margins`, as (step, row, episode). One that is lost is far off."""
        return np.fmin(np.fmax(rows / self.row_units[:, None], -FAR), FAR)

    def scaled(self, rows: Array) -> Array:
        """Return from those the atoms' margins (step, atom, episode)."""
        return self.excuses(self.in_units(rows))[0]

    @np.errstate(all="ignore")
    def evaluate(self, batch: Episodes, steps: int | None = None) -> Outcome:
        """Run a batch. If it can be differentiated, set its seeds for the sum of the losses."""
        batch.run(steps)
        self.steps += (steps := steps or batch.horizon)
        history, alive = batch.history[: steps + 1], _alive(batch, steps + 1)[:, None]
        if not alive.all():
            history = np.where(alive, history, np.nan)
        margins, between = history[:, self.margins], history[:, self._least]
        if watching := self._watched and self.substeps > 1:
            worse, margins = between < margins[:, self._watched], margins.copy()
            margins[:, self._watched] = np.where(worse, between, margins[:, self._watched])
        margins, sources = self.excuses(rows := self.in_units(margins))
        loss, seeds = self.requirements(margins), np.zeros_like(history)
        seeds[:, self.margins] = (
            self.excuses.back(loss.derivatives, sources) * (rows > -FAR) / self.row_units[:, None]
        )
        if watching:
            seeds[:, self._least] = seeds[:, self._watched] * worse
            seeds[:, self._watched] *= ~worse
        values = loss.values + self._effort_weight * self._effort(history, seeds)
        if batch.seeds.size:
            batch.seeds[: steps + 1] = np.nan_to_num(seeds, copy=False)
        for text, rows in self._by_requirement.items():
            self.failures[text] += int((loss.room[rows].min(axis=0) < 0).sum())
        self.start_room = margins[0].min(axis=1)
        return Outcome(values, loss.room)

    def _effort(self, history: Array, seeds: Array) -> Array:
        """Return the cost of moving the actuators, of saturating them, and of failing to settle."""
        limits, weight = self.outputs.limits, self._effort_weight
        half = np.ptp(limits, axis=1, keepdims=True) / 2
        moves = np.nan_to_num(np.diff(history[1:, self.applied], axis=0) / half, copy=False)
        lengths = np.sqrt(moves * moves + _SMOOTHING**2)
        slopes = weight * self.movement / half * moves / lengths
        seeds[2:, self.applied] += slopes
        seeds[1:-1, self.applied] -= slopes
        values = self.movement * (lengths - _SMOOTHING).sum(axis=(0, 1))
        if not self.plant.choices:
            cost, slopes = self.saturation(history[1:, self.sums])
            values, seeds[1:, self.sums] = values + cost, weight * slopes
        if self.goal.at_rest and not (self.requirements.ends_early or self.plant.references):
            late = max(int(_LATE * len(history)), 1)
            scale = self.units[: len(self.plant.state), None] / (len(history) - 1)
            drift = np.fmin(
                np.fmax(np.diff(history[-late - 1 :, self.state], axis=0) / scale, -FAR), FAR
            )
            squares = np.square(drift).sum(axis=1, keepdims=True)
            values += _SETTLING * np.log1p(squares).mean(axis=0)[0]
            slopes = 2 * weight * _SETTLING / late * drift / (1 + squares) / scale
            seeds[-late:, self.state] += slopes
            seeds[-late - 1 : -1, self.state] -= slopes
        return np.asarray(values + self._windup(history, seeds) if self.winds_up else values)

    def _windup(self, history: Array, seeds: Array) -> Array:
        """Return the cost of a memory that still moves when a reference is about to be free again.
        The requirements may not need an integrator, but one that is ignored drifts for ever, and
        then no region holds the loop. The logarithm rewards the rate at which it comes to rest."""
        assert self.task.written and self.task.horizon  # noqa: PT018
        places = {n: self.state.start + place for place, n in enumerate(self.plant.state)}
        rows = [places[n] for n in self.task.written.memory]
        reference, steps = held_reference(self.task), np.arange(1, len(history))[:, None]
        jumps = np.diff(history[:, places[reference]], axis=0) != 0
        ages = steps - np.maximum.accumulate(steps * jumps)
        late = ages >= (1 - _LATE) * self.plant.references[reference]
        shares = _SETTLING * late / late.sum(axis=0).clip(min=1)
        scale = _STILL * self.units[np.subtract(rows, self.state.start), None]
        scale /= self.task.horizon**0.5  # see `memory_ranges`
        drift = np.nan_to_num(np.diff(history[:, rows], axis=0) / scale).clip(-1e30, 1e30)
        squares = np.square(drift).sum(axis=1)
        slopes = (2 * self._effort_weight * shares / (1 + squares))[:, None] * drift / scale
        seeds[1:, rows] += slopes
        seeds[:-1, rows] -= slopes
        return np.asarray((shares * np.log1p(squares)).sum(axis=0))

    def saturation(self, sums: Array) -> tuple[Array, Array]:
        """Return the cost of pre-activations (step, action, episode) near or beyond the actions'
        limits, and its derivatives. A saturated action has no gradient of its own to bring it
        back."""
        limits = self.outputs.limits
        middle, half = limits.mean(axis=1, keepdims=True), np.ptp(limits, axis=1, keepdims=True) / 2
        shares = np.fmin(np.fmax((sums - middle) / half, -FAR), FAR)
        beyond = shares - shares.clip(-_INSIDE, _INSIDE)
        squares, weight = beyond * beyond, _SATURATION / len(sums)
        return weight * np.log1p(squares).sum(axis=(0, 1)), 2 * weight * beyond / (
            1 + squares
        ) / half


def _alive(batch: Episodes, rows: int) -> Any:
    """Return (step, episode) which rows of the history are an episode's own."""
    return np.arange(rows)[:, None] <= batch.steps
