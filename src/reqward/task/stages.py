"""A reward machine's step, as updates of more states of the plant."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from reqward.expr.tree import COMPARISONS, Expr, call, name, number
from reqward.machines.machine import Machine
from reqward.machines.parts import FAILURE, SUCCESS
from reqward.task.counting import counted

END = "machine's end"  # the state that is 1 after success, -1 after failure, and else 0
SUCCEEDED, FAILED = call("gt", name(END), 0.5), call("lt", name(END), -0.5)


def flag(state: str) -> str:
    """Return the name of what is 1 in this state of the machine. At its end, the last one stays."""
    return f"machine in {state}"


def count(counter: str) -> str:
    """Return the name of the state that holds a counter."""
    return f"machine's {counter}"


def starts(machine: Machine) -> dict[str, float]:
    """Return each added state's first value: the flags, the counters, and then `END`."""
    flags = {flag(state): float(state == machine.start[0]) for state in machine.states}
    return flags | {count(c.name): float(c.start) for c in machine.counters} | {END: 0.0}


def features(machine: Machine) -> list[Expr]:
    """Return what the network is fed of the machine, as in `Machine.features`."""
    scales = zip(machine.counter_names, machine.scales, strict=True)
    shares = (call("div", name(count(counter)), scale) for counter, scale in scales)
    return [*(name(flag(state)) for state in machine.states), *shares]


def guard_of(tree: Expr, machine: Machine, signals: Mapping[str, Expr]) -> Expr:
    """Return a transition's guard, with each event's condition in place of its name."""
    if tree.op == "name" and tree.name in machine.counter_names:
        return name(count(tree.name))
    if tree.op == "ne" and tree.args[1] == number(0) and tree.args[0].value in machine.events:
        return signals[tree.args[0].name].args[0]
    return tree.map(lambda arg: guard_of(arg, machine, signals))


def updates(machine: Machine, signals: Mapping[str, Expr]) -> dict[str, Expr]:
    """Return each added state's next value. The machine takes the first transition whose guard
    holds."""
    values = {key: name(key) for key in starts(machine)}
    counters = [*map(count, machine.counter_names)]
    for state in machine.states:
        here = call("and", call("gt", name(flag(state)), 0.5), call("not", SUCCEEDED))
        here, taken = call("and", here, call("not", FAILED)), dict[str, Expr]()
        for transition in reversed([t for t in machine.transitions if t.source == state]):
            guard = _gated(counted(guard_of(transition.guard, machine, signals), counters), here)
            effects = {
                key: name(key) + x for key, x in zip(counters, transition.add, strict=False) if x
            }
            if transition.target in (SUCCESS, FAILURE):
                effects[END] = number(1 if transition.target == SUCCESS else -1)
            elif transition.target != state:
                effects |= {flag(state): number(0), flag(transition.target): number(1)}
            taken = {
                key: call("where", guard, effects.get(key, name(key)), taken.get(key, name(key)))
                for key in {**effects, **taken}
            }
        values |= {key: call("where", here, tree, values[key]) for key, tree in taken.items()}
    return values


class _GuardMargin(NamedTuple):
    """A condition holds just if the `value` is above 0 or, unless it is `strict`, is 0."""

    value: Expr
    strict: bool


def _gated(guard: Expr, here: Expr) -> Expr:
    """Return a guard that is unchanged where `here` holds, and elsewhere has only comparisons that
    are decided. A proof branches on each open comparison, so they are merged where possible."""
    if margin := _margin(guard):
        return call("gt" if margin.strict else "ge", call("where", here, margin.value, -1), 0)
    if guard.op in COMPARISONS:
        return call(guard.op, call("where", here, call("sub", *guard.args), -1), 0)
    return guard.map(lambda part: _gated(part, here))


def _margin(guard: Expr) -> _GuardMargin | None:
    """Return the guard as one margin, by min and max, or None if it has an equation, or both
    strict and weak comparisons."""
    if guard.op in ("lt", "le", "gt", "ge"):
        sides = guard.args if guard.op in ("gt", "ge") else guard.args[::-1]
        return _GuardMargin(call("sub", *sides), guard.op in ("lt", "gt"))
    parts = [*map(_margin, guard.args)] if guard.op in ("and", "or", "not") else []
    known = [part for part in parts if part]
    if len(known) < len(parts) or len({part.strict for part in known}) != 1:
        return None
    if guard.op == "not":
        return _GuardMargin(call("neg", known[0].value), not known[0].strict)
    values = [part.value for part in known]
    return _GuardMargin(call("min" if guard.op == "and" else "max", *values), known[0].strict)
