"""Turns checked trees into one straight-line function, for whichever kind of value.

The generated source holds only names and numbers of our own making: what a user wrote reaches
it as data in the function's namespace, never as text.
"""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias, cast

import numpy as np

from reqward.errors import InputError
from reqward.expr.history import DERIVED, RECURRENCES, derived, recurrence
from reqward.expr.tree import REDUCERS, Expr, Step, number

Value: TypeAlias = Any
"""What a backend computes with: a float, an array with one entry per member, or an audit's form."""
Input: TypeAlias = Any
"""What a read starts from: an observation, an action, an `info` or the environment itself."""
Rule = Callable[..., Value]
Reader = Callable[[Input], Value]
Function = Callable[..., tuple[tuple[Value, ...], tuple[Value, ...]]]  # see `Program`


@dataclass(frozen=True)
class Backend:
    """A kind of value: its rule for each operation, and how it is read from an input."""

    rules: Mapping[str, Rule]
    vector_rules: Mapping[str, Rule]  # within a reducer such as `sum`
    reader: Callable[[tuple[Step, ...], bool], Reader]  # for a path, as a vector or as a number
    source: Mapping[str, str] = field(default_factory=dict)  # templates that replace calls of rules
    lenient: Backend | None = None  # takes over a call that raises an arithmetic error


@dataclass(frozen=True)
class Program:
    """Outputs over inputs and named definitions.

    Its function is `f(*inputs, memory=None, fresh=False) -> (outputs, memory)`. The memory
    carries `prev(x)`, and `last(name, initial)`, by which a definition may use its own last
    value. Without memory, or where `fresh` holds, the step is the first: prev(x) is x.
    """

    inputs: tuple[str, ...]
    definitions: Mapping[str, Expr]
    outputs: tuple[Expr, ...]

    def function(self, backend: Backend) -> Function:
        writer = _Writer(self, backend)
        for name in needed(self.definitions, self.outputs):
            writer.defined[name] = writer.emit(self.definitions[name])
        return writer.finish([writer.emit(output) for output in self.outputs])


def needed(
    definitions: Mapping[str, Expr], trees: Iterable[Expr], known: Container[str] = ()
) -> list[str]:
    """Return the definitions that the trees use, in topological order. Those that are `known` are
    left out, and not looked into."""
    graph: dict[str, list[str]] = {}
    pending = [name for tree in trees for name in tree.names() if name not in known]
    while pending:
        if (name := pending.pop()) not in graph:
            graph[name] = [used for used in definitions[name].names() if used not in known]
            pending += graph[name]
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"definitions go round in a circle: {circle}.") from None


def inputs_used(definitions: Mapping[str, Expr], trees: Sequence[Expr]) -> set[str]:
    """Return the inputs that the trees read, directly or through definitions."""
    used = [*trees, *(definitions[name] for name in needed(definitions, trees))]
    return {source for tree in used for source in tree.inputs()}


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    """Compile once for all the environments of a batch, which have the same source."""
    return compile(source, "<reqward expression>", "exec")


class _Writer:
    """Emits single-assignment Python, with common subexpressions eliminated."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        self.namespace: dict[str, object] = {"__builtins__": {}}
        self.aliases: dict[object, str] = {}
        self.lines: dict[str, str] = {}  # source -> its variable, so that nothing is done twice
        self.defined: dict[str, str] = {}
        self.slots: dict[tuple[str, str], int] = {}
        self.histories: dict[Expr, str] = {}  # the name under which each recurrence is defined

    def alias(self, key: object, value: object) -> str:
        if key not in self.aliases:
            self.aliases[key] = f"g{len(self.aliases)}"
            self.namespace[self.aliases[key]] = value
        return self.aliases[key]

    def line(self, source: str) -> str:
        return self.lines.setdefault(source, f"t{len(self.lines)}")

    def apply(self, op: str, args: Sequence[str], vector: bool) -> str:
        if not vector and op in self.backend.source:
            return self.backend.source[op].format(*args)
        rule = (self.backend.vector_rules if vector else self.backend.rules)[op]
        return f"{self.alias((op, vector), rule)}({', '.join(args)})"

    def emit(self, tree: Expr, vector: bool = False) -> str:
        match tree.op:
            case "number":
                return self.alias(tree.number.hex(), tree.number)
            case "name":
                return self.defined[tree.name]
            case "read":
                reader = self.alias((tree.path, vector), self.backend.reader(tree.path, vector))
                return self.line(f"{reader}(i{self.program.inputs.index(str(tree.path[0]))})")
            case "and" | "or" if not tree.args:
                return str(tree.op == "and")
            case "apply":
                given = ", ".join(self.emit(arg, vector) for arg in tree.args)
                return self.line(f"{self.alias(tree.value, tree.value)}({given})")
            case "time":
                before = self.emit(Expr("last", (number(-1),), "$time"))
                self.defined["$time"] = self.line(f"{before} + 1.0")
                return self.defined["$time"]
            case op if op in DERIVED:
                return self.emit(derived(tree))
            case op if op in RECURRENCES:
                if tree not in self.histories:
                    label = self.histories[tree] = f"$history{len(self.histories)}"
                    earlier = Expr("last", (number(0),), label)
                    self.defined[label] = self.emit(recurrence(tree, earlier))
                return self.defined[self.histories[tree]]
            case "prev" | "last":
                first = self.emit(tree.args[0], vector)
                key = (tree.op, first if tree.op == "prev" else tree.name)
                kept = f"memory[{self.slots.setdefault(key, len(self.slots))}]"
                later = self.apply("where", ["fresh", first, kept], vector)
                return self.line(f"{first} if memory is None else ({later})")
        vector = vector or tree.op in REDUCERS
        args = [self.emit(arg, vector) for arg in tree.args]
        if tree.op in ("add", "min", "max", "and", "or"):
            return functools.reduce(lambda *two: self.line(self.apply(tree.op, two, vector)), args)
        return self.line(self.apply(tree.op, args, vector))

    def finish(self, outputs: list[str]) -> Function:
        inputs = "".join(f"i{position}, " for position in range(len(self.program.inputs)))
        memory = [kept if op == "prev" else self.defined[kept] for op, kept in self.slots]
        results = (f"({''.join(f'{item}, ' for item in items)})" for items in (outputs, memory))
        body = [f"{variable} = {source}" for source, variable in self.lines.items()]
        body.append(f"return {', '.join(results)}")
        if self.backend.lenient:
            lenient = self.program.function(self.backend.lenient)
            self.namespace |= {"lenient": np.errstate(all="ignore")(lenient)}
            self.namespace |= {"trouble": (ArithmeticError, ValueError)}
            body = ["try:", *(f" {line}" for line in body), "except trouble:"]
            body.append(f" return lenient({inputs}memory, fresh)")
        source = "\n ".join([f"def run({inputs}memory=None, fresh=False):", *body])
        exec(_compiled(source), self.namespace)
        function = cast(Function, self.namespace["run"])
        return function if self.backend.source else np.errstate(all="ignore")(function)
