"""The rule table that evaluates a tree on sets. Every rule encloses the real-number result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.affine import Affine
from reqward.expr.curves import CURVES, Array, power, saturation
from reqward.expr.numeric import ARRAY_RULES, follow
from reqward.expr.program import Backend

Value = Affine | float


class Truth(NamedTuple):
    """Per member: a condition holds on the whole set, or fails on the whole set. Or neither."""

    holds: Any
    fails: Any
    origin: Affine | None = None  # a form of the same batch, to make sets of plain numbers


def truth(condition: Truth | bool) -> Truth:
    if isinstance(condition, Truth):
        return condition
    return Truth(np.bool_(condition), np.bool_(not condition))


def bounds(value: Value) -> tuple[Any, Any]:
    return value.bounds() if isinstance(value, Affine) else (value, value)


def _forms(*values: Value) -> list[Affine]:
    model = next(value for value in values if isinstance(value, Affine))
    return [value if isinstance(value, Affine) else model.constant(value) for value in values]


def _at_most(a: Value, b: Value, strict: bool = False) -> Truth:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    holds = a_high < b_low if strict else a_high <= b_low
    fails = a_low >= b_high if strict else a_low > b_high
    if isinstance(a, Affine) and isinstance(b, Affine):
        # Their difference cancels what they share; the bounds alone are exact at a saturation.
        low, high = (a + -b).bounds()
        holds, fails = holds | (high < 0), fails | (low > 0)
    return Truth(holds, fails, next(x for x in (a, b) if isinstance(x, Affine)))


def _both(a: Truth | bool, b: Truth | bool) -> Truth:
    a, b = truth(a), truth(b)
    return Truth(a.holds & b.holds, a.fails | b.fails, a.origin or b.origin)


def _negate(condition: Truth | bool) -> Truth:
    holds, fails, origin = truth(condition)
    return Truth(fails, holds, origin)


def _equal(a: Value, b: Value) -> Truth:
    return _both(_at_most(a, b), _at_most(b, a))


def _defined(x: Affine, defined: Any) -> Affine:
    return x if np.all(defined) else x.where(defined, x.constant(math.nan))


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Affine):
        base, exponent = _forms(base, exponent)
        return (exponent * base.through(CURVES["log"])).through(CURVES["exp"])
    assert isinstance(base, Affine)
    if exponent in (0, 1):
        return base if exponent else 1.0
    low, high = base.bounds()
    result = base.through(power(exponent))
    return _defined(result, (low > 0) | (high < 0)) if exponent < 0 else result


def _times(a: Value, b: Value) -> Value:
    return _power(a, 2.0) if a is b else a * b


def _divide(a: Value, b: Value) -> Value:
    return a * (_power(b, -1.0) if isinstance(b, Affine) else 1 / b if b else math.nan)


def _greater(a: Value, b: Value) -> Affine:
    if not isinstance(a, Affine):
        a, b = b, a
    assert isinstance(a, Affine)
    if not isinstance(b, Affine):
        return a.through(saturation(b, math.inf))
    (a_low, a_high), (b_low, b_high) = a.bounds(), b.bounds()
    result = b + (a + -b).through(saturation(0.0, math.inf))
    return result.within(np.maximum(a_low, b_low), np.maximum(a_high, b_high))


def _clip(x: Value, low: Value, high: Value) -> Value:
    if isinstance(x, Affine) and not isinstance(low, Affine) and not isinstance(high, Affine):
        return x.through(saturation(low, high))
    result: Value = _RULES["min"](_RULES["max"](x, low), high)
    return result


def _stairs(function: Callable[[Array], Array]) -> Callable[[Affine], Affine]:
    return lambda x: Affine.between(x.symbols, *map(function, x.bounds()))


def _remainder(a: Value, b: Value) -> Affine:
    a, divisor = _forms(a, b)
    result = a + -(_stairs(np.floor)(_forms(_divide(a, b))[0]) * b)
    low, high = divisor.bounds()
    return result.within(np.minimum(low, 0), np.maximum(high, 0))


def _angle(y: Value, x: Value) -> Affine:
    """atan2, through whichever quotient is defined on the whole set."""
    y, x = _forms(y, x)
    (y_low, y_high), (x_low, x_high) = y.bounds(), x.bounds()
    across = -_forms(_divide(x, y))[0].through(CURVES["atan"])
    turn = np.where(np.isnan(y_low + y_high + x_low + x_high), math.nan, math.pi + 1e-15)
    result = Affine.between(x.symbols, -turn, turn)
    result = (across + math.pi / 2).where(y_low > 0, result)
    result = (across + -math.pi / 2).where(y_high < 0, result)
    return _forms(_divide(y, x))[0].through(CURVES["atan"]).where(x_low > 0, result)


def _choose(condition: Truth | bool, a: Value, b: Value) -> Value:
    if not isinstance(condition, Truth):
        return a if condition else b
    assert condition.origin
    _, a, b = _forms(condition.origin, a, b)
    (a_low, a_high), (b_low, b_high) = a.bounds(), b.bounds()
    either = Affine.between(a.symbols, np.minimum(a_low, b_low), np.maximum(a_high, b_high))
    return a.where(condition.holds, b.where(condition.fails, either))


def _curve(name: str) -> Callable[[Affine], Affine]:
    return lambda x: x.through(CURVES[name])


def _on_sets(op: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    """Plain numbers, such as the step count, take the numeric rule."""

    def apply(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, Affine | Truth):
                return rule(*args)
        return ARRAY_RULES[op](*args).item()

    return apply


_SET_RULES: dict[str, Callable[..., Any]] = {
    **{name: _curve(name) for name in CURVES if name in ARRAY_RULES},
    "add": operator.add,
    "sub": lambda a, b: a + -b,
    "neg": operator.neg,
    "mul": _times,
    "div": _divide,
    "mod": _remainder,
    "pow": _power,
    "tan": lambda x: _divide(x.through(CURVES["sin"]), x.through(CURVES["cos"])),
    "atan2": _angle,
    "sign": _stairs(np.sign),
    "floor": _stairs(np.floor),
    "ceil": _stairs(np.ceil),
    "max": _greater,
    "min": lambda a, b: -_greater(-a, -b),
    "clip": _clip,
    "where": _choose,
    "le": _at_most,
    "lt": lambda a, b: _at_most(a, b, strict=True),
    "ge": lambda a, b: _at_most(b, a),
    "gt": lambda a, b: _at_most(b, a, strict=True),
    "eq": _equal,
    "ne": lambda a, b: _negate(_equal(a, b)),
    "and": _both,
    "or": lambda a, b: _negate(_both(_negate(a), _negate(b))),
    "not": _negate,
}
_RULES = {op: _on_sets(op, rule) for op, rule in _SET_RULES.items()}
SETS = Backend(_RULES, {}, lambda path, _: lambda source: follow(source, path))
