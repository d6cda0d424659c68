"""The expression tree, and the ways to build, walk and print it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
CONDITIONS = {*COMPARISONS, "and", "or", "not"}
REDUCERS = {"least", "greatest", "sum", "mean", "norm"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "pow": "**"}
_INFIX |= {"and": "and", "or": "or", **COMPARISONS}

Step = int | str | tuple[int | None, ...]
"""One step into an input: an index, a key or attribute, or a slice's (start, stop, step)."""


@dataclass(frozen=True)
class Expr:
    """An operation `op` on `args`.

    Leaves keep their content in `value`: "number", "text", "name", and "read", whose value is
    an input's name followed by the steps into it. The value of "apply" is a function of our own.
    """

    op: str
    args: tuple[Expr, ...] = ()
    value: float | str | tuple[Step, ...] | Callable[..., object] | None = None

    @property
    def number(self) -> float:
        assert isinstance(self.value, float)
        return self.value

    @property
    def name(self) -> str:
        assert isinstance(self.value, str)
        return self.value

    @property
    def path(self) -> tuple[Step, ...]:
        assert isinstance(self.value, tuple)
        return self.value

    @property
    def is_flag(self) -> bool:
        """Whether it is where(condition, 1, 0): a condition used as a number."""
        return self.op == "where" and self.args[1:] == (number(1), number(0))

    @cached_property
    def depth(self) -> int:
        """How many levels lie below this node."""
        return max((arg.depth + 1 for arg in self.args), default=0)

    def walk(self) -> Iterator[Expr]:
        """Yield this node and all below it."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.args))

    def names(self) -> list[str]:
        """Return the names used, in order of appearance."""
        return list(dict.fromkeys(node.name for node in self.walk() if node.op == "name"))

    def inputs(self) -> set[str]:
        """Return the inputs that are read directly."""
        return {str(node.path[0]) for node in self.walk() if node.op == "read"}

    def map(self, change: Callable[[Expr], Expr]) -> Expr:
        """Return this node with `change` applied to each argument."""
        return Expr(self.op, tuple(map(change, self.args)), self.value)

    def __add__(self, other: Expr | float) -> Expr:
        return call("add", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return call("mul", self, other)

    def __radd__(self, other: float) -> Expr:
        return self if other == 0 else self + other

    def __rmul__(self, other: float) -> Expr:
        return self if other == 1 else self * other

    def __str__(self) -> str:
        if self.op == "number":
            return repr(self.value).removesuffix(".0")
        if self.op == "name":
            return self.name
        if self.op == "instant":
            return "time"
        if self.op == "read":
            root, *steps = self.path
            return str(root) + "".join(_step_text(step, root == "env") for step in steps)
        if self.op in _INFIX:
            parts = (f"({arg})" if arg.op in _INFIX else str(arg) for arg in self.args)
            return f" {_INFIX[self.op]} ".join(parts)
        if self.op in ("neg", "not"):
            return f"({'-' if self.op == 'neg' else 'not '}({self.args[0]}))"
        spelling = {"least": "min", "greatest": "max"}.get(self.op, self.op)
        return f"{spelling}({', '.join(map(str, self.args))})"


def _step_text(step: Step, attributes: bool) -> str:
    if isinstance(step, tuple):
        parts = ("" if part is None else str(part) for part in step)
        return f"[{':'.join(parts).removesuffix(':')}]"
    if isinstance(step, str) and attributes and step.isidentifier():
        return f".{step}"
    return f"[{step!r}]"


def number(value: float) -> Expr:
    return Expr("number", value=float(value))


def name(identifier: str) -> Expr:
    return Expr("name", value=identifier)


def read(*path: Step) -> Expr:
    """Return the read of an input: its name, and then the steps into it."""
    return Expr("read", value=path)


def call(op: str, *args: Expr | float) -> Expr:
    """Return the node op(args); plain numbers become leaves."""
    return Expr(op, tuple(arg if isinstance(arg, Expr) else number(arg) for arg in args))


TRUE, FALSE = Expr("and"), Expr("or")
TIME = Expr("time")  # the number of steps taken


def reduce_items(op: str, items: list[Expr]) -> Expr:
    """Return a reducer such as `norm` written out over scalar items."""
    if op in ("least", "greatest"):
        return call("min" if op == "least" else "max", *items) if items[1:] else items[0]
    if op == "norm":
        squares = [call("pow", item, 2) for item in items]
        return call("sqrt", call("add", *squares)) if items[1:] else call("abs", items[0])
    total = call("add", *items) if items[1:] else items[0]
    return call("div", total, len(items)) if op == "mean" else total
