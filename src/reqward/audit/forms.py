"""Affine arithmetic for the audit of a closed loop. Curves are bounded by a grid, and by their
second derivative between its points."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING, TINY, rounding
from reqward.audit.squares import add_product, parabola
from reqward.audit.values import Cases, Form, Logic, negated, padded, within
from reqward.expr.numeric import ARRAY_RULES

_GRID = np.linspace(0, 1, 33)[:, None]


class Arithmetic:
    """The rules for a batch of `count` boxes. `symbols` is the first row not yet in use."""

    count: int
    symbols: int
    paired = 0  # the first symbols, whose products have the rows after them
    cases: Cases | None = None
    lumping = False  # errors go to the slack

    def restart(self, count: int, rows: int) -> None:
        self.count, self.symbols = count, rows

    def form(self, value: Any) -> Form:
        if isinstance(value, Form):
            return value
        level = np.full(self.count, float(value))
        return Form(level[None], 0 * level, level, level)

    def between(self, low: Any, high: Any) -> Form:
        return self.linear([], (low + high) / 2, (high - low) / 2, (low, high))

    def linear(self, parts: list[tuple[Any, Form]], shift: Any, error: Any, ends: Any) -> Form:
        """Return sum(factor * form) + shift ± error, also known to lie within `ends`."""
        fresh = [] if error is None or self.lumping else [self.symbols + 1]
        self.symbols += len(fresh)
        terms = np.zeros((max([1, *fresh, *(len(x.terms) for _, x in parts)]), self.count))
        terms[0], slack, size = shift, np.zeros(self.count), np.abs(shift)
        for factor, x in parts:
            terms[: len(x.terms)] += factor * x.terms
            slack = slack + np.abs(factor) * x.slack
            size = size + np.abs(factor) * x.size
        if error is not None:
            size = size + error
            terms[-1], slack = (error, slack) if fresh else (terms[-1], slack + error)
        slack = slack + ROUNDING * size + TINY
        radius = (np.abs(terms[1:]).sum(axis=0) + slack) * (1 + rounding(len(terms)))
        radius += ROUNDING * size
        low, high = np.maximum(ends[0], terms[0] - radius), np.minimum(ends[1], terms[0] + radius)
        return Form(terms, slack, low, high, np.abs(terms[0]) + radius)

    def add(self, a: Form, b: Form) -> Form:
        return self.linear([(1, a), (1, b)], 0.0, None, _hull([a.low + b.low, a.high + b.high]))

    def weighed(self, factors: Any, forms: Sequence[Form]) -> Form:
        """Return sum(factor * form), for plain numbers as factors."""
        parts = [*zip(factors, forms, strict=True)]
        low, high = np.array([_products([k], [x.low, x.high]) for k, x in parts]).swapaxes(0, 1)
        margin = ROUNDING * (np.abs(low).sum(axis=0) + np.abs(high).sum(axis=0)) * (len(parts) > 1)
        return self.linear(parts, 0.0, None, (low.sum(axis=0) - margin, high.sum(axis=0) + margin))

    def neg(self, a: Form) -> Form:
        return Form(-a.terms, a.slack, -a.high, -a.low, a.most)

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
        ends = _products([a.low, a.high], [b.low, b.high])
        parts = [(q, a), (p, b)]
        if self.paired and not (_fixed(a) or _fixed(b)):
            (first, a_size, a_rest), (second, b_size, b_rest) = self._split(a, p), self._split(b, q)
            closer = a_size * b_rest + a_rest * b_size + a_rest * b_rest
            parts.append((closer < error, self._product(first, second)))
            error = np.minimum(error, closer)
        return self.linear(parts, -p * q, error if np.any(error != 0) else None, ends)

    def _split(self, x: Form, origin: Any) -> tuple[Any, Any, Any]:
        """Return the terms of x - origin in the paired symbols, their size, and the rest's."""
        terms = padded(x.terms, max(len(x.terms), 1 + self.paired))
        first, others = terms[1 : 1 + self.paired], np.abs(terms[1 + self.paired :]).sum(axis=0)
        rest = (others + x.slack + np.abs(terms[0] - origin)) * (1 + rounding(len(terms)))
        return first, np.abs(first).sum(axis=0), rest

    def _product(self, first: Any, second: Any) -> Form:
        terms = np.zeros((1 + self.paired * (self.paired + 3) // 2, self.count))
        size = add_product(terms, first, second)
        return Form(terms, ROUNDING * size, -2 * size, 2 * size)

    def curve(
        self,
        f: Callable[[Any], Any],
        x: Form,
        bend: Any,
        kinks: Any = (),
        rising: bool = True,
        underflows: bool = False,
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
        if underflows:  # exp(x) and x^p have the sign that they have at the sign of x
            low, high = _hull(np.vstack(_around(values, np.sign(f(np.sign(points))))))
        ends = (low, high) if rising else (low - between, high + between)
        error = np.ptp(rest, axis=0) / 2 + between + ROUNDING * np.abs(values).max(axis=0)
        parts, shift = [(slope, x)], (rest.max(axis=0) + rest.min(axis=0)) / 2
        if self.paired and np.any(bend != 0):
            first, *sizes = self._split(x, (x.low + x.high) / 2)
            square, level, closer = parabola(f, slope, x.low, x.high, bend, *sizes)
            parts.append(
                (np.where(better := closer < error, square, 0), self._product(first, first))
            )
            shift, error = np.where(better, level, shift), np.where(better, closer, error)
        return self.linear(parts, shift, error, ends)

    def smooth(self, op: str, x: Form) -> Form:
        edge = np.maximum(np.abs(x.low), np.abs(x.high))
        bend = {"exp": np.exp(x.high), "log": x.low**-2.0, "sqrt": x.low**-1.5 / 4}.get(op, 1.0)
        bend = edge / (1 - edge**2) ** 1.5 if op in ("asin", "acos") else bend
        result = self.curve(ARRAY_RULES[op], x, bend, (), op not in ("sin", "cos"), op == "exp")
        return within(result, -1, 1) if op in ("sin", "cos", "tanh") else result

    def pow(self, base: Form, exponent: Form) -> Form:
        if not _fixed(exponent):
            return self.smooth("exp", self.mul(exponent, self.smooth("log", base)))
        p, crosses = exponent.low[0], (base.low <= 0) & (base.high >= 0)
        sizes = np.abs([np.where(crosses, 0, base.low), base.low, base.high])
        result = self.curve(
            lambda x: x**p,
            base,
            abs(p * (p - 1)) * (sizes ** (p - 2)).max(axis=0),
            [0.0],
            underflows=True,
        )
        return self.select(crosses & (p < 0), self.form(math.nan), result)

    def div(self, a: Form, b: Form) -> Form:
        return self.mul(a, self.pow(b, self.form(-1)))

    def max(self, a: Form, b: Form) -> Form:
        result = self.add(b, self.curve(lambda x: np.maximum(x, 0), self.sub(a, b), 0.0, [0.0]))
        return within(result, np.maximum(a.low, b.low), np.maximum(a.high, b.high))

    def min(self, a: Form, b: Form) -> Form:
        return self.neg(self.max(self.neg(a), self.neg(b)))

    def clip(self, x: Form, low: Form, high: Form) -> Form:
        if not (_fixed(low) and _fixed(high)):
            return self.min(self.max(x, low), high)
        return self.curve(
            lambda z: ARRAY_RULES["clip"](z, low.low, high.low), x, 0.0, [low.low, high.low]
        )

    def jump(self, guard: Form, true: Any, false: Any, stair: Any = 0.0) -> Logic:
        if self.cases and self.cases.taken is not None:
            side = self.cases.taken[0, len(self.cases.jumps)]
            true, false = np.where(side, side > 0, true), np.where(side, side < 0, false)
        if self.cases:
            self.cases.jumps.append(Logic(true, false, guard))
            self.cases.stairs.append(np.broadcast_to(stair, self.count))
        return Logic(true, false, guard)

    def floor(self, x: Form) -> Form:
        low, high = np.floor(x.low), np.floor(x.high)
        if not self.cases:
            return self.between(low, high)
        stair = high
        if self.cases.taken is not None:
            side, earlier = self.cases.taken[:, len(self.cases.jumps)]
            stair = np.where(side, earlier, high)
        at = Form(stair[None], 0 * stair, stair, stair)
        above = self.jump(self.sub(x, at), low >= stair, high < stair, stair)
        return self.between(
            np.where(above.true, np.clip(stair, low, high), low),
            np.where(above.false, np.clip(stair - 1, low, high), high),
        )

    def sign(self, x: Form) -> Form:
        if not self.cases:
            return self.between(np.sign(x.low), np.sign(x.high))
        above, below = negated(self.le(x, self.form(0))), negated(self.le(self.form(0), x))
        return within(
            self.where(above, 1, self.where(below, -1, 0)), np.sign(x.low), np.sign(x.high)
        )

    def mod(self, a: Form, b: Form) -> Form:
        result = self.sub(a, self.mul(self.floor(self.div(a, b)), b))
        return within(result, np.minimum(b.low, 0), np.maximum(b.high, 0))

    def atan2(self, y: Form, x: Form) -> Form:
        turn = 3.1415926535898 + 0 * (x.low + x.high + y.low + y.high)
        result, across = self.between(-turn, turn), self.smooth("atan", self.div(x, y))
        level, behind = self.smooth("atan", self.div(y, x)), x.high < 0
        half = self.where(
            self.jump(y, (y.low > 0) | ~behind, (y.high < 0) & behind), math.pi, -math.pi
        )
        result = self.select(behind, within(self.add(level, half), -turn, turn), result)
        for side, angle in ((y.low > 0, math.pi / 2), (y.high < 0, -math.pi / 2)):
            result = self.select(side, self.sub(self.form(angle), across), result)
        return self.select(x.low > 0, level, result)

    @staticmethod
    def select(first: Any, a: Form, b: Form) -> Form:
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
        hull = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
        if test.guard and not np.all(test.true | test.false):
            # Whether the test is 1 or 0, it is slope * guard plus something in [0, 1].
            slope = 0.999999 / (np.maximum(-test.guard.low, test.guard.high) + 1e-150)
            share = self.linear([(slope, test.guard)], 0.5, 0.5, (0.0, 1.0))
            either = within(self.add(b, self.mul(self.sub(a, b), share)), *hull)
        else:
            either = self.between(*hull)
        return self.select(test.true, a, self.select(test.false, b, either))

    def le(self, a: Form, b: Form) -> Logic:
        room = self.sub(b, a)
        return self.jump(
            room, (a.high <= b.low) | (room.low > 0), (a.low > b.high) | (room.high < 0)
        )


def _fixed(x: Form) -> bool:
    """Whether it is a plain number, the same for every box."""
    return len(x.terms) == 1 and not x.slack.any() and bool(np.all(x.terms == x.terms[0, 0]))


def _products(firsts: list[Any], seconds: list[Any]) -> tuple[Any, Any]:
    """Bound the products of each first number with each second."""
    products = np.array([x * y for x in firsts for y in seconds])
    if np.abs(products).min() >= TINY:
        return _hull(products)
    signs = np.array([np.sign(x) * np.sign(y) for x in firsts for y in seconds])
    return _hull(np.concatenate(_around(products, signs)))


def _around(value: Any, sign: Any) -> tuple[Any, Any]:
    """Return two numbers with the exact result between them, even if it has underflowed."""
    small = np.abs(value) < TINY
    return np.where(small, 0.0, value), np.where(small, 2 * TINY * sign, value)


def _hull(values: Any) -> tuple[Any, Any]:
    values = np.asarray(values)
    low, high = values.min(axis=0), values.max(axis=0)
    return low - ROUNDING * np.abs(low), high + ROUNDING * np.abs(high)
