"""Translates PyCRM's guards, such as "A and not B / (Z,NZ,-)", into ours. None is ever run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import Enum

from reqward.errors import InputError
from reqward.expr.parse import parse
from reqward.machines.machine import Machine
from reqward.machines.parts import SUCCESS

_TESTS = {"Z": " and {} == 0", "NZ": " and {} != 0", "-": ""}
_TESTS_WITHOUT_SLASH = re.compile(
    r"\b(?!(?:and|or|not)\b)\w+\s*\((?:\s*(?:N?Z|-)\s*,)*\s*(?:N?Z|-)\s*\)$"
)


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
    if _TESTS_WITHOUT_SLASH.search(formula):
        raise InputError(
            f'the guard "{expression}" has no "/" before the tests of its counters.',
            'Write it as in "A / (Z,-)".',
        )
    tests = counter_tests(expression) if slash else ["-"] * counters
    if len(tests) != counters or not set(tests) <= set(_TESTS):
        raise InputError(
            f'the guard "{expression}" needs a test for each of the {counters} counter(s).',
            'Each is Z, NZ or -, as in "A / (Z,-)".',
        )
    parse(formula or "True")  # so that its brackets cannot pair with those added here
    parts = map(str.format, map(_TESTS.__getitem__, tests), counter_names(counters))
    return f"({formula or 'True'}){''.join(parts)}"


class Guard:
    """Called with the events and the counters, it returns whether its `expression` holds."""

    def __init__(self, expression: str, env_props: type[Enum] | None) -> None:
        self.expression = expression
        names = counter_names(len(counter_tests(expression)))
        self._machine = Machine(
            {"0": [{"when": translate(expression, len(names)), "to": SUCCESS}]},
            env_props and [*env_props.__members__],
            counters=dict.fromkeys(names, 0),
        )

    def __call__(self, props: Iterable[Enum], counter_states: Sequence[int]) -> bool:
        events = [prop.name for prop in props]
        return self._machine.match("0", tuple(counter_states), events).target == SUCCESS

    def __repr__(self) -> str:
        return f"Guard({self.expression!r})"


def compile_transition_expression(expression: str, env_props: type[Enum]) -> Guard:
    """Return the function that says whether a guard holds, given the events and the counters."""
    return Guard(expression, env_props)
