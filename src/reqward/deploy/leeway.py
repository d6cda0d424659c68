"""Relaxes conditions by the uncertainty of the readings, so that noise alone raises no alarm.

If reading k is within r_k of the truth, a comparison's margin f may be off by

    sum_k max(|f(x + r_k e_k) - f(x)|, |f(x - r_k e_k) - f(x)|).

That is exact for a linear f, and otherwise right to first order. It only suppresses alarms: no
proof rests on it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from reqward.expr.history import OVER_TIME
from reqward.expr.tree import Expr, call, number
from reqward.loop.assembler import Writer
from reqward.loop.past import held

# For each comparison, whether a larger left side makes it truer (1) or less true (-1).
_ORDERED = {"lt": -1, "le": -1, "gt": 1, "ge": 1}
# For each count over time, whether it grows (1) or shrinks (-1) when each argument holds more
# often.
_COUNTS = {"once": (1,), "streak": (1,), "duration": (1,), "waiting": (-1, 1)}


class Leeway:
    """Rewrites a condition into "it may hold, given the readings".

    `writer(shifts)` makes a writer that reads the leaves in `shifts` from other registers. `radius`
    gives how far a leaf may be off, or None if it is exact.
    """

    def __init__(
        self,
        definitions: Mapping[str, Expr],
        writer: Callable[[Mapping[Expr, int]], Writer],
        radius: Callable[[Expr], Expr | None],
    ) -> None:
        self._definitions, self._writer, self._radius = definitions, writer, radius
        self._plain, self._leaves = writer({}), cache(self._uncertain)

    def __call__(self, condition: Expr, sign: int = 1) -> Expr:
        """Return whether it may hold or, with the `sign` -1, whether it must."""
        op, args = condition.op, [*map(self._resolved, condition.args)]
        if op in ("and", "or", "not"):
            return condition.map(lambda part: self(part, -sign if op == "not" else sign))
        if op == "ne" and args[0].is_flag and args[1] == number(0):
            return self(args[0].args[0], sign)  # an event
        if op not in _ORDERED:
            return condition
        if any(arg.op in _COUNTS for arg in args):
            ways = sign * _ORDERED[op], -sign * _ORDERED[op]
            return call(op, *map(self._counted, args, ways))
        left, right = condition.args
        error = self._error(left if right.op == "number" else call("sub", left, right))
        return call(op, call("add" if sign == _ORDERED[op] else "sub", left, error), right)

    def _resolved(self, tree: Expr) -> Expr:
        """Follow names to the tree that they stand for."""
        return self._resolved(self._definitions[tree.name]) if tree.op == "name" else tree

    def _counted(self, count: Expr, sign: int) -> Expr:
        """Return an upper bound on a count over time or, with the `sign` -1, a lower bound."""
        if count.op not in _COUNTS:
            return count
        parts = (self(p, sign * way) for p, way in zip(count.args, _COUNTS[count.op], strict=True))
        return Expr(count.op, tuple(parts), count.value)

    def _uncertain(self, tree: Expr) -> tuple[Expr, ...]:
        """Return the distinct reads and `prev`s on which a tree depends in this step."""
        if tree.op in ("read", "prev"):
            return (tree,)
        parts = [self._definitions[tree.name]] if tree.op == "name" else tree.args
        leaves = (leaf for part in parts if tree.op not in OVER_TIME for leaf in self._leaves(part))
        return tuple(dict.fromkeys(leaves))

    def _error(self, tree: Expr) -> Expr:
        """Return how far the tree may be off, by the module's formula. An undefined side adds 0."""
        [middle], terms = self._plain.write([tree]), []
        for leaf in self._leaves(tree):
            before = leaf.op == "prev"
            if radius := call("prev", self._error(leaf.args[0])) if before else self._radius(leaf):
                ends = self._plain.write([call(op, leaf, radius) for op in ("add", "sub")])
                moved = (self._writer({leaf: end}).write([tree])[0] for end in ends)
                changes = (call("abs", call("sub", held(x), held(middle))) for x in moved)
                terms.append(call("max", *(call("where", call("le", 0, x), x, 0) for x in changes)))
        return held(self._plain.write([call("add", *terms or [number(0)])])[0])
