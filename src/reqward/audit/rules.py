"""The table that evaluates a tree in the audit's arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reqward.audit.forms import Arithmetic
from reqward.audit.functions import ROWS, Row
from reqward.audit.values import Form, Logic, both, logic, negated, within
from reqward.expr.numeric import ARRAY_RULES, follow
from reqward.expr.program import Backend


def _by_row(do: Arithmetic, row: Row, x: Form) -> Form:
    f = partial(row.value, None)
    bend = row.bend(None, x.low, x.high) if callable(row.bend) else row.bend
    result = do.curve(f, x, bend, (), row.rising, underflows=row.rising)
    return within(result, f(-np.inf), f(np.inf)) if row.rising else result


def backend(do: Arithmetic) -> Backend:
    def on_forms(op: str, rule: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*args: Any) -> Any:
            if not any(isinstance(arg, Form | Logic) for arg in args):
                return ARRAY_RULES[op](*args).item()
            if op == "mul" and isinstance(args[0], float):
                return do.weighed([args[0]], [args[1]])
            if (
                op in ("mul", "div")
                and isinstance(args[1], float)
                and 1e-300 < abs(args[1]) < 1e300
            ):
                return do.weighed([args[1] if op == "mul" else 1 / args[1]], [args[0]])
            return rule(*map(logic if op in ("and", "or", "not") else do.form, args))

        return apply

    named = "add sub neg mul div mod pow max min clip atan2 le floor sign".split()  # noqa: SIM905
    rules: dict[str, Callable[..., Any]] = {op: getattr(do, op) for op in named}
    for op in ROWS.keys() & ARRAY_RULES.keys():
        rules[op] = partial(_by_row, do, ROWS[op])
    for op in ("sqrt", "exp", "log", "sin", "cos", "asin", "acos", "atan", "tanh"):
        rules[op] = lambda x, op=op: do.smooth(op, x)
    rules |= {
        "ceil": lambda x: do.neg(do.floor(do.neg(x))),
        "abs": lambda x: do.curve(np.abs, x, 0.0, [0.0]),
        "tan": lambda x: do.div(do.smooth("sin", x), do.smooth("cos", x)),
        "ge": lambda a, b: do.le(b, a),
        "gt": lambda a, b: negated(do.le(a, b)),
        "lt": lambda a, b: negated(do.le(b, a)),
        "eq": lambda a, b: both(do.le(a, b), do.le(b, a)),
        "ne": lambda a, b: negated(both(do.le(a, b), do.le(b, a))),
        "and": both,
        "or": lambda a, b: negated(both(negated(a), negated(b))),
        "not": negated,
    }
    table = {op: on_forms(op, rule) for op, rule in rules.items()} | {"where": do.where}
    table["either"] = lambda low, high: do.between(*(np.full(do.count, x) for x in (low, high)))
    return Backend(table, {}, lambda path, _: lambda source: follow(source, path))
