"""Affine arithmetic for the audit of a closed loop. Curves are bounded by a grid, and by their
second derivative between its points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING, rounding
from reqward.expr.numeric import ARRAY_RULES, follow
from reqward.expr.program import Backend

_GRID = np.linspace(0, 1, 33)[:, None]


@dataclass(frozen=True)
class Form:
    """Per box: terms[0] + sum(terms[i] * e_i) ± slack with each e_i in [-1, 1], and within
    [low, high]. NaN means that nothing is known."""

    terms: Any
    slack: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class Logic:
    true: Any
    false: Any


def padded(terms: Any, rows: int) -> Any:
    return np.concatenate([terms, np.zeros((rows - len(terms), *terms.shape[1:]))])


class Arithmetic:
    """The rules for a batch of `count` boxes. `symbols` numbers the rows not yet in use."""

    count: int
    symbols: Iterator[int]

    def restart(self, count: int, rows: int) -> None:
        self.count, self.symbols = count, itertools.count(rows)

    def form(self, value: Any) -> Form:
        if isinstance(value, Form):
            return value
        level = np.full(self.count, float(value))
        return Form(level[None], 0 * level, level, level)

    def between(self, low: Any, high: Any) -> Form:
        return self.linear([], (low + high) / 2, (high - low) / 2, (low, high))

    def linear(self, parts: list[tuple[Any, Form]], shift: Any, error: Any, ends: Any) -> Form:
        """Return sum(factor * form) + shift ± error, also known to lie within `ends`."""
        fresh = [] if error is None else [next(self.symbols) + 1]
        terms = np.zeros((max([1, *fresh, *(len(x.terms) for _, x in parts)]), self.count))
        terms[0], slack, size = shift, np.zeros(self.count), np.abs(shift)
        for factor, x in parts:
            terms[: len(x.terms)] += factor * x.terms
            slack = slack + np.abs(factor) * x.slack
            size = size + np.abs(factor) * (np.abs(x.terms).sum(axis=0) + x.slack)
        if fresh:
            terms[-1], size = error, size + error
        slack = slack + ROUNDING * size + 1e-300
        radius = (np.abs(terms[1:]).sum(axis=0) + slack) * (
            1 + rounding(len(terms))
        ) + ROUNDING * size
        return Form(
            terms,
            slack,
            np.maximum(ends[0], terms[0] - radius),
            np.minimum(ends[1], terms[0] + radius),
        )

    def add(self, a: Form, b: Form) -> Form:
        return self.linear([(1, a), (1, b)], 0.0, None, _hull([a.low + b.low, a.high + b.high]))

    def neg(self, a: Form) -> Form:
        return Form(-a.terms, a.slack, -a.high, -a.low)

    def sub(self, a: Form, b: Form) -> Form:
        return self.add(a, self.neg(b))

    def mul(self, a: Form, b: Form) -> Form:
        if a is b:
            return self.pow(a, self.form(2))
        p, q, error = (
            (a.low + a.high) / 2,
            (b.low + b.high) / 2,
            (a.high - a.low) * (b.high - b.low) / 4,
        )
        ends = _hull([x * y for x in (a.low, a.high) for y in (b.low, b.high)])
        return self.linear([(q, a), (p, b)], -p * q, error if np.any(error != 0) else None, ends)

    def curve(
        self, f: Callable[[Any], Any], x: Form, bend: Any, kinks: Any = (), rising: bool = True
    ) -> Form:
        """`bend` bounds |f''| on x, away from the `kinks`. Unless `rising`, f is not monotone."""
        width = x.high - x.low
        inner = np.clip(x.low + _GRID * width, x.low, x.high)
        points = np.vstack([inner, x.high, *(np.clip(kink, x.low, x.high) for kink in kinks)])
        values, between = (
            f(points),
            np.where(width > 0, bend * (width / (len(_GRID) - 1)) ** 2 / 7.9, 0),
        )
        # Where it bends without bound, as a root does at 0, only its range is known.
        steep = rising & ~(between < np.abs(values[len(_GRID)] - values[0]))
        slope = np.where(steep | ~(width > 0), 0, (values[len(_GRID)] - values[0]) / width)
        rest, between = values - slope * points, np.where(steep, 0, between)
        low, high = (values.min(axis=0), values.max(axis=0)) if np.all(bend == 0) else _hull(values)
        ends = (low, high) if rising else (low - between, high + between)
        error = np.ptp(rest, axis=0) / 2 + between + ROUNDING * np.abs(values).max(axis=0)
        return self.linear([(slope, x)], (rest.max(axis=0) + rest.min(axis=0)) / 2, error, ends)

    def smooth(self, op: str, x: Form) -> Form:
        edge = np.maximum(np.abs(x.low), np.abs(x.high))
        bend = {"exp": np.exp(x.high), "log": x.low**-2.0, "sqrt": x.low**-1.5 / 4}.get(op, 1.0)
        bend = edge / (1 - edge**2) ** 1.5 if op in ("asin", "acos") else bend
        result = self.curve(ARRAY_RULES[op], x, bend, rising=op not in ("sin", "cos"))
        return _within(result, -1, 1) if op in ("sin", "cos", "tanh") else result

    def pow(self, base: Form, exponent: Form) -> Form:
        if len(exponent.terms) > 1:
            return self.smooth("exp", self.mul(exponent, self.smooth("log", base)))
        p, crosses = exponent.low[0], (base.low <= 0) & (base.high >= 0)
        sizes = np.abs([np.where(crosses, 0, base.low), base.low, base.high])
        result = self.curve(
            lambda x: x**p, base, abs(p * (p - 1)) * (sizes ** (p - 2)).max(axis=0), [0.0]
        )
        return self.select(crosses & (p < 0), self.form(math.nan), result)

    def div(self, a: Form, b: Form) -> Form:
        return self.mul(a, self.pow(b, self.form(-1)))

    def max(self, a: Form, b: Form) -> Form:
        result = self.add(b, self.curve(lambda x: np.maximum(x, 0), self.sub(a, b), 0.0, [0.0]))
        return _within(result, np.maximum(a.low, b.low), np.maximum(a.high, b.high))

    def min(self, a: Form, b: Form) -> Form:
        return self.neg(self.max(self.neg(a), self.neg(b)))

    def clip(self, x: Form, low: Form, high: Form) -> Form:
        if len(low.terms) > 1 or len(high.terms) > 1:
            return self.min(self.max(x, low), high)
        return self.curve(
            lambda z: ARRAY_RULES["clip"](z, low.low, high.low), x, 0.0, [low.low, high.low]
        )

    def stairs(self, op: str, x: Form) -> Form:
        return self.between(ARRAY_RULES[op](x.low), ARRAY_RULES[op](x.high))

    def mod(self, a: Form, b: Form) -> Form:
        result = self.sub(a, self.mul(self.stairs("floor", self.div(a, b)), b))
        return _within(result, np.minimum(b.low, 0), np.maximum(b.high, 0))

    def atan2(self, y: Form, x: Form) -> Form:
        turn = 3.1415926535898 + 0 * (x.low + x.high + y.low + y.high)
        result, across = self.between(-turn, turn), self.smooth("atan", self.div(x, y))
        for side, angle in ((y.low > 0, math.pi / 2), (y.high < 0, -math.pi / 2)):
            result = self.select(side, self.sub(self.form(angle), across), result)
        return self.select(x.low > 0, self.smooth("atan", self.div(y, x)), result)

    def select(self, first: Any, a: Form, b: Form) -> Form:
        rows = max(len(a.terms), len(b.terms))
        pairs = [
            (padded(a.terms, rows), padded(b.terms, rows)),
            (a.slack, b.slack),
            (a.low, b.low),
            (a.high, b.high),
        ]
        return Form(*(np.where(first, *pair) for pair in pairs))

    def where(self, test: Any, a: Any, b: Any) -> Any:
        if not isinstance(test, Logic):
            return a if test else b
        a, b = self.form(a), self.form(b)
        either = self.between(np.minimum(a.low, b.low), np.maximum(a.high, b.high))
        return self.select(test.true, a, self.select(test.false, b, either))

    def le(self, a: Form, b: Form) -> Logic:
        apart = self.sub(a, b)
        return Logic((a.high <= b.low) | (apart.high < 0), (a.low > b.high) | (apart.low > 0))

    def backend(self) -> Backend:
        def on_forms(op: str, rule: Callable[..., Any]) -> Callable[..., Any]:
            def apply(*args: Any) -> Any:
                if not any(isinstance(arg, Form | Logic) for arg in args):
                    return ARRAY_RULES[op](*args).item()
                return rule(*map(logic if op in ("and", "or", "not") else self.form, args))

            return apply

        named = (
            "add",
            "sub",
            "neg",
            "mul",
            "div",
            "mod",
            "pow",
            "max",
            "min",
            "clip",
            "atan2",
            "le",
        )
        rules: dict[str, Callable[..., Any]] = {op: getattr(self, op) for op in named}
        for op in ("sqrt", "exp", "log", "sin", "cos", "asin", "acos", "atan", "tanh"):
            rules[op] = lambda x, op=op: self.smooth(op, x)
        for op in ("sign", "floor", "ceil"):
            rules[op] = lambda x, op=op: self.stairs(op, x)
        rules |= {
            "abs": lambda x: self.curve(np.abs, x, 0.0, [0.0]),
            "tan": lambda x: self.div(self.smooth("sin", x), self.smooth("cos", x)),
            "ge": lambda a, b: self.le(b, a),
            "gt": lambda a, b: _not(self.le(a, b)),
            "lt": lambda a, b: _not(self.le(b, a)),
            "eq": lambda a, b: _and(self.le(a, b), self.le(b, a)),
            "ne": lambda a, b: _not(_and(self.le(a, b), self.le(b, a))),
            "and": _and,
            "or": lambda a, b: _not(_and(_not(a), _not(b))),
            "not": _not,
        }
        table = {op: on_forms(op, rule) for op, rule in rules.items()} | {"where": self.where}
        return Backend(table, {}, lambda path, _: lambda source: follow(source, path))


def logic(value: Any) -> Logic:
    return value if isinstance(value, Logic) else Logic(np.bool_(value), np.bool_(not value))


def _not(a: Logic) -> Logic:
    return Logic(a.false, a.true)


def _and(a: Logic, b: Logic) -> Logic:
    return Logic(a.true & b.true, a.false | b.false)


def _hull(values: Any) -> tuple[Any, Any]:
    low, high = np.min(values, axis=0), np.max(values, axis=0)
    return low - ROUNDING * np.abs(low), high + ROUNDING * np.abs(high)


def _within(x: Form, low: Any, high: Any) -> Form:
    return Form(x.terms, x.slack, np.maximum(x.low, low), np.minimum(x.high, high))
