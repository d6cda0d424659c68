"""Reads a task's constants: numbers, vectors and matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from reqward.errors import InputError
from reqward.expr.matrices import Entries, entries
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr
from reqward.task.document import Document
from reqward.task.schema import TaskFile
from reqward.task.values import check_name


@dataclass(frozen=True)
class Constants:
    """`numbers` has each scalar as it is written, and `arrays` each vector and matrix.

    In a task with a plant and no environment, the constants that `randomize` names are `drawn`, and
    become uncertain constants of the plant. Any constant that is worked out from one of those is in
    `arrays` too, as a tree over its name.
    """

    numbers: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, Entries] = field(default_factory=dict)
    drawn: list[str] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        return {*self.numbers, *self.arrays}


def read_constants(sections: TaskFile, document: Document) -> Constants:
    found, written = Constants(), dict[str, Entries]()
    drawn = sections.randomize.parameters if sections.plant and not sections.env else {}
    for identifier, text in sections.constants.items():
        with document.at("constants", identifier):
            check_name(identifier, ())
            value = _resolved(tree := parse(text), Scope(found.numbers, arrays=written))
            if not all(math.isfinite(entry.number) for entry in value.flat):
                raise InputError(f"{text[:80]} is not a finite number.")
            if found.drawn:
                live = _resolved(tree, Scope(found.numbers, found.drawn, arrays=found.arrays))
            else:
                live = value
        if value.ndim:
            written[identifier] = value
        else:
            found.numbers[identifier] = value.item().number
        if identifier in drawn and not value.ndim:
            found.drawn.append(identifier)
        elif value.ndim or live.item().op != "number":
            found.arrays[identifier] = live
    return found


def _resolved(tree: Expr, scope: Scope) -> Entries:
    def resolved(entry: Expr) -> Expr:
        value = scope.quantity(entry)
        return value if value.op == "number" else Expr("resolved", (value,))

    def constant(entry: Expr) -> Expr:
        return Expr("number", value=scope.constant(entry))

    each = np.frompyfunc(resolved if scope.names else constant, 1, 1)
    return np.array(each(entries(tree, scope.arrays)), object)
