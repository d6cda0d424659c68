"""Works out, from its form alone, how a statement behaves as the depth k grows.

DRLP does not mark which lines are the start, and induction is sound only if it is told. So
nothing is assumed of a statement unless its form guarantees it:

- FIXED says the same about the same first steps at every depth, as a start does.
- SLIDING says the same about every step, or run of neighbouring steps. It also holds of any
  tail of a run, which makes it usable in an induction step.
- GROWING only gains constraints with depth, but may treat steps differently.
- EVENTUALLY is the "or" of a SLIDING loop.
- OTHER depends on k in some other way, so that a prefix of a run need not be a run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto

from reqward.expr.tree import COMPARISONS, Expr, name, number
from reqward.query.drlp.syntax import Statement


class Behaviour(Enum):
    FIXED = auto()
    SLIDING = auto()
    GROWING = auto()
    EVENTUALLY = auto()
    OTHER = auto()


FIXED, SLIDING, GROWING, EVENTUALLY, OTHER = Behaviour
_MATRICES = (name("x"), name("y"))


def rules(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Split what is joined by "and", so that each part is judged alone."""
    for statement in statements:
        if statement.kind == "with" and not statement.either:
            yield from rules(statement.body)
        elif statement.kind == "for" and not statement.either:
            yield from (replace(statement, body=(part,)) for part in rules(statement.body))
        elif statement.kind == "claim" and (
            statement.expr.op == "and" or statement.expr.value == "And"
        ):
            yield from rules(replace(statement, expr=part) for part in statement.expr.args)
        else:
            yield statement


def behaviour(rule: Statement) -> Behaviour:
    if not any(_depends_on_depth(part.expr) for part in rule.walk()):
        return FIXED
    if rule.kind == "claim":
        alike = rule.expr.op in COMPARISONS and rule.expr.op != "ne"
        return SLIDING if alike and all(map(_same_in_every_row, rule.expr.args)) else OTHER
    inner = [part for child in rule.body for part in child.walk()]
    if rule.kind != "for" or any(_depends_on_depth(part.expr) for part in inner):
        return OTHER
    start, stop, step = _range_arguments(rule)
    if _depends_on_depth(start) or step != number(1) or not _is_shifted(stop, "k"):
        return OTHER
    if all(part.name != rule.name and _slides(part.expr, rule.name) for part in inner):
        return EVENTUALLY if rule.either else SLIDING
    return OTHER if rule.either else GROWING


def _range_arguments(loop: Statement) -> tuple[Expr, ...]:
    """Return a loop's start, stop and step, with Python's defaults."""
    ends = loop.expr.args
    return (*((number(0), *ends) if len(ends) == 1 else ends), number(1))[:3]


def _row_key(tree: Expr) -> tuple[Expr, tuple[Expr, ...]] | None:
    """For x[row] or x[row, item], return the row and the other indices."""
    if tree.op != "index" or tree.args[0] not in _MATRICES:
        return None
    keys = tree.args[1].args if tree.args[1].op == "list" else tree.args[1:]
    return (keys[0], keys[1:]) if keys else None


def _depends_on_depth(tree: Expr) -> bool:
    """Whether the expression may change with k: it names k, all of x or y, or rows that are counted
    from the end."""
    if tree.op == "name":
        return tree.name in ("k", "x", "y")
    if not (key := _row_key(tree)):
        return any(map(_depends_on_depth, tree.args))
    row = key[0]
    if row.op == "slice":  # only x[a:b] with plain numbers means the same rows at every depth
        start, stop, step = row.args
        if (
            start.op not in ("none", "number")
            or stop.op != "number"
            or step.op not in ("none", "number")
        ):
            return True
    return row.op == "neg" or any(map(_depends_on_depth, tree.args[1:]))


def _is_shifted(tree: Expr, variable: str) -> bool:
    """Whether this is `variable` plus something that does not depend on it."""
    if tree.op not in ("add", "sub"):
        return tree == name(variable)
    orders = (tree.args, tree.args[::-1]) if tree.op == "add" else (tree.args,)
    return any(
        _is_shifted(a, variable) and variable not in b.names() and not _depends_on_depth(b)
        for a, b in orders
    )


def _slides(tree: Expr, variable: str) -> bool:
    """Whether the loop's variable shifts every row, and does nothing else."""
    if key := _row_key(tree):
        return _is_shifted(key[0], variable) and not any(
            variable in other.names() for other in key[1]
        )
    return tree != name(variable) and all(_slides(arg, variable) for arg in tree.args)


def _same_in_every_row(side: Expr) -> bool:
    """Whether this is [row] * k, a constant, or arithmetic on the whole of x or y and those."""
    if not _depends_on_depth(side):
        return not any(matrix in side.walk() for matrix in _MATRICES)
    if side.op == "mul" and name("k") in side.args:
        row = side.args[side.args[0] == name("k")]
        return row.op == "list" and len(row.args) == 1 and not {"k", "x", "y"} & set(row.names())
    if side in _MATRICES:
        return True
    whole = any(matrix in side.walk() for matrix in _MATRICES)
    return (
        whole
        and side.op in ("add", "sub", "mul", "div", "neg")
        and all(map(_same_in_every_row, side.args))
    )
