"""One step of the closed loop on sets, taken case by case wherever a choice is open."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.sets import SETS, Value, as_forms
from reqward.expr.switches import Switches
from reqward.plant.model import Range
from reqward.policy.network import Network
from reqward.task.task import Task
from reqward.verify.loop.choice import chosen
from reqward.verify.loop.flow import Flow
from reqward.verify.loop.narrow import narrowed
from reqward.verify.loop.taylor import Segment
from reqward.verify.loop.zonotope import Zonotope

_BRANCHES = 32  # the most members that one box may become
_DEPTH = 3  # the most switches that one step takes case by case


@dataclass(frozen=True)
class Sets:
    """All that the loop remembers, for each member of a batch."""

    true: Sequence[Affine]
    seen: Sequence[Affine]  # the stacked observations that the next step uses again
    action: Sequence[Value]  # with `choices`, the index
    memory: Sequence[Value]  # of the requirements

    def zonotope(self, *more: Affine) -> Zonotope:
        values = (*self.true, *self.seen, *self.action, *self.memory, *more)
        return Zonotope.of([x for x in values if isinstance(x, Affine)])

    def refilled(self, zonotope: Zonotope, like: Symbols) -> Sets:
        """Return the sets in `zonotope`, which is laid out as these are."""
        return self.filled(zonotope.forms(Symbols(zonotope.terms.shape[1], like.pairs)))

    def filled(self, forms: Sequence[Affine]) -> Sets:
        source = iter(forms)
        parts: Any = (self.true, self.seen, self.action, self.memory)
        return Sets(*([next(source) if isinstance(x, Affine) else x for x in p] for p in parts))


Watch = Callable[[Segment, Sets], Any]
"""Given a segment and the sets at its period's start, says (requirement, member) what held."""


@dataclass(frozen=True)
class Stepped:
    sets: Sets
    parents: Any  # for each member, the one that it came from
    held: Any  # (requirement, parent): it held between the two samples


class Stepper:
    def __init__(self, task: Task, network: Network) -> None:
        assert task.plant
        self._task, self._network, self._plant = task, network, task.plant.by_value()
        self._observe = self._plant.program(*self._plant.observe).function(SETS)
        self._advance = self._plant.program(*self._plant.dynamics).function(SETS)
        self.has_switched = False
        self.disturbance = [*self._plant.noise, *self._plant.sensor_noise]  # of the next step
        self._flow = Flow(self._plant) if self._plant.continuous else None

    def step(self, sets: Sets, owners: Any, branch: bool, watch: Watch, deadline: float) -> Stepped:
        """`owners` numbers the box that each member belongs to.

        If `branch`, a member with an open switch is replaced by its cases. If that gave its box too
        many members, it stays one, whose bounds the cases only tighten.
        """
        before, switches = sets.true[0].symbols, Switches()
        rows, everyone = before.used, np.arange(len(owners))
        whole, held = self._once(sets, switches, watch, deadline)
        self.has_switched |= (unsure := bool(np.any(switches.open)))
        if not (branch and unsure):
            return Stepped(whole, everyone, held)
        start, parents, found, sources = sets.zonotope(), everyone, [], []
        start = replace(start, terms=start.padded(rows))
        pending = np.any(switches.open, axis=0)
        kept, cases_held = ~pending, np.tile(pending, (len(held), 1))
        for depth in range(1, _DEPTH + 1):
            switches = switches.cases(np.flatnonzero(pending))
            parents = np.tile(parents[pending], 2)
            again = sets.refilled(start.members(parents), before)
            after, fine = self._once(again, switches, watch, deadline)
            pending = np.any(switches.open, axis=0) & (depth < _DEPTH)
            found.append(after.zonotope().members(~pending))
            sources.append(parents[~pending])
            np.logical_and.at(cases_held.T, parents[~pending], fine.T[~pending])
            if not pending.any():
                break
        cases, source = Zonotope.joined(found), np.concatenate(sources)
        sizes = np.bincount(owners[np.append(everyone[kept], source)])
        merged = _tightened(whole.zonotope(), cases, source, ~kept)
        kept |= sizes[owners] > _BRANCHES
        result = Zonotope.joined([merged.members(kept), cases.members(~kept[source])])
        parents = np.append(everyone[kept], source[~kept[source]])
        return Stepped(whole.refilled(result, before), parents, held | cases_held)

    def _once(
        self, sets: Sets, switches: Switches, watch: Watch, deadline: float
    ) -> tuple[Sets, Any]:
        plant, model = self._plant, sets.true[0]
        noise, sensor_noise = (
            self.disturbance[: len(plant.state)],
            self.disturbance[len(plant.state) :],
        )
        model.symbols.switches = switches
        observed = _disturbed(self._observe(sets.true, None)[0], sensor_noise, model)
        inputs = [*sets.seen, *observed] if sets.seen else observed * self._task.stack
        if plant.choices:
            action, applied = ([x] for x in chosen(inputs, self._network, plant.choices))
        else:
            outputs = Zonotope.of(inputs).through(self._network, model.symbols, fold=True)
            action = applied = outputs.forms(model.symbols)
        sets = Sets(sets.true, inputs[len(observed) :], action, sets.memory)
        sets, applied = _given(switches, sets, *applied)
        held = np.ones((len(self._task.requirements), len(model.low)), bool)

        def look(segment: Segment) -> None:
            held[:] &= watch(segment, sets)

        if self._flow:
            moved: Sequence[Value] = self._flow.advance(sets.true, applied, look, deadline)
        else:
            moved = self._advance(sets.true, applied)[0]
        model.symbols.switches = None
        after = [*_disturbed(moved, noise, model), *sets.true[len(moved) :]]
        return _given(switches, replace(sets, true=after))[0], held


def _tightened(whole: Zonotope, cases: Zonotope, source: Any, split: Any) -> Zonotope:
    """Bound each member that was `split` by the hull of its cases."""
    low = np.where(split[:, None], np.inf, whole.low)
    high = np.where(split[:, None], -np.inf, whole.high)
    np.minimum.at(low, source, cases.low)
    np.maximum.at(high, source, cases.high)
    return replace(whole, low=np.maximum(low, whole.low), high=np.minimum(high, whole.high))


def _disturbed(values: Sequence[Value], noise: Sequence[Range], model: Affine) -> list[Affine]:
    forms = as_forms(model, *values)[1:]
    for position, ends in enumerate(noise):
        if any(ends):
            forms[position] += Affine.between(
                model.symbols, *(np.full(len(model.low), end) for end in ends)
            )
    return forms


def _given(switches: Switches, sets: Sets, *more: Affine) -> tuple[Sets, list[Affine]]:
    """Narrow the sets, and some more forms, to the cases taken since the last call."""
    if not (taken := switches.newly_taken()):
        return sets, list(more)
    guards, sides = zip(*taken, strict=True)
    zonotope, symbols = sets.zonotope(*more, *guards), sets.true[0].symbols
    limits = (np.where(side == np.array(sides).T, 0, -side * np.inf) for side in (1, -1))
    zonotope = narrowed(replace(zonotope, terms=zonotope.padded(symbols.used)), *limits)
    symbols.used = zonotope.terms.shape[1]
    forms = zonotope.forms(symbols)
    return sets.filled(forms), forms[len(forms) - len(more) :]
