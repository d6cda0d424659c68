"""Translates PyCRM's guards, such as "A and not B / (Z,NZ,-)", into ours. None is ever run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum

from reqward.errors import InputError
from reqward.expr.parse import parse
from reqward.machines.machine import Machine
from reqward.machines.parts import SUCCESS

_TESTS = {"Z": " and {} == 0", "NZ": " and {} != 0", "-": ""}


def counter_names(count: int) -> list[str]:
    return [f"_counter{position}" for position in range(count)]


def counter_tests(expression: str) -> list[str]:
    tests = expression.partition("/")[2].strip().removeprefix("(").removesuffix(")")
    return [test.strip() for test in tests.split(",") if test.strip()]


def translate(expression: str, counters: int) -> str:
    """Return our guard. One with no "/" leaves the counters untested."""
    formula, slash, _ = expression.partition("/")
    formula = re.sub(r"(?i)\b(and|or|not)\b", lambda word: word[0].lower(), formula.strip())
    formula = re.sub(r"(\b(?!(?:and|or|not)\b)\w+|\))\s+not\b", r"\1 and not", formula)
    tests = counter_tests(expression) if slash else ["-"] * counters
    if len(tests) != counters or not set(tests) <= set(_TESTS):
        raise InputError(
            f'the guard "{expression}" needs a test for each of the {counters} counter(s).',
            'Each is Z, NZ or -, as in "A / (Z,-)".',
        )
    parse(formula or "True")  # so that its brackets cannot pair with those added here
    parts = map(str.format, map(_TESTS.__getitem__, tests), counter_names(counters))
    return f"({formula or 'True'}){''.join(parts)}"


def compile_transition_expression(
    expression: str, env_props: type[Enum]
) -> Callable[[Iterable[Enum], Sequence[int]], bool]:
    """Return the function that says whether a guard holds, given the events and the counters."""
    names = counter_names(len(counter_tests(expression)))
    guard = {"when": translate(expression, len(names)), "to": SUCCESS}
    machine = Machine({"0": [guard]}, [*env_props.__members__], counters=dict.fromkeys(names, 0))

    def holds(props: Iterable[Enum], counter_states: Sequence[int]) -> bool:
        events = [prop.name for prop in props]
        return machine.match("0", tuple(counter_states), events).target == SUCCESS

    return holds
