"""Requirements, variables and constants, as auto-shaping's users give them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from reqward.errors import InputError
from reqward.task.document import read_document
from reqward.task.load import load_task, parse_task
from reqward.task.schema import validate


class Variable(NamedTuple):
    """`fn` is an expression, or a callable. That is given `state`, `action`, `env` and `info`:
    by name if its parameters have those names, and else as many as it takes, in that order."""

    name: str
    fn: str | Callable[..., Any]
    min: Any
    max: Any
    description: str | None = None


class Constant(NamedTuple):
    name: str
    value: Any
    description: str | None = None


def _by_name(kind: Any, entries: Any) -> dict[str, Any]:
    items = entries.values() if isinstance(entries, Mapping) else entries or ()
    try:
        made = [kind(**item) if isinstance(item, Mapping) else kind(*item) for item in items]
    except TypeError as error:
        raise InputError(f"a {kind.__name__} has {', '.join(kind._fields)}: {error}.") from None
    if len({item.name for item in made}) < len(made):
        raise InputError(f"two of the {kind.__name__.lower()}s have the same name.")
    return {item.name: item for item in made}


def _plain(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else repr(float(value))


class RewardSpec:
    """All of it is checked at once, and its constants are its own."""

    def __init__(self, specs: Iterable[Any], variables: Any, constants: Any = None) -> None:
        self.specs = [str(text) for text in specs]
        self.variables: dict[str, Variable] = _by_name(Variable, variables)
        self.constants: dict[str, Constant] = _by_name(Constant, constants)
        sections = {
            "specs": self.specs,
            "constants": {name: _plain(c.value) for name, c in self.constants.items()},
            "variables": {
                name: {
                    "fn": f"info[{name!r}]" if callable(v.fn) else v.fn,
                    "min": _plain(v.min),
                    "max": _plain(v.max),
                }
                for name, v in self.variables.items()
            },
        }
        try:
            task = parse_task(json.dumps(sections), "RewardSpec")
        except InputError as error:  # its lines are not the user's
            raise InputError(error.cause, error.fix) from None
        if missing := task.without_range():
            raise InputError(f'the variable "{missing[0]}" needs its min and max.')
        self.task = replace(task, lines={})

    @classmethod
    def from_yaml(cls, file: str | Path) -> RewardSpec:
        task = load_task(file)
        sections = validate(document := read_document(task.text, task.file))
        written = document.data.get("constants") or ()
        variables = [
            Variable(name, v.fn, task.variables[name].low, task.variables[name].high, v.description)
            for name, v in sections.variables.items()
        ]
        constants = written.items() if isinstance(written, dict) else written
        return cls(sections.specs, variables, list(constants))
