"""One step of the closed loop on affine forms: observe, act, delay, move, and update the memory.

Where a switch is open, the step may branch. It is then repeated under each case, and each case's
set is narrowed to where its guard allows it. A box or a branch of one is a member of the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from reqward.audit.choice import choice
from reqward.audit.controller import AuditController
from reqward.audit.flow import Flow, FlowSegment
from reqward.audit.forms import Arithmetic
from reqward.audit.reduction import narrowed
from reqward.audit.rules import backend
from reqward.audit.values import (
    Assumed,
    BatchForm,
    Switches,
    Truth,
    Value,
    joined,
    picked,
    within,
)
from reqward.expr.history import DERIVED, derived
from reqward.expr.numeric import Indices, Mask
from reqward.expr.program import Program
from reqward.expr.tree import TIME, Expr, read
from reqward.plant.model import DELAY, Plant, Range
from reqward.task.task import Task

# Tuned: the most branches of one box, and the most switches on which one step branches.
_BRANCHES, _DEPTH = 32, 3
_UPDATE_INPUTS = "true", "obs", "action", "draw", "number"


class StateForms(NamedTuple):
    """All that the closed loop carries from one step to the next."""

    true: list[BatchForm]  # the plant's states, and then its uncertain constants
    stack: list[BatchForm]  # the earlier observations, oldest first; none at the start
    queue: list[BatchForm]  # the delayed actions, oldest first
    action: list[Value]  # that led here; of a discrete one, the index
    memory: list[Value]  # what the requirements remember

    @property
    def loop_state(self) -> list[BatchForm]:
        """The part on which the loop's future depends."""
        return [*self.true, *self.stack, *self.queue]

    @property
    def forms(self) -> list[BatchForm]:
        return [x for x in chain(*self) if isinstance(x, BatchForm)]

    def with_forms(self, forms: Iterable[BatchForm]) -> StateForms:
        """Return it with others in place of its `forms`."""
        new = iter(forms)
        true, stack, queue = ([next(new) for _ in xs] for xs in (self.true, self.stack, self.queue))
        action, memory = (
            [next(new) if isinstance(x, BatchForm) else x for x in xs]
            for xs in (self.action, self.memory)
        )
        return StateForms(true, stack, queue, action, memory)

    def moved(self, states: list[BatchForm]) -> StateForms:
        """Return it with these as the plant's first states."""
        return self._replace(true=[*states, *self.true[len(states) :]])

    def members(self, chosen: Mask | Indices) -> StateForms:
        return self.with_forms(picked(x, chosen) for x in self.forms)


class Stepped(NamedTuple):
    state: StateForms
    parents: Indices  # the old member from which each new one comes
    passed: Mask  # the old members that passed the check between the samples


BetweenSamples = Callable[[list[FlowSegment], StateForms], Mask]
"""Says which members meet the requirements throughout an ode's period."""


def queue_size(plant: Plant) -> int:
    """Return how many numbers the delayed actions take. A discrete one has an index and a value."""
    return plant.delay * (2 if plant.choices else len(plant.action))


class LoopStep:
    def __init__(self, affine: Arithmetic, task: Task, controller: AuditController) -> None:
        assert task.plant
        self._affine, self._plant, self.controller = affine, task.plant.by_value(), controller
        self._stack, self.number = task.stack, 0  # of the next step
        plant, rules = self._plant, backend(affine)
        self._observe = plant.program(*plant.observe).function(rules)
        self._advance = plant.motion.function(rules)
        self._updates = [
            Program(_UPDATE_INPUTS, task.plant.definitions, (*map(_timed, trees),)).function(rules)
            for trees in (updates.values() for updates in plant.updates)
        ]
        self.flow = Flow(affine, plant, task.state_units()) if plant.continuous else None

    def first_state(self, forms: list[BatchForm]) -> StateForms:
        """Return the state at an episode's start. Each delayed action is the one nearest to 0."""
        plant, ranges = self._plant, (ends or (0.0, 0.0) for ends in self._plant.action.values())
        idle = [min(max(0.0, low), high) for low, high in ranges]
        if plant.choices:
            idle = [*min(enumerate(plant.choices), key=lambda pair: abs(pair[1]))]
        queue = [*map(self._affine.form, idle * plant.delay)]
        return StateForms(forms, [], queue, [0.0] * len(plant.action), [])

    def later_state(self, forms: list[BatchForm]) -> StateForms:
        """Return the state that has this `loop_state`, and no past."""
        true, queue = len(self._plant.constant), len(forms) - queue_size(self._plant)
        no_action: list[Value] = [0.0] * len(self._plant.action)
        return StateForms(forms[:true], forms[true:queue], forms[queue:], no_action, [])

    def take(
        self, state: StateForms, owners: Indices, branch: bool, between: BetweenSamples
    ) -> Stepped:
        """Take a step, and follow the cases of its open switches if `branch` is set.

        `owners` has each member's box. Where a box would get too many branches, its members stay
        whole, and their cases only tighten their intervals.
        """
        affine, everyone, rows = self._affine, np.arange(len(owners)), self._affine.symbols
        met = Switches() if branch else None
        whole, passed = self._once(state, met, between)
        if not met or not (unsure := _open(met, len(owners))).any():
            return Stepped(whole, everyone, passed)
        used, parents, split = affine.symbols, everyone, np.any(unsure, axis=0)
        leaves, sources, all_cases_passed = [], [], split.copy()
        for depth in range(1, _DEPTH + 1):
            twice = np.tile(np.flatnonzero(unsure.any(axis=0)), 2)
            met, parents = Switches(_both_cases(met, unsure, twice)), parents[twice]
            affine.restart(len(twice), rows)
            after, good = self._once(state.members(parents), met, between)
            unsure = _open(met, len(twice)) & (depth < _DEPTH)
            done, used = ~np.any(unsure, axis=0), max(used, affine.symbols)
            leaves.append([picked(x, done) for x in after.forms])
            sources.append(parents[done])
            all_cases_passed[parents[done & ~good]] = False
            if done.all():
                break
        source = np.concatenate(sources)
        branches = np.bincount(owners[np.append(everyone[~split], source)])
        merged = ~split | (branches[owners] > _BRANCHES)
        forms = []
        for x, *parts in zip(whole.forms, *leaves, strict=True):
            cases = joined(parts)
            low, high = np.where(split, np.inf, x.low), np.where(split, -np.inf, x.high)
            np.minimum.at(low, source, cases.low)
            np.maximum.at(high, source, cases.high)
            kept = picked(within(x, low, high), merged)
            forms.append(joined([kept, picked(cases, ~merged[source])]))
        parents = np.append(everyone[merged], source[~merged[source]])
        affine.restart(len(parents), used)
        return Stepped(whole.with_forms(forms), parents, passed | all_cases_passed)

    def _once(
        self, state: StateForms, met: Switches | None, between: BetweenSamples
    ) -> tuple[StateForms, Mask]:
        """Take a step under the cases that `met` assumes, and record its switches there."""
        affine, plant = self._affine, self._plant
        affine.switches, passed = met, np.ones(affine.count, bool)
        observed = self._noisy(self._observe(state.true, None)[0], plant.sensor_noise)
        inputs = [*state.stack, *observed] if state.stack else observed * self._stack
        if plant.choices:
            sent = [*choice(affine, self.controller, inputs, plant.choices)]
        else:
            sent = self.controller.outputs(affine, inputs, fold=True)
        queue, count = [*state.queue, *sent], len(plant.action)
        due = self._due(queue, len(sent), state.true)
        state = state._replace(
            stack=inputs[len(observed) :], queue=queue[len(sent) :], action=[*due[:count]]
        )
        forms = self._in_cases([*state.forms, *due[-count:]], met, 0)
        state, applied = state.with_forms(forms[:-count]), forms[-count:]
        before_plant = len(met.truths) if met else 0
        moved: Sequence[Value]
        if self.flow:
            segments = [*self.flow.segments(state.true, applied)]
            passed, moved = between(segments, state), segments[-1].states(1.0, 1.0)
        else:
            disturbances = [affine.between(*ends) for ends in plant.disturbances.values()]
            moved = self._advance(state.true, applied, disturbances)[0]
        affine.switches, state = met, state.moved(self._noisy(moved, plant.noise[: len(moved)]))
        draws = [affine.between(*ends) for ends in plant.draws.values()]
        for entries, update in zip(plant.updates, self._updates, strict=True):
            own = sent[0] if plant.choices else sent
            news = update(state.true, observed, own, draws, affine.form(float(self.number)))[0]
            for entry, value in zip(entries, news, strict=True):
                state.true[plant.state.index(entry)] = affine.form(value)
        affine.switches = None
        return state.with_forms(self._in_cases(state.forms, met, before_plant)), passed

    def _due(self, queue: list[BatchForm], width: int, true: list[BatchForm]) -> list[BatchForm]:
        """Return the action that was sent as many steps ago as this episode's delay."""
        plant, due = self._plant, queue[:width]
        if DELAY not in plant.uncertain:
            return due
        delay = true[plant.entries.index(DELAY)]
        for steps in reversed(range(plant.delay)):
            sooner = Truth(delay.high < steps + 0.5, delay.low > steps + 0.5)
            then = queue[(plant.delay - steps) * width :][:width]
            due = [self._affine.blend(sooner, *pair) for pair in zip(then, due, strict=True)]
        return due

    def _in_cases(
        self, forms: list[BatchForm], met: Switches | None, first: int
    ) -> list[BatchForm]:
        """Narrow the forms to the assumed cases, from the switch numbered `first` on. The guards
        that are still to be applied are narrowed with them."""
        if not met or met.assumed is None:
            return forms
        sides = met.assumed.sides
        numbers = [n for n in range(first, len(met.truths)) if sides[n].any()]
        forms = forms + [met.guards[n] for n in numbers]
        for n in reversed(numbers):
            limits = np.where(sides[n] > 0, 0, -np.inf), np.where(sides[n] < 0, 0, np.inf)
            forms = narrowed(self._affine, forms[:-1], forms[-1], *limits)
        return forms

    def _noisy(self, values: Sequence[Value], noise: Sequence[Range]) -> list[BatchForm]:
        affine, forms = self._affine, [*map(self._affine.form, values)]
        return [
            affine.add(x, affine.between(*ends)) if any(ends) else x
            for x, ends in zip(forms, noise, strict=True)
        ]


def _timed(tree: Expr) -> Expr:
    """An update keeps no count of its own, and so is told the step's number."""
    if tree.op in DERIVED:
        return _timed(derived(tree))
    return read("number") if tree == TIME else tree.map(_timed)


def _open(met: Switches, count: int) -> Mask:
    """Return (switch, member): which are undecided, and have a guard by which to branch."""
    pairs = zip(met.truths, met.guards, strict=True)
    rows = [~(truth.true | truth.false) & np.isfinite(guard.slack) for truth, guard in pairs]
    return np.reshape(rows, (len(rows), count)).astype(bool)


def _both_cases(met: Switches, unsure: Mask, twice: Indices) -> Assumed:
    """Return what the members that are listed `twice` assume: all that they did before, and that
    their first open switch holds in the first copy, and fails in the second."""
    sides = (np.zeros(unsure.shape) if met.assumed is None else met.assumed.sides)[:, twice]
    sides[unsure.argmax(axis=0)[twice], range(len(twice))] = np.repeat([1, -1], len(twice) // 2)
    return Assumed(sides, np.array(met.thresholds, float)[:, twice])
