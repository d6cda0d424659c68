"""Evaluates an ode's series, which has thousands of operations, in a few dozen NumPy calls.

Sums and constant factors are gathered into linear maps. Of the other operations, all those that
are alike and equally deep are done at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from reqward.audit.common import TINY
from reqward.audit.forms import Arithmetic
from reqward.audit.rules import backend
from reqward.audit.values import Form
from reqward.audit.vectors import Map, each, part, stacked
from reqward.expr.program import Program, needed
from reqward.expr.tree import CONDITIONS, Expr

_ONE = -1  # in a sum, the place of the constant term


class Sum(NamedTuple):
    """Each term is a place, its factor, and the size of all the numbers that went into that."""

    terms: tuple[tuple[int, float, float], ...]

    @property
    def constant(self) -> float | None:
        return self.terms[0][1] if [x[::2] for x in self.terms] == [(_ONE, 0.0)] else None


class Test(NamedTuple):
    """The place of a condition."""

    place: int


class _Step(NamedTuple):
    """One operation, for several places. Each argument is a number, a condition, or None for the
    next block of the `linear` map's results."""

    op: str
    args: tuple[float | Test | None, ...]
    places: list[int]
    columns: list[int]
    linear: Map


class Levels:
    """A program of `true` and `held`. The places are those inputs, and then each operation.
    `tests` says which of the `held` are conditions."""

    def __init__(self, do: Arithmetic, program: Program, states: int, tests: list[bool]) -> None:
        self._do, self._rules, self._states = do, backend(do).rules, states
        self._tests = [False] * states + tests
        self._depths = [0] * len(self._tests)
        self._places: dict[tuple[str, tuple[Sum | Test, ...]], int] = {}
        self._named: dict[str, Sum | Test] = {}
        for name in needed(program.definitions, program.outputs):
            self._named[name] = self._read(program.definitions[name])
        self._outputs = _map([*map(self._read, program.outputs)])
        groups = defaultdict[tuple[Any, ...], list[tuple[int, Any]]](list)
        for (op, args), place in self._places.items():
            alone = op in CONDITIONS or any(isinstance(arg, Test) for arg in args)
            kinds = tuple(arg.constant if isinstance(arg, Sum) else arg for arg in args)
            groups[self._depths[place], place * alone, op, kinds].append((place, args))
        self._steps: list[_Step] = []
        for key in sorted(groups, key=lambda key: key[0]):
            places, rows = zip(*groups[key], strict=True)
            sums = [row[i] for i, kind in enumerate(key[3]) if kind is None for row in rows]
            self._steps.append(_Step(key[2], key[3], [*places], *_map(sums)))

    def _read(self, tree: Expr) -> Sum | Test:
        if tree.op == "number":
            return Sum(((_ONE, tree.number, 0.0),))
        if tree.op == "name":
            return self._named[tree.name]
        if tree.op == "read":
            return self._value(int(tree.path[1]) + self._states * (tree.path[0] == "held"))  # type: ignore[arg-type]
        args: list[Any] = [*map(self._read, tree.args)]
        numbers = [arg.constant if isinstance(arg, Sum) else None for arg in args]
        signs = {"add": [1] * len(args), "sub": [1, -1], "neg": [-1]}
        if tree.op in signs:
            return _combined(signs[tree.op], args)
        if tree.op in ("mul", "div") and numbers[1]:
            return _combined([numbers[1] if tree.op == "mul" else 1 / numbers[1]], args[:1])
        if tree.op == "mul" and numbers[0]:
            return _combined([numbers[0]], args[1:])
        if tree.op == "mul" and args[0] == args[1]:
            return self._operation("pow", args[0], Sum(((_ONE, 2.0, 0.0),)))
        if tree.op in ("min", "max", "and", "or") and args:
            result: Sum | Test = reduce(partial(self._operation, tree.op), args)
            return result
        return self._operation(tree.op, *args)

    def _operation(self, op: str, *args: Sum | Test) -> Sum | Test:
        if (op, args) not in self._places:
            used = [t[0] for x in args for t in ([x] if isinstance(x, Test) else x.terms)]
            self._places[op, args] = len(self._depths)
            self._depths.append(1 + max((self._depths[p] for p in used if p != _ONE), default=0))
            self._tests.append(op in CONDITIONS)
        return self._value(self._places[op, args])

    def _value(self, place: int) -> Sum | Test:
        return Test(place) if self._tests[place] else Sum(((place, 1.0, 0.0),))

    def __call__(self, x: Form, held: Sequence[Any]) -> Form:
        """`x` has the states as its items, and the result the outputs."""
        do, tests = self._do, dict(enumerate(held, self._states))
        shape = do.count, len(self._depths)
        known = Form(
            np.zeros((shape[1], do.symbols, do.count)).transpose(1, 2, 0), *np.zeros((4, *shape))
        )
        _store(known, range(self._states), x)
        if places := [place for place in tests if not self._tests[place]]:
            _store(known, places, stacked([do.form(tests[place]) for place in places]))
        for step in self._steps:
            self._take(step, known, tests)
        return self._outputs[1](part(known, self._outputs[0]))

    def _take(self, step: _Step, known: Form, tests: dict[int, Any]) -> None:
        rule, places, args = self._rules[step.op], step.places, list[Any](step.args)
        forms = [position for position, arg in enumerate(args) if arg is None]
        if forms:
            sums, count = step.linear(part(known, step.columns)), len(places)
            for block, position in enumerate(forms):
                args[position] = part(sums, slice(block * count, (block + 1) * count))
        if forms and not (self._tests[places[0]] or any(isinstance(x, Test) for x in args)):
            _store(known, places, each(self._do, rule, *args))
            return
        args = [part(x, 0) if isinstance(x, Form) else x for x in args]
        result = rule(*(tests[x.place] if isinstance(x, Test) else x for x in args))
        if self._tests[places[0]]:
            tests[places[0]] = result
        else:
            _store(known, places, stacked([self._do.form(result)]))


def _combined(factors: Sequence[float], sums: Sequence[Sum]) -> Sum:
    terms: dict[int, tuple[float, float]] = {}
    for factor, addend in zip(factors, sums, strict=True):
        for place, weight, size in addend.terms:
            exact = abs(factor) == 1 and place not in terms
            total, handled = terms.get(place, (0.0, 0.0))
            rounded = 0.0 if exact else abs(total) + abs(factor * weight) + TINY
            terms[place] = total + factor * weight, handled + abs(factor) * size + rounded
    return Sum(tuple((place, *terms[place]) for place in sorted(terms)))


def _map(sums: Sequence[Any]) -> tuple[list[int], Map]:
    """Return the places that the sums use, and the map from those."""
    columns = sorted({term[0] for x in sums for term in x.terms} - {_ONE})
    rows = {place: row for row, place in enumerate([*columns, _ONE])}
    weight, sizes = np.zeros((2, len(rows), len(sums)))
    for item, x in enumerate(sums):
        for place, factor, size in x.terms:
            weight[rows[place], item], sizes[rows[place], item] = factor, size + abs(factor)
    return columns, Map(weight[:-1], weight[-1], sizes)


def _store(known: Form, places: Any, x: Form) -> None:
    known.terms[: len(x.terms), :, places] = x.terms
    known.slack[:, places], known.low[:, places], known.high[:, places] = x.slack, x.low, x.high
    known.most[:, places] = x.size
