"""Evaluates an ode's series, which has thousands of operations, in a few dozen NumPy calls.

Sums and constant factors are gathered into linear maps. Of the other operations, all those that
are alike and equally deep are done at once. Each input and each such operation has a slot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from reqward.audit.common import TINY
from reqward.audit.forms import Arithmetic
from reqward.audit.rules import Operand, backend
from reqward.audit.values import BatchForm, Truth
from reqward.audit.vectors import AffineMap, itemwise, part, stacked
from reqward.expr.program import Program, needed
from reqward.expr.tree import CONDITIONS, Expr

_ONE = -1  # the slot of a sum's constant term


class _Addend(NamedTuple):
    slot: int
    factor: float
    rounded: float = 0.0  # the magnitude of all that was rounded in working out the factor


class _LinearSum(NamedTuple):
    addends: tuple[_Addend, ...]

    @staticmethod
    def of(slot: int, factor: float) -> _LinearSum:
        return _LinearSum((_Addend(slot, factor),))

    @property
    def constant(self) -> float | None:
        """Its value, if that is one exact number."""
        exact = [(addend.slot, addend.rounded) for addend in self.addends] == [(_ONE, 0)]
        return self.addends[0].factor if exact else None


class _ConditionSlot(NamedTuple):
    slot: int


_Argument = _LinearSum | _ConditionSlot


class _Likeness(NamedTuple):
    """What the operations that are done at once have in common."""

    depth: int
    alone: int  # the slot of one that gives or takes a condition, and so is done alone; else 0
    op: str
    args: tuple[float | _ConditionSlot | None, ...]  # None for a sum that is not constant


class _Gather(NamedTuple):
    """Some sums, as a map from the slots that they use."""

    slots: list[int]
    linear: AffineMap

    def __call__(self, known: BatchForm) -> BatchForm:
        return self.linear(part(known, self.slots))


class _Level(NamedTuple):
    like: _Likeness
    slots: list[int]  # of its results
    sums: _Gather  # one block of items for each argument that is a sum


class Levels:
    """A program of `true`, which has so many `states`, and `held`. `conditions` says which of the
    held values are conditions."""

    def __init__(
        self, affine: Arithmetic, program: Program, states: int, conditions: Sequence[bool]
    ) -> None:
        self._affine, self._rules, self._states = affine, backend(affine).rules, states
        self._is_condition = [*[False] * states, *conditions]  # by slot
        self._depths = [0] * len(self._is_condition)
        self._slots: dict[tuple[str, tuple[_Argument, ...]], int] = {}
        self._named: dict[str, _Argument] = {}
        for name in needed(program.definitions, program.outputs):
            self._named[name] = self._read(program.definitions[name])
        self._outputs = _gather([*map(self._read, program.outputs)])
        groups = defaultdict[_Likeness, dict[int, tuple[_Argument, ...]]](dict)
        for (op, args), slot in self._slots.items():
            alone = op in CONDITIONS or any(isinstance(arg, _ConditionSlot) for arg in args)
            kinds = tuple(arg.constant if isinstance(arg, _LinearSum) else arg for arg in args)
            groups[_Likeness(self._depths[slot], slot if alone else 0, op, kinds)][slot] = args
        self._levels: list[_Level] = []
        for like in sorted(groups, key=lambda like: like.depth):
            rows = groups[like].values()
            sums = [row[i] for i, kind in enumerate(like.args) if kind is None for row in rows]
            self._levels.append(_Level(like, [*groups[like]], _gather(sums)))

    def _read(self, tree: Expr) -> _Argument:
        if tree.op == "number":
            return _LinearSum.of(_ONE, tree.number)
        if tree.op == "name":
            return self._named[tree.name]
        if tree.op == "read":
            source, index = tree.path
            assert isinstance(index, int)
            return self._value(index + (self._states if source == "held" else 0))
        args = [*map(self._read, tree.args)]
        signs = {"add": [1] * len(args), "sub": [1, -1], "neg": [-1]}
        if tree.op in signs:
            return _combined(signs[tree.op], args)
        if tree.op == "mul":
            return self._product(*args)
        if tree.op == "div":  # a series divides by one value many times, so they share 1 / b
            a, b = args
            if isinstance(b, _LinearSum) and b.constant:
                return _combined([1 / b.constant], [a])
            return self._product(a, self._operation("pow", b, _LinearSum.of(_ONE, -1.0)))
        if tree.op in ("min", "max", "and", "or") and args:
            return reduce(lambda a, b: self._operation(tree.op, a, b), args)
        return self._operation(tree.op, *args)

    def _product(self, a: _Argument, b: _Argument) -> _Argument:
        for factor, other in ((b, a), (a, b)):
            match _addends(factor):
                case [(slot, value, rounded)] if slot == _ONE and value:
                    return _combined([value], [other], rounded)
        if a == b:
            return self._operation("pow", a, _LinearSum.of(_ONE, 2.0))
        return self._operation("mul", a, b)

    def _operation(self, op: str, *args: _Argument) -> _Argument:
        if (op, args) not in self._slots:
            used = [x.slot for x in args if isinstance(x, _ConditionSlot)]
            used += [a.slot for x in args if isinstance(x, _LinearSum) for a in x.addends]
            self._slots[op, args] = len(self._depths)
            self._depths.append(1 + max((self._depths[s] for s in used if s != _ONE), default=0))
            self._is_condition.append(op in CONDITIONS)
        return self._value(self._slots[op, args])

    def _value(self, slot: int) -> _Argument:
        return _ConditionSlot(slot) if self._is_condition[slot] else _LinearSum.of(slot, 1.0)

    def __call__(self, x: BatchForm, held: Sequence[Operand]) -> BatchForm:
        """`x` has the states as its items, and the result has the outputs."""
        affine, given = self._affine, dict(enumerate(held, self._states))
        boxes, slots = affine.count, len(self._depths)
        terms = np.zeros((slots, affine.symbols, boxes)).transpose(1, 2, 0)
        known = BatchForm(terms, *np.zeros((4, boxes, slots)))  # with an item for each slot
        _store(known, range(self._states), x)
        if quantities := [slot for slot in given if not self._is_condition[slot]]:
            _store(known, quantities, stacked([self._form(given[slot]) for slot in quantities]))
        for level in self._levels:
            self._evaluate(level, known, given)
        return self._outputs(known)

    def _evaluate(self, level: _Level, known: BatchForm, truths: dict[int, Operand]) -> None:
        """Store a level's results in `known`, or in `truths` if they are conditions."""
        rule, slots, kinds = self._rules[level.like.op], level.slots, level.like.args
        blocks = []
        if None in kinds:
            sums, size = level.sums(known), len(slots)
            blocks = [part(sums, slice(k * size, (k + 1) * size)) for k in range(kinds.count(None))]
        numbers = [kind for kind in kinds if not isinstance(kind, _ConditionSlot)]
        if blocks and len(numbers) == len(kinds) and not self._is_condition[slots[0]]:
            values = (blocks.pop(0) if kind is None else kind for kind in numbers)
            _store(known, slots, itemwise(self._affine, rule, *values))
            return
        args = (part(blocks.pop(0), 0) if kind is None else kind for kind in kinds)
        result = rule(*(truths[x.slot] if isinstance(x, _ConditionSlot) else x for x in args))
        if self._is_condition[slots[0]]:
            truths[slots[0]] = result
        else:
            _store(known, slots, stacked([self._form(result)]))

    def _form(self, value: Operand) -> BatchForm:
        assert not isinstance(value, Truth)
        return self._affine.form(value)


def _addends(argument: _Argument) -> tuple[_Addend, ...]:
    assert isinstance(argument, _LinearSum)
    return argument.addends


def _combined(
    factors: Sequence[float], sums: Sequence[_Argument], factor_rounded: float = 0.0
) -> _LinearSum:
    """Return sum(factor * sum), with like terms collected.

    With u the unit roundoff, let a factor f be off by u F, where F is `factor_rounded`, and a
    weight w by u W. Then f w is off by less than u (|f| W + F (|w| + W)), before it is rounded.
    """
    terms: dict[int, _Addend] = {}
    for factor, each in zip(factors, sums, strict=True):
        for slot, weight, inherited in _addends(each):
            exact = abs(factor) == 1 and slot not in terms
            _, total, earlier = terms.get(slot, _Addend(slot, 0.0))
            rounded = 0.0 if exact else abs(total) + abs(factor * weight) + TINY
            rounded += abs(factor) * inherited + factor_rounded * (abs(weight) + inherited)
            terms[slot] = _Addend(slot, total + factor * weight, earlier + rounded)
    return _LinearSum(tuple(terms[slot] for slot in sorted(terms)))


def _gather(sums: Sequence[_Argument]) -> _Gather:
    slots = sorted({addend.slot for x in sums for addend in _addends(x)} - {_ONE})
    rows = {slot: row for row, slot in enumerate([*slots, _ONE])}
    weight, sizes = np.zeros((2, len(rows), len(sums)))
    for item, x in enumerate(sums):
        for slot, factor, rounded in _addends(x):
            weight[rows[slot], item], sizes[rows[slot], item] = factor, rounded + abs(factor)
    return _Gather(slots, AffineMap(weight[:-1], weight[-1], sizes))


def _store(known: BatchForm, slots: Sequence[int], x: BatchForm) -> None:
    assert known.known_size is not None
    known.terms[: len(x.terms), :, slots] = x.terms
    known.slack[:, slots], known.low[:, slots], known.high[:, slots] = x.slack, x.low, x.high
    known.known_size[:, slots] = x.size
