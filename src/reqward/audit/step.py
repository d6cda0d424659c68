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
from reqward.audit.values import Cases, Form, joined, picked, within
from reqward.task.task import Task

Watch = Callable[[Stretch, list[Any]], Any]
_BRANCHES, _DEPTH = 32, 3


class Step:
    """It works on one list of values: the true state, the stacked observations, the action, and
    then the requirements' memory."""

    def __init__(self, do: Arithmetic, task: Task, controller: Controller) -> None:
        assert task.plant
        self.do, self.plant, self.controller = do, task.plant.by_value(), controller
        self.stack, self.true = task.stack, len(task.plant.constant)
        self.seen = self.true + len(self.plant.observe) * (task.stack - 1)
        self.acted = self.seen + len(self.plant.action)
        self.observe = self.plant.program(*self.plant.observe).function(backend(do))
        self.advance = self.plant.program(*self.plant.dynamics).function(backend(do))
        self.flow = Flow(do, self.plant, task.state_units()) if self.plant.continuous else None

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
        earlier = values[self.true : self.seen]
        inputs = [*earlier, *observed] if None not in earlier else observed * self.stack
        if plant.choices:
            action, applied = ([x] for x in choice(do, self.controller, inputs, plant.choices))
        else:
            action = applied = self.controller.outputs(do, inputs, fold=True)
        values = [*true, *inputs[len(observed) :], *action, *values[self.acted :], *applied]
        values, met = self._narrowed(values, cases, 0), len(cases.jumps) if cases else 0
        true, applied = values[: self.true], values[-len(applied) :]
        rest = values[len(plant.state) : -len(applied)]
        if self.flow:
            for stretch in self.flow.stretches(true, applied):
                fine &= watch(stretch, rest)
            moved: Any = stretch.states(1.0, 1.0)
        else:
            moved = self.advance(true, applied)[0]
        do.cases = None
        return self._narrowed([*self._disturbed(moved, plant.noise), *rest], cases, met), fine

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


def _open(cases: Cases, count: int) -> Any:
    rows = [~(x.true | x.false) & np.isfinite(x.guard.slack) for x in cases.jumps if x.guard]
    return np.reshape(rows, (len(rows), count)).astype(bool)
