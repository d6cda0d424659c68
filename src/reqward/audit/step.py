"""Rechecks one step of the closed loop. Where a jump is open, each of its cases is followed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from reqward.audit.choice import choice
from reqward.audit.controller import Controller
from reqward.audit.flow import Flow, Stretch
from reqward.audit.forms import Arithmetic
from reqward.audit.rules import backend
from reqward.audit.symbols import given
from reqward.audit.values import Cases, Form, Logic, joined, picked, within
from reqward.expr.history import DERIVED, derived
from reqward.expr.program import Program
from reqward.expr.tree import TIME, Expr, read
from reqward.plant.model import DELAY, Plant
from reqward.task.task import Task

Watch = Callable[[list[Stretch], list[Any]], Any]
_BRANCHES, _DEPTH = 32, 3


def under_way(plant: Plant) -> int:
    """Return how many numbers the delayed actions take. A discrete one has an index and a value."""
    return plant.delay * (2 if plant.choices else len(plant.action))


class Step:
    """It works on one list of values: the true state, the stacked observations, the actions under
    way with the oldest first, the applied action, and then the requirements' memory."""

    def __init__(self, do: Arithmetic, task: Task, controller: Controller) -> None:
        assert task.plant
        self.do, self.plant, self.controller = do, task.plant.by_value(), controller
        self.stack, self.true = task.stack, len(task.plant.constant)
        self.stacked = self.true + len(self.plant.observe) * (task.stack - 1)
        self.seen = self.stacked + under_way(self.plant)
        self.acted = self.seen + len(self.plant.action)
        self.observe = self.plant.program(*self.plant.observe).function(backend(do))
        self.advance = self.plant.motion.function(backend(do))
        inputs, self.number = ("true", "obs", "action", "draw", "number"), 0  # of the next step
        self.updates = [
            (
                updates,
                Program(inputs, task.plant.definitions, (*map(_timed, updates.values()),)).function(
                    backend(do)
                ),
            )
            for updates in self.plant.updates
        ]
        self.flow = Flow(do, self.plant, task.state_units()) if self.plant.continuous else None

    def idle(self) -> list[Form]:
        """Return the actions under way at the start: each is the nearest to 0 that there is."""
        plant, ranges = self.plant, (ends or (0.0, 0.0) for ends in self.plant.action.values())
        action = [min(max(0.0, low), high) for low, high in ranges]
        if plant.choices:
            action = [*min(enumerate(plant.choices), key=lambda pair: abs(pair[1]))]
        return [*map(self.do.form, action * plant.delay)]

    def take(
        self, values: list[Any], owners: Any, branch: bool, watch: Watch
    ) -> tuple[list[Any], Any, Any]:
        """Return the next values, the member that each came from, and the old members on which
        `watch` was content. Cases are followed only if `branch`."""
        do, everyone, rows = self.do, np.arange(len(owners)), self.do.symbols
        whole, fine = self._once(values, cases := Cases() if branch else None, watch)
        if not cases or not (unsure := _open(cases, len(owners))).any():
            return whole, everyone, fine
        used, parents, split = do.symbols, everyone, unsure.any(axis=0)
        leaves, sources, all_fine = [], [], split.copy()
        for depth in range(1, _DEPTH + 1):
            twice = np.tile(np.flatnonzero(unsure.any(axis=0)), 2)
            sides = np.zeros(unsure.shape) if cases.taken is None else cases.taken[0]
            taken, parents = np.array([sides, cases.stairs])[..., twice], parents[twice]
            taken[0, unsure.argmax(axis=0)[twice], range(len(twice))] = np.repeat(
                [1, -1], len(twice) // 2
            )
            do.restart(len(twice), rows)
            after, good = self._once(
                [picked(x, parents) for x in values], cases := Cases(taken), watch
            )
            unsure = _open(cases, len(twice)) & (depth < _DEPTH)
            done, used = ~unsure.any(axis=0), max(used, do.symbols)
            leaves.append([picked(x, done) for x in after])
            sources.append(parents[done])
            all_fine[parents[done & ~good]] = False
            if done.all():
                break
        source = np.concatenate(sources)
        merged = ~split | (
            np.bincount(owners[np.append(everyone[~split], source)])[owners] > _BRANCHES
        )
        result = []
        for x, *parts in zip(whole, *leaves, strict=True):
            if isinstance(x, Form):
                part = joined(parts)
                low, high = np.where(split, np.inf, x.low), np.where(split, -np.inf, x.high)
                np.minimum.at(low, source, part.low)
                np.maximum.at(high, source, part.high)
                x = joined([picked(within(x, low, high), merged), picked(part, ~merged[source])])
            result.append(x)
        parents = np.append(everyone[merged], source[~merged[source]])
        do.restart(len(parents), used)
        return result, parents, fine | all_fine

    def _once(self, values: list[Any], cases: Cases | None, watch: Watch) -> tuple[list[Any], Any]:
        do, plant, true = self.do, self.plant, values[: self.true]
        do.cases, fine = cases, np.ones(do.count, bool)
        observed = self._disturbed(self.observe(true, None)[0], plant.sensor_noise)
        earlier = values[self.true : self.stacked]
        inputs = [*earlier, *observed] if None not in earlier else observed * self.stack
        if plant.choices:
            sent = [*choice(do, self.controller, inputs, plant.choices)]
        else:
            sent = self.controller.outputs(do, inputs, fold=True)
        line, count = [*values[self.stacked : self.seen], *sent], len(plant.action)
        due, later = self._due(line, len(sent), true), line[len(sent) :]
        kept = [*true, *inputs[len(observed) :], *later, *due[:count], *values[self.acted :]]
        values = self._narrowed([*kept, *due[-count:]], cases, 0)
        true, applied, met = values[: self.true], values[-count:], len(cases.jumps) if cases else 0
        rest = values[len(plant.dynamics) : -count]
        if self.flow:
            fine = watch(stretches := [*self.flow.stretches(true, applied)], rest)
            moved: Any = stretches[-1].states(1.0, 1.0)
        else:
            gusts = [do.between(*ends) for ends in plant.disturbances.values()]
            moved = self.advance(true, applied, gusts)[0]
        do.cases, values = cases, [*self._disturbed(moved, plant.noise[: len(moved)]), *rest]
        draws = [do.between(*ends) for ends in plant.draws.values()]
        for entries, update in self.updates:
            own = sent[0] if plant.choices else sent
            news = update(values, observed, own, draws, do.form(float(self.number)))[0]
            for entry, value in zip(entries, news, strict=True):
                values[plant.state.index(entry)] = do.form(value)
        do.cases = None
        return self._narrowed(values, cases, met), fine

    def _due(self, line: list[Form], width: int, true: list[Form]) -> list[Form]:
        """Return the action that was sent as many steps ago as this episode's delay."""
        plant, due = self.plant, line[:width]
        if DELAY not in plant.uncertain:
            return due
        delay = true[plant.entries.index(DELAY)]
        for steps in reversed(range(plant.delay)):
            sooner = Logic(delay.high < steps + 0.5, delay.low > steps + 0.5)
            then = line[(plant.delay - steps) * width :][:width]
            due = [self.do.where(sooner, *pair) for pair in zip(then, due, strict=True)]
        return due

    def _narrowed(self, values: list[Any], cases: Cases | None, first: int) -> list[Any]:
        """Narrow the values to the cases that are taken, from the jump numbered `first` on."""
        if not cases or cases.taken is None:
            return values
        numbers = [n for n in range(first, len(cases.jumps)) if cases.taken[0, n].any()]
        values = values + [cases.jumps[number].guard for number in numbers]
        for number in reversed(numbers):
            side = cases.taken[0, number]
            limits = np.where(side > 0, 0, -np.inf), np.where(side < 0, 0, np.inf)
            values = given(self.do, values[:-1], values[-1], *limits)
        return values

    def _disturbed(self, values: Any, noise: Any) -> list[Form]:
        do, forms = self.do, [self.do.form(value) for value in values]
        return [
            do.add(x, do.between(*ends)) if any(ends) else x
            for x, ends in zip(forms, noise, strict=True)
        ]


def _timed(tree: Expr) -> Expr:
    """An update keeps no count of its own, and so is told the step's number."""
    if tree.op in DERIVED:
        return _timed(derived(tree))
    return read("number") if tree == TIME else tree.map(_timed)


def _open(cases: Cases, count: int) -> Any:
    rows = [~(x.true | x.false) & np.isfinite(x.guard.slack) for x in cases.jumps if x.guard]
    return np.reshape(rows, (len(rows), count)).astype(bool)
