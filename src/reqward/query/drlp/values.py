"""Evaluates DRLP's expressions: to numbers, lists, blocks of linear terms, and formulas."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from reqward.errors import InputError, did_you_mean
from reqward.expr.resolve import BUILT_IN, FUNCTIONS, Scope
from reqward.expr.tree import COMPARISONS, Expr, number
from reqward.query.query import (
    Atom,
    Formula,
    Junction,
    Sum,
    all_of,
    any_of,
    compare,
    implies,
    negate,
)

Block = NDArray[np.object_]
"""An array of `Sum`."""
Value: TypeAlias = "float | list[Value] | Block | Formula"

MAX_STEPS, MAX_NESTING = 300_000, 20
# Larger numbers are cut down to these before they are converted. They are far past MAX_STEPS.
_MOST_SPENT, _FURTHEST_END = 1e18, 10**15
_LINEAR: dict[str, Callable[[Sum, Sum], Sum]] = {
    "add": operator.add,
    "sub": lambda a, b: a + b * -1.0,
    "mul": operator.mul,
    "div": operator.truediv,
}
_CALLS = ("And", "Or", "Not", "Implies", "range", "list", "len", "int", "arange", "linspace")


class RowError(InputError):
    """A row of x or y that this depth does not have."""


class _Numbers(list[Value]):
    """What numpy gives. It is a list, except that arithmetic on it goes element by element."""


class Evaluator:
    """Constants are floats and lists, as in Python. x, y and what is computed from them are
    numpy arrays of `Sum`, on which arithmetic and comparison work element by element."""

    def __init__(self, names: Mapping[str, Value]) -> None:
        self.names = dict(names)
        self._steps = 0

    def spend(self, steps: float) -> None:
        """Count terms against the limit, before they are made."""
        self._steps += int(min(steps, _MOST_SPENT))
        if self._steps > MAX_STEPS:
            raise InputError(
                f"the property unrolls to more than the limit of {MAX_STEPS:,} terms.",
                "Shorten its ranges and lists, or lower the depth.",
            )

    def formula(self, tree: Expr) -> Formula:
        value = self.value(tree)
        if not isinstance(value, Atom | Junction):
            raise InputError("this is a value where a comparison is needed.")
        return value

    def integer(self, tree: Expr) -> int:
        value = self.value(tree)
        if not isinstance(value, float) or not value.is_integer():
            raise InputError("a whole number is needed here.")
        return int(value)

    def span(self, args: tuple[Expr, ...]) -> range:
        ends = [max(-_FURTHEST_END, min(self.integer(arg), _FURTHEST_END)) for arg in args]
        if not 1 <= len(ends) <= 3 or ends[2:] == [0]:
            raise InputError("a range takes 1 to 3 numbers, and its step cannot be 0.")
        self.spend(len(values := range(*ends)))
        return values

    def value(self, tree: Expr) -> Value:
        self.spend(0.0 if tree.op in ("number", "name") else 1)
        match tree.op:
            case "number":
                return tree.number
            case "name" if tree.name in self.names or tree.name in BUILT_IN:
                return self.names[tree.name] if tree.name in self.names else BUILT_IN[tree.name]
            case "name":
                hint = did_you_mean(tree.name, self.names, "Names here")
                raise InputError(
                    f'"{tree.name}" has no value.', f"{hint} Assign it, or pass --set."
                )
            case "list":
                items = [self.value(arg) for arg in tree.args]
                self.spend(sum(map(_size, items)))
                if _nesting(items) > MAX_NESTING:
                    raise InputError(f"lists are nested deeper than the limit of {MAX_NESTING}.")
                return items
            case "index":
                return self._index(*tree.args)
            case "and" | "or":
                return (all_of if tree.op == "and" else any_of)(
                    [self.formula(x) for x in tree.args]
                )
            case "not":
                return negate(self.formula(tree.args[0]))
            case "call":
                return self._call(tree)
            case "neg":
                return self._arithmetic("sub", 0.0, self.value(tree.args[0]))
            case "text" | "attribute" | "slice" | "none":
                raise InputError("text and attributes have no meaning in DRLP.")
        left, right = map(self.value, tree.args)
        if tree.op in COMPARISONS:
            pairs = zip(*(block.ravel() for block in self._aligned(left, right)), strict=True)
            parts = [compare(a, COMPARISONS[tree.op], b) for a, b in pairs]
            return any_of(parts) if tree.op == "ne" else all_of(parts)
        return self._arithmetic(tree.op, left, right)

    def _arithmetic(self, op: str, left: Value, right: Value) -> Value:
        if isinstance(left, float) and isinstance(right, float):
            return Scope().constant(Expr(op, (number(left), number(right))))
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            if op not in _LINEAR:
                raise InputError("only +, -, * and / can be applied to x and y.")
            with np.errstate(all="ignore"):  # `compare` refuses what is not finite
                terms = np.frompyfunc(_LINEAR[op], 2, 1)(*self._aligned(left, right))
            return np.asarray(terms, object)
        if isinstance(left, _Numbers) or isinstance(right, _Numbers):
            a, b = self._aligned(left, right)
            if a.ndim > 1 or any(x.terms for x in (*a, *b)):
                return self._arithmetic(op, a, b)
            pairs = zip(a, b, strict=True)
            return _Numbers(self._arithmetic(op, x.constant, y.constant) for x, y in pairs)
        if op == "add" and isinstance(left, list) and isinstance(right, list):
            self.spend(_size(left) + _size(right))
            return left + right
        items, count = (left, right) if isinstance(left, list) else (right, left)
        if (
            op == "mul"
            and isinstance(items, list)
            and isinstance(count, float)
            and count.is_integer()
        ):
            self.spend(max(count, 0) * max(_size(items), 1))
            return items * int(max(count, 0))
        raise InputError("on lists, + joins two and * repeats one; nothing else works.")

    def _aligned(self, left: Value, right: Value) -> list[Block]:
        """Broadcast two values to blocks of one shape. One number goes with everything, and one row
        with every row; unlike in NumPy, an axis of length 1 does not stretch."""
        a, b = _block(left), _block(right)
        short, long = sorted((a.shape, b.shape), key=len)
        fits = long[len(long) - len(short) :] == short
        if not fits or not a.size or not b.size:
            raise InputError(
                f"the two sides have different sizes, {list(a.shape)} and {list(b.shape)}.",
                "x has a row per step with one number per input of the network; y per output.",
            )
        self.spend(max(a.size, b.size))
        return list(np.broadcast_arrays(a, b))

    def _index(self, base: Expr, key: Expr) -> Value:
        value = self.value(base)
        keys = key.args if key.op == "list" else (key,)
        rows = base.op == "name" and base.name in ("x", "y")
        if not isinstance(value, list | np.ndarray) or len(keys) > (
            1 if isinstance(value, list) else value.ndim
        ):
            raise InputError("there is one index too many.")
        sizes = (len(value),) if isinstance(value, list) else value.shape
        steps = tuple(
            self._key(k, size, rows and not axis)
            for axis, (k, size) in enumerate(zip(keys, sizes, strict=False))
        )
        if isinstance(value, _Numbers) and isinstance(steps[0], slice):
            return _Numbers(value[steps[0]])
        return value[steps[0]] if isinstance(value, list) else np.asarray(value[steps], object)

    def _key(self, key: Expr, size: int, row: bool) -> int | slice:
        parts = key.args if key.op == "slice" else (key,)
        ends = [None if part.op == "none" else self.integer(part) for part in parts]
        for part, end in zip(parts[:2], ends, strict=False):
            # x[-1] is the last row. x[i - 1] at i = 0 is a mistake, not a run that wraps round.
            least = 0 if row and part.op != "neg" else -size
            if end is not None and not least <= end < size + (key.op == "slice"):
                fault = RowError if row else InputError
                raise fault(
                    f"the index {end} is outside the {size} {'step' if row else 'item'}(s)."
                )
        if ends[2:] == [0]:
            raise InputError("the step of a slice cannot be 0.")
        if key.op == "slice":
            return slice(*ends)
        assert ends[0] is not None  # only a slice can leave a part out
        return ends[0]

    def _call(self, tree: Expr) -> Value:
        match tree.name, tree.args:
            case "And" | "Or", parts:
                return (all_of if tree.name == "And" else any_of)([self.formula(x) for x in parts])
            case "Implies" | "Impiles", [premise, conclusion]:  # as the paper's grammar spells it
                return implies(self.formula(premise), self.formula(conclusion))
            case "Not", [part]:
                return negate(self.formula(part))
            case "range", ends:
                return [float(i) for i in self.span(ends)]
        args = [self.value(arg) for arg in tree.args]
        numbers = [arg for arg in args if isinstance(arg, float)]
        match tree.name, args:
            case "list" | "len", [list(items)]:
                return list(items) if tree.name == "list" else float(len(items))
            case "int", [float(value)] if math.isfinite(value):
                return float(int(value))
            case "linspace", [float(first), float(last), float(count)] if count >= 1:
                self.spend(count)
                return _Numbers(np.linspace(first, last, int(count)).tolist())
            case "arange", [float(first), float(last), float(step)] if step and math.isfinite(
                last - first
            ):
                self.spend(abs((last - first) / step))
                return _Numbers(np.arange(first, last, step).tolist())
            case name, _ if name in FUNCTIONS and len(numbers) == len(args):
                return Scope().constant(Expr("call", tuple(map(number, numbers)), name))
            case name, _ if name in FUNCTIONS or name in _CALLS:
                hint = "A property is linear in x and y; for abs(a) <= c write -c <= a <= c."
                raise InputError(f"{name}() cannot take these arguments.", hint)
        hint = did_you_mean(tree.name, {*_CALLS, *FUNCTIONS}, "Functions")
        raise InputError(f'unknown function "{tree.name}".', hint)


def _size(value: Value) -> int:
    if isinstance(value, list):
        return max(sum(map(_size, value)), 1)
    return int(value.size) if isinstance(value, np.ndarray) else 1


def _nesting(value: Value) -> int:
    return 1 + max(map(_nesting, value), default=0) if isinstance(value, list) else 0


def _block(value: Value) -> Block:
    if isinstance(value, float):
        return np.asarray(Sum({}, value), object)
    if isinstance(value, np.ndarray):
        return value
    if not isinstance(value, list):
        raise InputError("a comparison stands where a value is needed.")
    items = [_block(item) for item in value]
    if len({item.shape for item in items}) > 1 or any(item.ndim > 2 for item in items):
        raise InputError("the rows of a list differ in length, or are nested too deeply.")
    return np.stack(items) if items else np.empty(0, object)
