"""Ties a machine to a task: its events and rewards become variables, and its success the target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from reqward.errors import InputError, did_you_mean
from reqward.expr.parse import parse
from reqward.expr.tree import Expr, name, read
from reqward.machines.graph import sizes
from reqward.machines.machine import Machine
from reqward.task.requirement import MACHINE, Requirement
from reqward.task.values import check_name

if TYPE_CHECKING:
    from reqward.task.variables import Variables

CALLED = "$called"  # the key of `info` under which the values of `Calls` are read


class Calls:
    """The events and rewards of a machine that are Python functions, in the order of `names`."""

    def __init__(self, machine: Machine) -> None:
        labels = machine.labels
        self._label = labels if callable(labels) else None
        self._events = machine.events if self._label else ()
        each = {e: labels[e] for e in machine.events} if isinstance(labels, Mapping) else {}
        each |= zip(reward_variables(machine), machine.functions, strict=True)
        self._functions = {key: value for key, value in each.items() if callable(value)}
        self.names = [*self._events, *self._functions]

    def __call__(self, obs: object, action: object, next_obs: object) -> list[float]:
        true = set(self._label(obs, action, next_obs) or ()) if self._label else set()
        values = (f(obs, action, next_obs) or 0 for f in self._functions.values())
        return [*(float(event in true) for event in self._events), *map(float, values)]


def reward_variables(machine: Machine) -> list[str]:
    """Return the name of the variable that holds each reward that is not constant."""
    return [
        f"reward {reward if isinstance(reward, str) else f'function {position + 1}'}"
        for position, reward in enumerate(machine.functions)
    ]


def bind(machine: Machine, table: Variables) -> Requirement:
    """Add the variables that the machine brings, and return the requirement that it stands for."""
    sizes(machine)  # refuses one that is too large to follow
    line, called = table.document.line("machine"), Calls(machine).names
    own = machine.labels if isinstance(machine.labels, Mapping) else {}
    for event in machine.events:
        if event in called or event in own:
            check_name(event, {*table.scope.names, *table.constants.names})
        if event in called:
            table.add_reading(event, read("info", CALLED, called.index(event)), line)
        elif event in own:
            table.add_event(event, str(own[event]), line)
        elif event not in table.sections.events:
            raise InputError(
                f'nothing says when the machine\'s event "{event}" holds.',
                'Define it under "events". ' + did_you_mean(event, table.sections.events, "Events"),
            )
    for variable, reward in zip(reward_variables(machine), machine.functions, strict=True):
        if not isinstance(reward, str):
            table.add_reading(variable, read("info", CALLED, called.index(variable)), line)
            continue
        try:
            table.add_reading(variable, table.scope.quantity(parse(reward)), line)
        except InputError as error:
            raise InputError(f"in the reward '{reward}': {error.cause}", error.fix) from None
    events = Expr(MACHINE, tuple(map(name, machine.events)))
    return Requirement("complete the machine", "achieve", events)
