"""Grounds a domain's schemas into the names of a network's inputs and outputs."""

from __future__ import annotations

import itertools
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from reqward.errors import InputError, located
from reqward.files import MEGABYTE, read_text

FORMAT, VERSION = "reqward-vocabulary", 1
NO_OP = "no-op"
MAX_NAMES = 50_000  # of facts, and of actions
_LISTED = 6

Atom = tuple[str, ...]
"""A name, followed by its arguments."""


@dataclass(frozen=True)
class Schema:
    """A predicate or an action, with the name and the type of each parameter."""

    name: str
    parameters: tuple[str, ...]
    types: tuple[str, ...]


@dataclass(frozen=True)
class Domain:
    """What an executive declares."""

    objects: Mapping[str, Sequence[str]]  # by type
    predicates: Sequence[Schema]
    actions: Sequence[Schema]
    predefined_facts: Sequence[Atom]
    predefined_actions: Sequence[Atom]


@lru_cache(maxsize=2 * MAX_NAMES)
def ground(atom: Atom) -> str:
    """Return "on(a#b)" for ("on", "a", "b"), and a name with no arguments as it is."""
    return f"{atom[0]}({'#'.join(atom[1:])})" if atom[1:] else atom[0]


@dataclass(frozen=True)
class Vocabulary:
    """The fact that each input stands for, and the action that each output scores."""

    facts: tuple[str, ...]
    actions: tuple[str, ...]

    @staticmethod
    def of(domain: Domain) -> Vocabulary:
        """Both are in string order, except that action 0 is the no-op."""
        facts = _names(domain.predicates, domain.predefined_facts, domain.objects, "facts")
        actions = _names(domain.actions, domain.predefined_actions, domain.objects, "actions")
        return Vocabulary(tuple(sorted(facts)), (NO_OP, *sorted(actions - {NO_OP})))

    def text(self) -> str:
        """Return the stored form."""
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1)

    @staticmethod
    def read(text: str) -> Vocabulary:
        try:
            record = json.loads(text)
            if record["format"] == FORMAT and record["version"] in range(1, VERSION + 1):
                return Vocabulary(*(tuple(map(str, record[key])) for key in ("facts", "actions")))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError("the stored vocabulary is damaged.") from None
        raise InputError("the stored vocabulary is from a later release.", "Upgrade Reqward.")

    def require(self, stored: str) -> None:
        """Raise, naming each difference, unless a model's `stored` vocabulary is this one."""
        if (old := Vocabulary.read(stored)) == self:
            return
        changes = [
            *_changes("facts", old.facts, self.facts),
            *_changes("actions", old.actions, self.actions),
        ]
        raise InputError(
            "the world's vocabulary is not the one that the model learnt: "
            f"{'; '.join(changes) or 'the order differs'}.",
            "Each name has its own input or output. Restore the domain, or train afresh.",
        )

    def require_file(self, path: Path) -> None:
        with located(path):
            self.require(read_text(path, 64 * MEGABYTE))


def _changes(kind: str, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for word, names in (("new", set(new) - set(old)), ("missing", set(old) - set(new))):
        if names:
            more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
            yield f"{word} {kind} {', '.join(sorted(names)[:_LISTED])}{more}"


def _names(
    schemas: Sequence[Schema],
    predefined: Sequence[Atom],
    objects: Mapping[str, Sequence[str]],
    kind: str,
) -> set[str]:
    ranges = [(schema.name, _ranges(schema, objects)) for schema in schemas]
    ranges = [(name, lists) for name, lists in ranges if lists]
    count = len(predefined) + sum(math.prod(map(len, lists)) for _, lists in ranges)
    if count > MAX_NAMES:
        raise InputError(
            f"the domain grounds to {count:,} {kind}; the limit is {MAX_NAMES:,}.",
            "Use narrower types, or predefine only those that can occur.",
        )
    if not count:
        raise InputError(f"the domain declares no {kind}.")
    atoms = ((name, *args) for name, lists in ranges for args in itertools.product(*lists))
    return set(map(ground, itertools.chain(predefined, atoms)))


def _ranges(schema: Schema, objects: Mapping[str, Sequence[str]]) -> list[Sequence[str]]:
    """Return each parameter's objects, or nothing for a schema that the protocol skips."""
    if len(schema.parameters) != len(schema.types):
        raise InputError(f'"{schema.name}" needs one type for each of its parameters.')
    types = dict(zip(schema.parameters, schema.types, strict=True)).values()  # repeats collapse
    empty = [kind for kind in types if not objects.get(kind)]
    if types and not empty:
        return [objects[kind] for kind in types]
    cause = f'the type "{empty[0]}" has no objects' if empty else "it has no parameters"
    advice = "" if empty else "; declare it as predefined"
    warnings.warn(f'"{schema.name}" is left out, as {cause}{advice}', stacklevel=1)
    return []
