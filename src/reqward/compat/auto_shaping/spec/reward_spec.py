"""Requirements, variables and constants, as auto-shaping's users give them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat, TypeVar

from reqward.errors import InputError, located
from reqward.expr.parse import parse
from reqward.files import MEGABYTE, read_text
from reqward.task.document import read_document
from reqward.task.load import load_task, parse_task
from reqward.task.schema import validate

Quantity = SupportsFloat | str  # a number, or an expression
# Variables or constants, listed or by name. Each is a tuple or a dictionary of its fields.
Entries = Iterable[Sequence[object] | Mapping[str, object]] | Mapping[str, object]


class Variable(NamedTuple):
    """`fn` is an expression, or a callable. That is given `state`, `action`, `env` and `info`:
    by name if its parameters have those names, and else as many as it takes, in that order."""

    name: str
    fn: str | Callable[..., object]
    min: Quantity | None
    max: Quantity | None
    description: str | None = None


class Constant(NamedTuple):
    name: str
    value: Quantity
    description: str | None = None


_Entry = TypeVar("_Entry", Variable, Constant)


def _by_name(kind: type[_Entry], entries: Entries | None) -> dict[str, _Entry]:
    items: Iterable[Any] = entries.values() if isinstance(entries, Mapping) else entries or ()
    try:
        made = [kind(**item) if isinstance(item, Mapping) else kind(*item) for item in items]
    except TypeError as error:
        raise InputError(f"a {kind.__name__} has {', '.join(kind._fields)}: {error}.") from None
    if len({item.name for item in made}) < len(made):
        raise InputError(f"two of the {kind.__name__.lower()}s have the same name.")
    return {item.name: item for item in made}


def _plain(value: Quantity | None) -> str | None:
    return value if value is None or isinstance(value, str) else repr(float(value))


def _reading_env(constants: Mapping[str, object]) -> list[str]:
    """Return the constants that read `env`, themselves or through an earlier one."""
    found: list[str] = []
    for name, value in constants.items():
        with suppress(InputError):  # the task's reader reports it, with its place
            if isinstance(value, str) and {"env", *found} & {*parse(value).names()}:
                found.append(name)
    return found


class RewardSpec:
    """Checked when it is made. No two specs share constants.

    A constant that reads `env` is read in every state: to `task` it is a variable with no range.
    """

    def __init__(
        self, specs: Iterable[str], variables: Entries, constants: Entries | None = None
    ) -> None:
        self.specs = [str(text) for text in specs]
        self.variables: dict[str, Variable] = _by_name(Variable, variables)
        self.constants: dict[str, Constant] = _by_name(Constant, constants)
        for name in self.variables.keys() & self.constants.keys():
            cause = f'the name "{name}" is already in use: it is a variable and a constant.'
            raise InputError(cause, "Rename one of the two.")
        values = {name: _plain(c.value) for name, c in self.constants.items()}
        from_env = {name: {"fn": values.pop(name)} for name in _reading_env(values)}
        declared = {
            name: {
                "fn": f"info[{name!r}]" if callable(v.fn) else v.fn,
                "min": _plain(v.min),
                "max": _plain(v.max),
            }
            for name, v in self.variables.items()
        }
        sections = {"specs": self.specs, "constants": values, "variables": from_env | declared}
        try:
            task = parse_task(json.dumps(sections), "RewardSpec")
        except InputError as error:  # its lines are not the user's
            raise InputError(error.cause, error.fix) from None
        for name in task.without_range():
            if name in from_env:
                raise InputError(
                    f'the constant "{name}" reads env, so it has no range to score a spec by.',
                    "Use it in the fn of a variable, and give that its min and max.",
                )
            raise InputError(f'the variable "{name}" needs its min and max.')
        self.task = replace(task, lines={})

    @classmethod
    def from_yaml(cls, file: str | Path) -> RewardSpec:
        """Return the spec in a file. Nothing in the file is run."""
        text = read_text(Path(file), MEGABYTE) if os.path.isfile(file) else load_task(file).text
        sections = validate(document := read_document(text, str(file)))
        written = document.data.get("constants") or ()
        constants = list(written.items() if isinstance(written, dict) else written)
        if _reading_env(sections.constants):  # which a task's own constants cannot
            declared = [Variable(n, v.fn, v.min, v.max) for n, v in sections.variables.items()]
            with located(file):
                ranges = cls(sections.specs, declared, constants).task.variables
        else:
            ranges = load_task(file).variables
        variables = [
            Variable(n, v.fn, ranges[n].low, ranges[n].high, v.description)
            for n, v in sections.variables.items()
        ]
        return cls(sections.specs, variables, constants)
