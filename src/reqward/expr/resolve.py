"""Looks up the names and functions of a parsed tree, checks its types and folds constants."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.expr.functions import TREES
from reqward.expr.matrices import Entries, entries, size_of
from reqward.expr.numeric import ARRAY_RULES
from reqward.expr.tree import (
    CONDITIONS,
    REDUCERS,
    Expr,
    Step,
    call,
    name,
    number,
    read,
    reduce_items,
)

MAX_DEPTH = 200  # with functions such as hypot written out
MAX_REPEATED = 20_000  # terms, where "in" or interp repeats its first argument
_MAX_INDEX = 1e9
BUILT_IN = {"pi": math.pi, "inf": math.inf}
_UNARY = (
    "abs", "sign", "floor", "ceil", *TREES, "tan", "prev", "after", "float", "square", "radians",
    "degrees", "sum", "mean", "norm",
)  # fmt: skip
# How many arguments each takes; None is one or more.
FUNCTIONS: dict[str, int | None] = dict.fromkeys(_UNARY, 1)
FUNCTIONS |= {"atan2": 2, "pow": 2, "clip": 3, "where": 3, "min": None, "max": None, "hypot": None}
FUNCTIONS |= {"interp": 3, "total": 1, "duration": 1}
_INTEGRALS = ("integral", "integrate", "cumsum", "trapz")
_SPELLINGS = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "fabs": "abs",
    "minimum": "min", "maximum": "max", "power": "pow", "deg2rad": "radians", "rad2deg": "degrees",
}  # fmt: skip


@dataclass(frozen=True)
class Scope:
    """What an expression may use. `inputs` maps each spelling of an input to its name."""

    constants: Mapping[str, float] = field(default_factory=dict)
    names: Collection[str] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    has_past: bool = False  # `time`, `prev`, `total` and `duration` are available
    has_steps: bool = False  # `after` is available, as it is with a discrete plant
    period: float | None = None
    arrays: Mapping[str, Entries] = field(default_factory=dict)
    factors: Mapping[str, Entries] = field(default_factory=dict)  # more arrays, within an "@"

    def quantity(self, tree: Expr) -> Expr:
        """Resolve a tree as a number. A condition counts as 1 or 0."""
        resolved = self._resolve(tree)
        if resolved.depth > MAX_DEPTH:
            raise InputError(f"written out, an expression is over the limit of {MAX_DEPTH} levels.")
        return call("where", resolved, 1, 0) if resolved.op in CONDITIONS else resolved

    def condition(self, tree: Expr) -> Expr:
        """Resolve a tree as a condition. A bare flag holds when it is not 0."""
        resolved = self._resolve(tree)
        if resolved.op in CONDITIONS:
            return resolved
        if resolved.op not in ("name", "read", "prev", "after", "number") and not is_get(resolved):
            raise InputError(
                f'"{resolved}" is a number where a condition is needed.',
                f'Compare it with something, as in "{resolved} <= 1".',
            )
        return call("ne", resolved, 0)

    def trigger(self, tree: Expr, word: str) -> Expr:
        """Resolve the condition that follows `word`. A constant there is most likely a time."""
        resolved = self.condition(tree)
        if not any(node.op in ("name", "read", "instant", "total") for node in resolved.walk()):
            example = "duration(x > 1) <= 2" if word == "duration" else f"{word} time >= 2"
            fix = f'Write, say, "{example}".'
            raise InputError(f'"{word}" takes a condition, and this is a constant.', fix)
        return resolved

    def constant(self, tree: Expr) -> float:
        """Return the value of a tree made of constants alone."""
        resolved = self.quantity(tree)
        if resolved.op != "number":
            raise InputError(f'"{resolved}" must be a constant.')
        return resolved.number

    def quantities(self, tree: Expr) -> list[Expr]:
        """Resolve a tree as a vector, or as one number."""
        if (value := self._entries(tree)).squeeze().ndim > 1:
            raise InputError(f"this is {size_of(value)}, where a vector is needed.")
        return [self.quantity(entry) for entry in value.flat]

    def _entries(self, tree: Expr) -> Entries:
        if all(node.op != "matmul" for node in tree.walk()):
            return entries(tree, self.arrays)
        arrays = {**self.factors, **self.arrays}
        for identifier in tree.names():
            if identifier not in arrays:  # an unknown one must not pass for one number
                self._resolve(name(identifier))
        return entries(tree, arrays)

    def _resolve(self, tree: Expr) -> Expr:
        if tree.op in ("name", "index", "attribute", "matmul"):
            if (value := self._entries(tree)).size != 1:
                fix = "Index it, or use norm() or sum()."
                raise InputError(f"{size_of(value)} stands where one number is needed.", fix)
            if (entry := value.item()) is not tree:
                return self._resolve(entry)
        match tree.op:
            case "number":
                return tree
            case "resolved":
                return tree.args[0]
            case "name" if tree.name in self.names:
                return tree
            case "name" if tree.name in self.constants:
                return number(self.constants[tree.name])
            case "name" if tree.name in BUILT_IN:
                return number(BUILT_IN[tree.name])
            case "name" if tree.name == "time" and self.has_past:
                return Expr("instant", value=self.period)
            case "name" | "index" | "attribute":
                return read(*self._path(tree))
            case "and" | "or" | "not":
                return tree.map(self.condition)
            case "call":
                return self._call(tree)
            case "floordiv":
                return _fold(call("floor", self.quantity(Expr("div", tree.args))))
            case "text":
                raise InputError(
                    f'the text "{tree.name}" is not a number.',
                    "Remove its quotes. To test a text, have the environment give a flag for it.",
                )
            case "list" | "slice" | "none":
                raise InputError("a list stands where one number is needed.")
        return _fold(tree.map(self.quantity))

    def _path(self, tree: Expr) -> tuple[Step, ...]:
        if tree.op == "name":
            if tree.name in self.inputs:
                return (self.inputs[tree.name],)
            known = {*self.names, *self.constants}
            if tree.name in known:
                raise InputError(f'"{tree.name}" is one number, so it has no parts.')
            known |= {*self.inputs, *self.arrays, *["time"] * self.has_past}
            hint = did_you_mean(tree.name, known, "Names here")
            raise InputError(f'unknown name "{tree.name}".', hint)
        if tree.op not in ("index", "attribute"):
            raise InputError("only obs, action, info and env can be indexed.")
        path = self._path(tree.args[0])
        if tree.op == "attribute":
            if path[0] != "env":
                raise InputError(f'only env has attributes; write {path[0]}["{tree.name}"].')
            steps: list[Step] = [tree.name]
        else:
            key = tree.args[1]
            steps = [self._step(part) for part in (key.args if key.op == "list" else [key])]
        if path[0] == "env" and any(str(step).startswith("_") for step in steps):
            raise InputError("attributes of env that start with an underscore are not readable.")
        return path if path == ("env",) and steps == ["unwrapped"] else (*path, *steps)

    def _step(self, key: Expr) -> Step:
        if key.op == "text":
            return key.name
        if key.op != "slice":
            return self._integer(key)
        parts = tuple(None if part.op == "none" else self._integer(part) for part in key.args)
        if parts[2] == 0:
            raise InputError("the step of a slice cannot be 0.")
        return parts

    def _integer(self, tree: Expr) -> int:
        value = self.constant(tree)
        if not value.is_integer() or abs(value) > _MAX_INDEX:
            raise InputError(f"the index {value:g} is not a whole number of a usable size.")
        return int(value)

    def _call(self, tree: Expr) -> Expr:
        function, args = _SPELLINGS.get(tree.name, tree.name), tree.args
        on_env = ["fact"] if "env" in self.inputs else []
        if function in on_env:
            return _fact(args)
        if function == ".get":
            return self._get(*args)
        if function == ".in":
            tested = self._repeated(args[0], len(args))
            return call("or", *(call("eq", tested, self.quantity(x)) for x in args[1:]))
        if function not in FUNCTIONS and (function in self.names or function in self.constants):
            fix = f'Write a product as "{function} * (...)", and a signal without "(t)".'
            raise InputError(f'"{function}" is a number, not a function.', fix)
        if function not in FUNCTIONS:
            hint = did_you_mean(function, [*FUNCTIONS, *on_env], "Functions")
            if function in _INTEGRALS and self.has_past:
                hint = "total(e) sums e over the steps; for an integral, multiply it by the period."
            raise InputError(f'unknown function "{function}".', hint)
        if not args or FUNCTIONS[function] not in (None, len(args)):
            wanted = FUNCTIONS[function] or "1 or more"
            raise InputError(f"{function}() takes {wanted} argument(s), not {len(args)}.")
        if function in ("min", "max") and len(args) == 1:
            function = "least" if function == "min" else "greatest"
        if function in REDUCERS:
            return self._reduce(function, args[0])
        if function == "interp":
            return self._interpolated(*args)
        if function in ("total", "duration") and not self.has_past:
            raise InputError(f"{function}() is not available here.", "Keep the value in a state.")
        if function == "total":
            return call("total", self.quantity(args[0]))
        if function == "duration":
            return Expr("duration", (self.trigger(args[0], function),), self.period)
        if function == "where":
            return call("where", self.condition(args[0]), *map(self.quantity, args[1:]))
        values = [self.quantity(arg) for arg in args]
        match function:
            case "prev" if not self.has_past:
                raise InputError("prev() is not available here.", "Keep the value in a state.")
            case "after" if not self.has_steps:
                raise InputError('after() goes with the specs of a plant that has "next".')
            case "float":
                return values[0]
            case "hypot":
                return _fold_all(reduce_items("norm", values))
            case "square":
                return _fold(call("pow", values[0], 2))
            case "radians" | "degrees":
                factor = math.pi / 180 if function == "radians" else 180 / math.pi
                return _fold(call("mul", values[0], factor))
        return _fold(call(function, *values))

    def _repeated(self, tree: Expr, times: int) -> Expr:
        """Resolve a tree that will be written out so many times, within `MAX_REPEATED`."""
        value = self.quantity(tree)
        if times * sum(1 for _ in value.walk()) > MAX_REPEATED:
            fix = "Give its first argument a name."
            raise InputError(f"written out, this is over the limit of {MAX_REPEATED:,} terms.", fix)
        return value

    def _interpolated(self, at: Expr, *table: Expr) -> Expr:
        """Write linear interpolation as y_0 + sum_i (slope_i - slope_(i-1)) max(x - x_i, 0), for x
        clipped to the table."""
        xs, ys = (np.array([*map(self.constant, self._entries(part).flat)]) for part in table)
        usable = len(xs) == len(ys) > 1 and np.isfinite([xs, ys]).all() and np.diff(xs).min() > 0
        if not usable:
            raise InputError(
                "interp() takes a value, two or more rising points, and as many values at those.",
                "Write interp(x, [0, 1, 2], [0, 5, 7]).",
            )
        x = call("clip", self._repeated(at, len(xs)), xs[0], xs[-1])
        slope_changes = np.diff(np.diff(ys) / np.diff(xs), prepend=0)
        past = [call("sub", x, point) for point in xs[:-1]]
        past[1:] = [call("max", beyond, 0) for beyond in past[1:]]
        terms = [
            beyond * change for beyond, change in zip(past, slope_changes, strict=True) if change
        ]
        tree = call("add", ys[0], *terms) if terms else number(ys[0])
        return _fold_all(tree) if x.args[0].op == "number" else tree

    def _get(self, key: Expr, *default: Expr) -> Expr:
        entry = self.quantity(key)
        if entry.path[0] != "info" or len(default) != 1:
            raise InputError("get() takes a key of info, and a number.", "Write info.get('k', 0).")
        return call("where", call("ne", entry, entry), self.constant(default[0]), entry)

    def _reduce(self, function: str, argument: Expr) -> Expr:
        if self._entries(argument).ndim:
            return _fold_all(reduce_items(function, self.quantities(argument)))
        vector = self.quantity(argument)
        if vector.inputs():
            return call(function, vector)
        if function != "norm":
            raise one_number(call(function, vector))
        return reduce_items(function, [vector])


def one_number(reducer: Expr) -> InputError:
    """Return the error for a reducer of one number, such as sum(x). Its writer most likely meant a
    sum over time."""
    return InputError(
        f'in "{reducer}", "{reducer.args[0]}" is one number, and not a vector.',
        "This does not run over time. For a sum over the steps, write total(...).",
    )


def is_get(tree: Expr) -> bool:
    """Whether this is info.get(key, default). An entry that is missing reads as NaN."""
    entry = tree.args[-1] if tree.op == "where" else tree
    is_info = entry.op == "read" and entry.path[0] == "info"
    return is_info and tree.args[:1] == (call("ne", entry, entry),)


def _fact(args: tuple[Expr, ...]) -> Expr:
    """Return the read of a symbolic environment's fact. Its `facts` refuse an unknown name."""
    if [arg.op for arg in args] != ["text"]:
        raise InputError("fact() takes one name in quotes.", 'Write, say, fact("on(a#b)").')
    return read("env", "facts", args[0].name)


def _fold_all(tree: Expr) -> Expr:
    return _fold(tree.map(_fold_all)) if tree.args else tree


def _fold(tree: Expr) -> Expr:
    """Constant folding of one node: evaluate it if all its arguments are numbers."""
    if tree.op in (*CONDITIONS, "total") or any(arg.op != "number" for arg in tree.args):
        return tree
    if tree.op in ("prev", "after"):
        return tree.args[0]
    rule, values = ARRAY_RULES[tree.op], [arg.number for arg in tree.args]
    with np.errstate(all="ignore"):
        while tree.op in ("add", "min", "max") and len(values) > 2:
            values[:2] = [rule(*values[:2])]
        value = float(rule(*values))
    if math.isnan(value) or (math.isinf(value) and all(map(math.isfinite, values))):
        raise InputError(f'"{tree}" has no finite value.')
    return number(value)
