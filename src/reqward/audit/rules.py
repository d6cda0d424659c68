"""The table that evaluates a tree in the audit's arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from reqward.audit.forms import ELEMENTARY, Arithmetic
from reqward.audit.functions import NO_PARAMETERS, ROWS, FunctionRow
from reqward.audit.values import BatchForm, Truth, Value, as_truth, both, negated, within
from reqward.expr.numeric import ARRAY_RULES, follow
from reqward.expr.program import Backend

Operand = Value | Truth
"""What a tree comes to. A condition that depends on no state is a plain bool."""
_Rule = Callable[..., Operand]
_METHODS = "add sub neg mul div mod pow max min clip atan2 le floor sign"  # of `Arithmetic`
_SAFE_FACTORS = 1e-300, 1e300  # between these, a number's reciprocal is a normal float64


def backend(affine: Arithmetic) -> Backend:
    """Return the rule for each operation. One that has none raises when a program is built."""
    rules: dict[str, _Rule] = {op: getattr(affine, op) for op in _METHODS.split()}
    rules |= {op: partial(_by_row, affine, ROWS[op]) for op in ROWS.keys() & ARRAY_RULES.keys()}
    rules |= {op: partial(affine.smooth, op) for op in ELEMENTARY}
    rules |= {
        "ceil": lambda x: affine.neg(affine.floor(affine.neg(x))),
        "abs": lambda x: affine.curve(np.abs, x, 0.0, [0.0]),
        "tan": lambda x: affine.div(affine.smooth("sin", x), affine.smooth("cos", x)),
        "ge": lambda a, b: affine.le(b, a),
        "gt": lambda a, b: negated(affine.le(a, b)),
        "lt": lambda a, b: negated(affine.le(b, a)),
        "eq": lambda a, b: both(affine.le(a, b), affine.le(b, a)),
        "ne": lambda a, b: negated(both(affine.le(a, b), affine.le(b, a))),
        "and": both,
        "or": lambda a, b: negated(both(negated(a), negated(b))),
        "not": negated,
    }
    table = {op: _on_operands(affine, op, rule) for op, rule in rules.items()}
    table["where"] = affine.where
    table["either"] = lambda *ends: affine.between(*(np.full(affine.count, x) for x in ends))
    return Backend(table, {}, lambda path, _: lambda source: follow(source, path))


def _by_row(affine: Arithmetic, row: FunctionRow, x: BatchForm) -> BatchForm:
    f, curvature = partial(row.value, NO_PARAMETERS), row.curvature
    bound = curvature(NO_PARAMETERS, x.low, x.high) if callable(curvature) else curvature
    result = affine.curve(f, x, bound, (), row.increasing, underflows=row.increasing)
    return within(result, *f(np.array([-np.inf, np.inf]))) if row.increasing else result


def _on_operands(affine: Arithmetic, op: str, rule: _Rule) -> _Rule:
    """Return a rule that also takes plain numbers. A constant factor needs no new symbol."""
    convert: _Rule = as_truth if op in ("and", "or", "not") else affine.form

    def apply(*args: Operand) -> Operand:
        if not any(isinstance(arg, BatchForm | Truth) for arg in args):
            plain: float = ARRAY_RULES[op](*args).item()
            return plain
        match op, *args:
            case "mul", float(k), BatchForm() as x:
                return affine.weighted_sum([k], [x])
            case "mul" | "div", BatchForm() as x, float(k):
                if _SAFE_FACTORS[0] < abs(k) < _SAFE_FACTORS[1]:
                    return affine.weighted_sum([k if op == "mul" else 1 / k], [x])
        return rule(*map(convert, args))

    return apply
