"""Reads the controller's `memory`, whose updates may use only what the controller has."""

from __future__ import annotations

from dataclasses import replace

from reqward.errors import InputError
from reqward.expr.history import OVER_TIME
from reqward.expr.parse import parse
from reqward.expr.tree import Expr, read
from reqward.task.signals import on_plant
from reqward.task.values import check_name
from reqward.task.variables import Variables

MAX_NODES = 20_000  # of an update, with its names written out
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


class _Update:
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
