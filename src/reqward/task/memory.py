"""Reads the controller's `memory`, whose updates may use only what the controller has."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from reqward.errors import InputError
from reqward.expr.history import OVER_TIME
from reqward.expr.numeric import ARRAYS, Array
from reqward.expr.parse import parse
from reqward.expr.program import Program
from reqward.expr.tree import Expr, read
from reqward.plant.model import DIVERGED, Range
from reqward.task.signals import on_plant
from reqward.task.task import Task
from reqward.task.values import check_name
from reqward.task.variables import Variables

MAX_NODES = 20_000  # of an update, with its names written out
_SAMPLES = 64  # states, by which the size of the memory is measured
_HAS = "An update reads this step's observations, the network's output, the memory and constants."


def read_memory(table: Variables) -> dict[str, Expr]:
    """Return each entry's next value, over "obs", "action" and "memory"."""
    written, updates = table.sections.memory, {}
    scope = replace(table.scope, names={*table.scope.names, *written}, has_steps=False)
    for identifier, text in written.items():
        with table.document.at("memory", identifier):
            check_name(identifier, {*table.scope.names, *table.constants.names})
            updates[identifier] = _Update(table)(scope.quantity(parse(text)))
    return updates


@np.errstate(all="ignore")
def memory_ranges(task: Task) -> dict[str, Range]:
    """Return a scale for each entry, so that its units do not matter: the size that it reaches if a
    typical state and action last for sqrt(horizon) steps. That time is midway, as a ratio, between
    one step and an episode. An entry that stays 0, or is not finite, gets none."""
    if not (task.memory and (plant := task.plant)):
        return {}
    rng, known = np.random.default_rng(0), {**task.start, **plant.ranges, **plant.uncertain}

    def drawn(ranges: list[Range]) -> Array:
        low, high = np.reshape(ranges, (-1, 2)).T
        return np.asarray(low + (high - low) * rng.random((_SAMPLES, len(ranges))))

    def columns(values: tuple[Array, ...]) -> Array:
        return np.transpose([np.broadcast_to(value, _SAMPLES) for value in values])

    middles = np.array([sum(known.get(n, (0, 0))) / 2 for n in plant.entries])
    middles[~np.isfinite(middles)] = 0
    true = middles + drawn([(-unit, unit) for unit in task.state_units()])
    action = drawn([ends or (-1.0, 1.0) for ends in plant.action.values()])
    sense = Program(("true", "action", "disturbance"), plant.definitions, plant.observe)
    seen = columns(sense.function(ARRAYS)(true, action, drawn([*plant.disturbances.values()]))[0])
    update = Program(("obs", "action", "memory"), {}, (*task.memory.values(),)).function(ARRAYS)
    memory, sizes = np.zeros((_SAMPLES, len(task.memory))), np.zeros(len(task.memory))
    for _ in range(math.isqrt(task.horizon or 1)):
        memory = columns(update(seen, action, memory)[0])
        sizes = np.fmax(sizes, np.fmax.reduce(np.abs(memory)))
    entries = zip(task.memory, sizes.tolist(), strict=True)
    return {entry: (-size, size) for entry, size in entries if 0 < size < DIVERGED}


class _Update:
    """Writes an update out over "obs", "action" and "memory", and refuses any other input."""

    def __init__(self, table: Variables) -> None:
        self._table, self._plant, self._nodes = table, table.plant, 0
        self._memory = [*table.sections.memory]

    def __call__(self, tree: Expr, label: str = "") -> Expr:
        plant, self._nodes = self._plant, self._nodes + 1
        if self._nodes > MAX_NODES:
            raise InputError(f"written out, this update is over the limit of {MAX_NODES:,} terms.")
        if plant and tree in plant.observe and tree.op != "number":
            return read("obs", plant.observe.index(tree))
        if tree.op == "name" and tree.name in self._memory:
            return read("memory", self._memory.index(tree.name))
        if tree.op == "name":
            signals = self._table.true_signals if plant else self._table.signals
            return self(signals[tree.name], tree.name)
        if tree.op == "prev" or tree.op in OVER_TIME:
            raise InputError(f"{tree} is not available here.", "Keep that in the memory too.")
        if tree.op == "read" and tree.path[0] not in ("obs", "action"):
            raise InputError(f'the controller cannot see "{label or tree}".', _HAS)
        if plant and tree.inputs() & {"obs", "action"} and not tree.names() and not label:
            return self(on_plant(tree, plant), str(tree))  # which writes vectors out
        return tree.map(lambda arg: self(arg, label))
