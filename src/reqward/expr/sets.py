"""The rule table that evaluates a tree on sets. Every rule encloses the real-number result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.affine import Affine
from reqward.expr.curves import CURVES, MARGIN, power, saturation
from reqward.expr.numeric import ARRAY_RULES, follow
from reqward.expr.program import Backend

Value = Affine | float


class Truth(NamedTuple):
    """Per member: a condition holds on the whole set, or fails on the whole set. Or neither."""

    holds: Any
    fails: Any
    origin: Affine | None = None  # a form of the same batch, to make sets of plain numbers
    guard: Affine | None = None  # at least 0 where the condition holds, and else at most 0


def truth(condition: Truth | bool) -> Truth:
    if isinstance(condition, Truth):
        return condition
    return Truth(np.bool_(condition), np.bool_(not condition))


def bounds(value: Value) -> tuple[Any, Any]:
    return value.bounds() if isinstance(value, Affine) else (value, value)


def as_forms(*values: Value) -> list[Affine]:
    """Return the values, of which at least one is a form, as forms of that batch."""
    model = next(value for value in values if isinstance(value, Affine))
    return [value if isinstance(value, Affine) else model.constant(value) for value in values]


def _at_most(a: Value, b: Value, strict: bool = False) -> Truth:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    holds = a_high < b_low if strict else a_high <= b_low
    fails = a_low >= b_high if strict else a_low > b_high
    origin = next(x for x in (a, b) if isinstance(x, Affine))
    both = isinstance(a, Affine) and isinstance(b, Affine)
    if not (both or origin.symbols.switches or origin.symbols.lumped):
        return Truth(holds, fails, origin)
    # Their difference cancels what they share; the bounds alone are exact at a saturation.
    [guard] = as_forms(b + -a)
    low, high = guard.bounds()
    return switch(guard, holds | (low > 0), fails | (high < 0))


def switch(guard: Affine, holds: Any, fails: Any) -> Truth:
    """Return a condition with this guard. Where it is open, a case may have been chosen."""
    if guard.symbols.switches:
        holds, fails = guard.symbols.switches.settle(guard, holds, fails)
    return Truth(holds, fails, guard, guard)


def _both(a: Truth | bool, b: Truth | bool) -> Truth:
    a, b = truth(a), truth(b)
    return Truth(a.holds & b.holds, a.fails | b.fails, a.origin or b.origin)


def _negate(condition: Truth | bool) -> Truth:
    holds, fails, origin, guard = truth(condition)
    return Truth(fails, holds, origin, guard and -guard)


def _equal(a: Value, b: Value) -> Truth:
    return _both(_at_most(a, b), _at_most(b, a))


def _defined(x: Affine, defined: Any) -> Affine:
    return x if np.all(defined) else x.where(defined, x.constant(math.nan))


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Affine):
        base, exponent = as_forms(base, exponent)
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


def _floor(x: Affine) -> Affine:
    least, most = np.floor(x.bounds())
    if x.symbols.switches:
        level = x.symbols.switches.level(most)
        above = switch(x + -x.constant(level), least >= level, most < level)
        least = np.where(above.holds, np.clip(level, least, most), least)
        most = np.where(above.fails, np.clip(level - 1, least, most), most)
    return Affine.between(x.symbols, least, most)


def _sign(x: Affine) -> Affine:
    least, most = np.sign(x.bounds())
    if not x.symbols.switches:
        return Affine.between(x.symbols, least, most)
    above, below = _at_most(0.0, x, strict=True), _at_most(x, 0.0, strict=True)
    return as_forms(_choose(above, 1.0, _choose(below, -1.0, 0.0)))[0].within(least, most)


def _remainder(a: Value, b: Value) -> Affine:
    a, divisor = as_forms(a, b)
    result = a + -(_floor(as_forms(_divide(a, b))[0]) * b)
    low, high = divisor.bounds()
    return result.within(np.minimum(low, 0), np.maximum(high, 0))


def _angle(y: Value, x: Value) -> Affine:
    """atan2, through whichever quotient is defined on the whole set."""
    y, x = as_forms(y, x)
    (y_low, y_high), (x_low, x_high) = y.bounds(), x.bounds()
    across = -as_forms(_divide(x, y))[0].through(CURVES["atan"])
    turn = np.where(np.isnan(y_low + y_high + x_low + x_high), math.nan, math.pi + 1e-15)
    result = Affine.between(x.symbols, -turn, turn)
    level, behind = as_forms(_divide(y, x))[0].through(CURVES["atan"]), x_high < 0
    upper = switch(y, (y_low > 0) | ~behind, (y_high < 0) & behind)
    result = (level + _choose(upper, math.pi, -math.pi)).within(-turn, turn).where(behind, result)
    result = (across + math.pi / 2).where(y_low > 0, result)
    result = (across + -math.pi / 2).where(y_high < 0, result)
    return level.where(x_low > 0, result)


def _choose(condition: Truth | bool, a: Value, b: Value) -> Value:
    if not isinstance(condition, Truth):
        return a if condition else b
    assert condition.origin
    _, a, b = as_forms(condition.origin, a, b)
    if np.all(condition.holds | condition.fails):
        return a.where(condition.holds, b)
    (a_low, a_high), (b_low, b_high) = a.bounds(), b.bounds()
    hull = np.minimum(a_low, b_low), np.maximum(a_high, b_high)
    if condition.guard:
        either = (b + (a + -b) * _step(condition.guard)).within(*hull)
    else:
        either = Affine.between(a.symbols, *hull)
    return a.where(condition.holds, b.where(condition.fails, either))


def _step(guard: Affine) -> Affine:
    """Enclose 1 where the guard is at least 0, and 0 where it is at most 0.

    That is s * guard + [0, 1] for s = 1 / max |guard|. The slope costs no error, and keeps
    the feedback of a controller that switches at every step.
    """
    low, high = guard.bounds()
    slope = (1 - MARGIN) / np.maximum(np.maximum(-low, high), 1e-150)
    noise = Affine.between(guard.symbols, np.zeros_like(low), np.ones_like(low))
    return (guard * guard.constant(slope) + noise).within(0.0, 1.0)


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
    "sign": _sign,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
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
