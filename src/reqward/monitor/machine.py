"""A machine's step, written as recurrences over its tables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import TIME, Expr, call, name, number
from reqward.machines.graph import progress, sizes
from reqward.machines.machine import Machine
from reqward.machines.parts import SUCCESS
from reqward.task.events import reward_variables


class MachineState(NamedTuple):
    """Where a machine is. It prints as in "deliver (owed = 2)"."""

    state: str
    counters: dict[str, int]

    def __str__(self) -> str:
        counters = ", ".join(f"{counter} = {value}" for counter, value in self.counters.items())
        return f"{self.state} ({counters})" if counters else str(self.state)


class MachineTerms:
    """The machine takes a step with each state but the first, until the episode is `over`."""

    def __init__(self, machine: Machine, definitions: dict[str, Expr], over: Expr) -> None:
        def define(key: str, tree: Expr) -> Expr:
            definitions[key] = tree
            return name(key)

        count, transitions = len(machine.states), machine.transitions
        state = Expr("last", (number(machine.numbers[machine.start[0]]),), "$state")
        counters = [Expr("last", (number(c.start),), f"$count {c.name}") for c in machine.counters]
        bits = (_if(call("ne", name(e), 0), 1 << bit) for bit, e in enumerate(machine.events))
        self.events = define("$events", call("add", 0, *bits))  # as a mask
        classes = (
            _if(call("ge", counters[i], cut), stride)
            for i, cuts, stride in machine.tests
            for cut in cuts
        )
        case = call("add", call("min", state, count - 1) * machine.stride, self.events, *classes)
        taken = define("$taken", _lookup(machine.table.ravel(), case))
        running = call("and", call("gt", TIME, 0), call("not", over), call("lt", state, count))
        moves = define("$moves", running)

        target = _lookup((machine.numbers[t.target] for t in transitions), taken)
        self.state = define("$state", call("where", moves, target, state))
        self.counters = []
        for i, before in enumerate(counters):
            change = _lookup((t.add[i] if t.add else 0 for t in transitions), taken)
            self.counters.append(define(before.name, before + _if(moves, change)))
        self.succeeded = call("eq", self.state, machine.numbers[SUCCESS])
        self.ended = call("ge", self.state, count)
        self.progress = define("$progress", self._progress(machine))

        self.functions = list(map(name, reward_variables(machine)))
        paid = [_lookup((t.reward if type(t.reward) is float else 0 for t in transitions), taken)]
        for function, value in zip(machine.functions, self.functions, strict=True):
            pays = _lookup((t.reward == function for t in transitions), taken)
            paid.append(_if(call("ne", pays, 0), value))
        self.paid = _if(moves, call("add", *paid))

    def _progress(self, machine: Machine) -> Expr:
        """Look up `graph.progress`, by the state and the saturated counters in row-major order."""
        counts = sizes(machine)
        index = self.state * math.prod(counts)
        for i, (value, c) in enumerate(zip(self.counters, machine.counters, strict=True)):
            offset = call("clip", value, c.low - 1, c.high + 1) + (1 - c.low)
            index += offset * math.prod(counts[i + 1 :])
        return _lookup(progress(machine).values(), index)


class _Lookup:
    def __init__(self, entries: Iterable[float]) -> None:
        self._array = np.fromiter(entries, float)

    def __call__(self, index: float | Array) -> float | Array:
        if type(index) is float:
            return float(self._array.item(int(index)))
        return self._array[np.asarray(index, np.intp)]


def _lookup(entries: Iterable[float], index: Expr) -> Expr:
    return Expr("apply", (index,), _Lookup(entries))


def _if(condition: Expr, value: Expr | float) -> Expr:
    return call("where", condition, value, 0)
