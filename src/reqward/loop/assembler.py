"""Writes expression trees out as the kernel's instructions. Each register is set by one of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from reqward.expr.functions import FUNCTIONS, Curve
from reqward.expr.history import DERIVED, RECURRENCES, derived
from reqward.expr.program import needed
from reqward.expr.tree import Expr
from reqward.loop.kernel import layout
from reqward.native.memory import KernelTable, dtype_of
from reqward.sets.tables import RULES_CURVES

_NUMBERS = {operation: number for number, operation in enumerate(layout.OPERATIONS)}


class Operation(NamedTuple):
    """A `layout.Instruction`, less the register of its result."""

    operation: int
    x: int
    y: int
    z: int
    curve: int


class NoRuleError(Exception):
    """The closed loop has no rule for something, so nothing can be said about it."""


@dataclass
class Code:
    """A block of straight-line code: the result register of each operation, in order. Equal
    operations share one, which eliminates common subexpressions."""

    results: dict[Operation, int] = field(default_factory=dict)

    def table(self) -> KernelTable:
        rows = [(operation, out, *rest) for (operation, *rest), out in self.results.items()]
        instructions = np.array(rows, dtype_of(layout.Instruction))
        return KernelTable(layout.CodeRecord, count=len(rows), instructions=instructions)


def registers(numbers: Iterable[int]) -> KernelTable:
    listed = np.array([*numbers], np.int64)
    return KernelTable(layout.Registers, count=len(listed), at=listed)


class Assembler:
    """Hands out the registers of one program."""

    def __init__(self) -> None:
        self.count = 0
        self.constants: dict[int, float] = {}  # by register
        self.curves = {curve: number for number, curve in enumerate(RULES_CURVES)}
        self.terms: dict[int, Expr] = {}  # the tree that each register was made for
        self._by_value: dict[str, int] = {}

    def new(self, count: int) -> list[int]:
        self.count += count
        return [*range(self.count - count, self.count)]

    def constant(self, value: float) -> int:
        if (key := float(value).hex()) not in self._by_value:
            [self._by_value[key]] = self.new(1)
            self.constants[self._by_value[key]] = value
        return self._by_value[key]


class Writer:
    """Appends trees to a block of code. `leaf` gives the register of a read, the time or the past.

    If `held` is given, instructions that do not depend on the `moving` registers are hoisted into
    it. So an ode's rates recompute only what changes within a period.
    """

    def __init__(
        self,
        assembler: Assembler,
        code: Code,
        definitions: Mapping[str, Expr],
        leaf: Callable[[Expr], int],
        moving: Iterable[int] = (),
        held: Code | None = None,
    ) -> None:
        self._assembler, self._code, self._definitions = assembler, code, definitions
        self._leaf, self._moving, self._held = leaf, set(moving), held
        self._named: dict[str, int] = {}

    def write(self, trees: Iterable[Expr]) -> list[int]:
        trees = list(trees)
        for name in needed(self._definitions, trees, self._named):  # so no recursion runs deep
            self._named[name] = self.register(self._definitions[name])
        return [*map(self.register, trees)]

    def register(self, tree: Expr) -> int:
        if tree.op == "number":
            return self._assembler.constant(tree.number)
        if tree.op == "name":
            return self._named[tree.name]
        if tree.op in DERIVED:
            return self.register(derived(tree))
        if tree.op in ("read", "time", "prev", "before", *RECURRENCES):
            return self._leaf(tree)
        args, assembler = [*map(self.register, tree.args)], self._assembler
        first, result = assembler.count, self.apply(tree.op, *args)
        assembler.terms |= dict.fromkeys(range(first, assembler.count), tree)
        return result

    def apply(self, op: str, *args: int) -> int:
        """Express an operation of the language by those of the kernel."""
        do, known = self.apply, self._assembler.constants
        match op, args:
            case "and" | "or", ():
                return self._assembler.constant(float(op == "and"))
            case "add" | "min" | "max" | "and" | "or", (only,):
                return only
            case "add" | "min" | "max" | "and" | "or", (_, _, _, *_):
                return reduce(lambda x, y: do(op, x, y), args)
            case "not", (x,) if x in known:
                return self._assembler.constant(1 - known[x])
            case "and", (x, y) if x in known or y in known:
                number, other = (x, y) if x in known else (y, x)
                return other if known[number] else number
            case "or", (x, y):
                return do("not", do("and", do("not", x), do("not", y)))
            case "gt" | "ge", (x, y):
                return do(op.replace("g", "l"), y, x)
            case "eq", (x, y):
                return do("and", do("le", x, y), do("le", y, x))
            case "ne", _:
                return do("not", do("eq", *args))
            case "min" | "max", (x, y) if x in known or y in known:
                limit, other = (known[x], y) if x in known else (known[y], x)
                ends = (-math.inf, limit) if op == "min" else (limit, math.inf)
                return self._curve(Curve("saturation", 1.0, *ends), other)
            case "min", (x, y):
                return do("neg", do("max", do("neg", x), do("neg", y)))
            case "clip", (x, low, high) if known.get(low, math.nan) <= known.get(high, math.nan):
                return self._curve(Curve("saturation", 1.0, known[low], known[high]), x)
            case "clip", (x, low, high):
                return do("min", do("max", x, low), high)
            case "pow", (x, y) if known.get(y) in (0, 1):
                return x if known[y] else self._assembler.constant(1.0)
            case "pow", (x, y) if y in known:
                return self._curve(Curve("power", known[y]), x)
            case "tan", (x,):
                return do("div", do("sin", x), do("cos", x))
            case "ceil", (x,):
                return do("neg", do("floor", do("neg", x)))
            case _, (x,) if op in FUNCTIONS:
                return self._curve(Curve(op), x)
            case _ if op in _NUMBERS:
                return self._instruction(op, args)
        raise NoRuleError(f'the closed loop has no rule for the operation "{op}"')

    def _curve(self, curve: Curve, x: int) -> int:
        curves = self._assembler.curves
        return self._instruction("curve", (x,), curves.setdefault(curve, len(curves)))

    def _instruction(self, op: str, args: tuple[int, ...], curve: int = 0) -> int:
        x, y, z, *_ = *args, 0, 0, 0
        operation = Operation(_NUMBERS[op], x, y, z, curve)
        moves = not self._held or not self._moving.isdisjoint(args)
        code = self._code if moves or not self._held else self._held
        if operation not in code.results:
            [code.results[operation]] = self._assembler.new(1)
        if moves:
            self._moving.add(code.results[operation])
        return code.results[operation]
