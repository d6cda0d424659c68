"""Affine arithmetic (Comba and Stolfi, 1993), with interval arithmetic beside it.

Each rule is sound in this sense: for any values of the symbols that give its arguments, some value
of its new symbol gives the exact result. Rounding goes to the slack, and widens the interval.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reqward.audit.common import NONZERO, ROUNDING, TINY, rounding
from reqward.audit.second_order import INTERPOLATION, add_product, paired_rows, parabola
from reqward.audit.values import (
    BatchForm,
    Flags,
    Numbers,
    Switches,
    Truth,
    Value,
    negated,
    padded,
    select,
    within,
)
from reqward.expr.numeric import ARRAY_RULES, Array, Mask

UNBOUNDED = (-np.inf, np.inf)
_GRID = np.linspace(0, 1, 33)[:, None]  # where a curve is sampled, as shares of its interval
_PI_ABOVE = 3.1415926535898
_BELOW_ONE = 0.999999  # so that a rounded quotient stays within 1


class _Split(NamedTuple):
    """A form about some origin, as its part in the paired symbols, and the rest."""

    terms: Array  # (paired symbol, box)
    size: Array  # bounds that part
    rest: Array  # bounds all else


class Arithmetic:
    """The rules for a batch of boxes. It hands out the noise symbols."""

    count: int  # of boxes
    symbols: int  # the first row of `terms` that is not yet in use
    paired = 0  # how many symbols have their products kept; see `second_order`
    switches: Switches | None = None  # set while a step may branch
    errors_to_slack = False  # if set, no rule makes a symbol

    def restart(self, count: int, rows: int) -> None:
        self.count, self.symbols = count, rows

    def form(self, value: Value) -> BatchForm:
        if isinstance(value, BatchForm):
            return value
        return BatchForm.exactly(np.full(self.count, float(value)))

    def between(self, low: Numbers, high: Numbers) -> BatchForm:
        """Return any value in [low, high], independent of all others."""
        return self.linear([], (low + high) / 2, (high - low) / 2, (low, high))

    def linear(
        self,
        parts: Sequence[tuple[Numbers | Mask, BatchForm]],
        shift: Numbers,
        error: Numbers | None,
        ends: tuple[Numbers, Numbers],
    ) -> BatchForm:
        """Return sum(factor * form) + shift ± error, which is also known to lie within `ends`.

        An error gets a new symbol. The slack grows by ROUNDING times the sum of all magnitudes.
        """
        fresh = [] if error is None or self.errors_to_slack else [self.symbols + 1]
        self.symbols += len(fresh)
        terms = np.zeros((max([1, *fresh, *(len(x.terms) for _, x in parts)]), self.count))
        terms[0], size = shift, np.abs(shift)
        slack: Array = np.zeros(self.count)
        for factor, x in parts:
            terms[: len(x.terms)] += factor * x.terms
            slack = slack + np.abs(factor) * x.slack
            size = size + np.abs(factor) * x.size
        if error is not None:
            size = size + error
            if fresh:
                terms[-1] = error
            else:
                slack = slack + error
        slack = slack + ROUNDING * size + TINY
        radius = (np.abs(terms[1:]).sum(axis=0) + slack) * (1 + rounding(len(terms)))
        radius += ROUNDING * size
        low, high = np.maximum(ends[0], terms[0] - radius), np.minimum(ends[1], terms[0] + radius)
        return BatchForm(terms, slack, low, high, np.abs(terms[0]) + radius)

    def add(self, a: BatchForm, b: BatchForm) -> BatchForm:
        return self.linear([(1, a), (1, b)], 0.0, None, _hull([a.low + b.low, a.high + b.high]))

    def weighted_sum(self, factors: Iterable[float], forms: Sequence[BatchForm]) -> BatchForm:
        parts = [*zip(factors, forms, strict=True)]
        low, high = np.array([_products([k], [x.low, x.high]) for k, x in parts]).swapaxes(0, 1)
        margin = ROUNDING * (np.abs(low).sum(axis=0) + np.abs(high).sum(axis=0)) * (len(parts) > 1)
        return self.linear(parts, 0.0, None, (low.sum(axis=0) - margin, high.sum(axis=0) + margin))

    def neg(self, a: BatchForm) -> BatchForm:
        return BatchForm(-a.terms, a.slack, -a.high, -a.low, a.known_size)

    def sub(self, a: BatchForm, b: BatchForm) -> BatchForm:
        return self.add(a, self.neg(b))

    def mul(self, a: BatchForm, b: BatchForm) -> BatchForm:
        """With p and q the middles of the intervals, a b = q a + p b - p q + (a - p)(b - q), and
        the last term is at most the product of their radii. In second order, that term's part in
        the paired symbols is kept, wherever this leaves a smaller error."""
        if a is b:
            return self.pow(a, self.form(2))
        p, q = (a.low + a.high) / 2, (b.low + b.high) / 2
        error = (a.high - a.low) * (b.high - b.low) / 4
        ends = _products([a.low, a.high], [b.low, b.high])
        parts: list[tuple[Numbers | Mask, BatchForm]] = [(q, a), (p, b)]
        if self.paired and not (_is_constant(a) or _is_constant(b)):
            x, y = self._split(a, p), self._split(b, q)
            closer = x.size * y.rest + x.rest * y.size + x.rest * y.rest
            parts.append((closer < error, self._product(x, y)))
            error = np.minimum(error, closer)
        return self.linear(parts, -p * q, error if np.any(error != 0) else None, ends)

    def _split(self, x: BatchForm, origin: Array) -> _Split:
        terms = padded(x.terms, max(len(x.terms), 1 + self.paired))
        first, others = terms[1 : 1 + self.paired], np.abs(terms[1 + self.paired :]).sum(axis=0)
        rest = (others + x.slack + np.abs(terms[0] - origin)) * (1 + rounding(len(terms)))
        return _Split(first, np.abs(first).sum(axis=0), rest)

    def _product(self, x: _Split, y: _Split) -> BatchForm:
        terms = np.zeros((paired_rows(self.paired), self.count))
        size = add_product(terms, x.terms, y.terms)
        return BatchForm(terms, ROUNDING * size, -2 * size, 2 * size)

    def curve(
        self,
        f: Callable[[Array], Array],
        x: BatchForm,
        curvature: Numbers,
        kinks: Sequence[Numbers] = (),
        monotone: bool = True,
        underflows: bool = False,
    ) -> BatchForm:
        """Return f(x) by a chord relaxation: |f(x) - slope x - shift| <= error on x's interval.

        The residual f(x) - slope x is taken on a grid and at the `kinks`. Between those points it
        is within curvature h^2 / 8 of their range, where `curvature` bounds |f''| and h is the
        grid's step. If f is `monotone` between its kinks, its own range is that at the points.
        One that `underflows` must have the sign at x that it has at sign(x), as exp and x^p do.
        """
        width = x.high - x.low
        inner = np.clip(x.low + _GRID * width, x.low, x.high)
        points = np.vstack([inner, x.high, *(np.clip(kink, x.low, x.high) for kink in kinks)])
        values = f(points)
        rise, step = values[len(_GRID)] - values[0], width / (len(_GRID) - 1)
        off_grid = np.where(width > 0, curvature * step**2 / INTERPOLATION, 0)
        # Where the curvature is too great, as a root's is at 0, the range alone is tighter.
        steep = monotone & ~(off_grid < np.abs(rise))
        slope = np.where(steep | ~(width > 0), 0, rise / width)
        residual, off_grid = values - slope * points, np.where(steep, 0, off_grid)
        straight = np.all(curvature == 0)  # abs, max and clip do not round
        low, high = (values.min(axis=0), values.max(axis=0)) if straight else _hull(values)
        if underflows:
            low, high = _hull(np.vstack(_around(values, np.sign(f(np.sign(points))))))
        ends = (low, high) if monotone else (low - off_grid, high + off_grid)
        error = np.ptp(residual, axis=0) / 2 + off_grid + ROUNDING * np.abs(values).max(axis=0)
        parts, shift = [(slope, x)], (residual.max(axis=0) + residual.min(axis=0)) / 2
        if self.paired and not straight:
            split = self._split(x, (x.low + x.high) / 2)
            fit = parabola(f, slope, x.low, x.high, curvature, split.size, split.rest)
            better = fit.error < error
            parts.append((np.where(better, fit.square, 0), self._product(split, split)))
            shift, error = np.where(better, fit.shift, shift), np.where(better, fit.error, error)
        return self.linear(parts, shift, error, ends)

    def smooth(self, op: str, x: BatchForm) -> BatchForm:
        """Return one of `ELEMENTARY` of x."""
        wave = op in ("sin", "cos")
        result = self.curve(ARRAY_RULES[op], x, ELEMENTARY[op](x), (), not wave, op == "exp")
        return within(result, -1, 1) if wave or op == "tanh" else result

    def pow(self, base: BatchForm, exponent: BatchForm) -> BatchForm:
        """|(x^p)''| = |p (p - 1)| |x|^(p - 2) is greatest at an end or at 0. Nothing is known
        across a pole."""
        if not _is_constant(exponent):
            return self.smooth("exp", self.mul(exponent, self.smooth("log", base)))
        p, crosses = exponent.low[0], (base.low <= 0) & (base.high >= 0)
        sizes = np.abs([np.where(crosses, 0, base.low), base.low, base.high])
        curvature = abs(p * (p - 1)) * (sizes ** (p - 2)).max(axis=0)
        result = self.curve(lambda x: x**p, base, curvature, [0.0], underflows=True)
        return select(crosses & (p < 0), self.form(math.nan), result)

    def div(self, a: BatchForm, b: BatchForm) -> BatchForm:
        return self.mul(a, self.pow(b, self.form(-1)))

    def max(self, a: BatchForm, b: BatchForm) -> BatchForm:
        """max(a, b) = b + relu(a - b)."""
        result = self.add(b, self.curve(lambda x: np.maximum(x, 0), self.sub(a, b), 0.0, [0.0]))
        return within(result, np.maximum(a.low, b.low), np.maximum(a.high, b.high))

    def min(self, a: BatchForm, b: BatchForm) -> BatchForm:
        return self.neg(self.max(self.neg(a), self.neg(b)))

    def clip(self, x: BatchForm, low: BatchForm, high: BatchForm) -> BatchForm:
        if not (_is_constant(low) and _is_constant(high)):
            return self.min(self.max(x, low), high)
        return self.curve(
            lambda z: ARRAY_RULES["clip"](z, low.low, high.low), x, 0.0, [low.low, high.low]
        )

    def switch(
        self, guard: BatchForm, true: Flags, false: Flags, threshold: Numbers = 0.0
    ) -> Truth:
        """Return the truth of a discontinuity's test, or the case that this branch assumes of it,
        and record it among the `switches`."""
        if not (met := self.switches):
            return Truth(true, false, guard)
        if met.assumed is not None:
            side = met.assumed.sides[len(met.truths)]
            true, false = np.where(side, side > 0, true), np.where(side, side < 0, false)
        met.truths.append(Truth(true, false, guard))
        met.guards.append(guard)
        met.thresholds.append(np.broadcast_to(threshold, self.count))
        return met.truths[-1]

    def floor(self, x: BatchForm) -> BatchForm:
        """Its switch is x >= k, for the greatest whole k in reach, or the k of this branch."""
        low, high = np.floor(x.low), np.floor(x.high)
        if not (met := self.switches):
            return self.between(low, high)
        k = high
        if met.assumed is not None:
            number = len(met.truths)
            k = np.where(met.assumed.sides[number], met.assumed.thresholds[number], high)
        above = self.switch(self.sub(x, BatchForm.exactly(k)), low >= k, high < k, k)
        return self.between(
            np.where(above.true, np.clip(k, low, high), low),
            np.where(above.false, np.clip(k - 1, low, high), high),
        )

    def sign(self, x: BatchForm) -> BatchForm:
        if not self.switches:
            return self.between(np.sign(x.low), np.sign(x.high))
        above, below = negated(self.le(x, self.form(0))), negated(self.le(self.form(0), x))
        result = self.blend(above, 1, self.blend(below, -1, 0))
        return within(result, np.sign(x.low), np.sign(x.high))

    def mod(self, a: BatchForm, b: BatchForm) -> BatchForm:
        """a - floor(a / b) b, which lies between 0 and b."""
        result = self.sub(a, self.mul(self.floor(self.div(a, b)), b))
        return within(result, np.minimum(b.low, 0), np.maximum(b.high, 0))

    def atan2(self, y: BatchForm, x: BatchForm) -> BatchForm:
        """atan(y / x) where x > 0; else ±pi / 2 - atan(x / y) where y has one sign; else
        atan(y / x) ± pi where x < 0, with a switch at y = 0; and else anything in [-pi, pi]."""
        pi = _PI_ABOVE + 0 * (x.low + x.high + y.low + y.high)  # NaN if any of those is
        result, from_y_axis = self.between(-pi, pi), self.smooth("atan", self.div(x, y))
        from_x_axis, left = self.smooth("atan", self.div(y, x)), x.high < 0
        upper = self.switch(y, (y.low > 0) | ~left, (y.high < 0) & left)
        half_turn = self.blend(upper, math.pi, -math.pi)
        result = select(left, within(self.add(from_x_axis, half_turn), -pi, pi), result)
        for side, angle in ((y.low > 0, math.pi / 2), (y.high < 0, -math.pi / 2)):
            result = select(side, self.sub(self.form(angle), from_y_axis), result)
        return select(x.low > 0, from_x_axis, result)

    def where(self, test: Truth | bool, a: Value, b: Value) -> Value:
        if isinstance(test, Truth):
            return self.blend(test, a, b)
        return a if test else b

    def blend(self, test: Truth, a: Value, b: Value) -> BatchForm:
        """Return a where the test holds and b where it fails: b + (a - b) t, with t 1 or 0.

        On an open box, t - slope guard is in [0, 1] for any slope from 0 to 1 / max |guard|, since
        the guard is at least 0 where t is 1 and at most 0 where it is 0. That keeps t's dependence
        on the state. With no guard, the result is the hull of a and b.
        """
        a, b = self.form(a), self.form(b)
        hull = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
        if test.guard and not np.all(test.true | test.false):
            slope = _BELOW_ONE / (test.guard.magnitude + NONZERO)
            t = self.linear([(slope, test.guard)], 0.5, 0.5, (0.0, 1.0))
            either = within(self.add(b, self.mul(self.sub(a, b), t)), *hull)
        else:
            either = self.between(*hull)
        return select(test.true, a, select(test.false, b, either))

    def le(self, a: BatchForm, b: BatchForm) -> Truth:
        margin = self.sub(b, a)
        true, false = (a.high <= b.low) | (margin.low > 0), (a.low > b.high) | (margin.high < 0)
        return self.switch(margin, true, false)


def _arc_curvature(x: BatchForm) -> Array:
    edge: Array = np.maximum(np.abs(x.low), np.abs(x.high))
    return edge / (1 - edge**2) ** 1.5


ELEMENTARY: dict[str, Callable[[BatchForm], Numbers]] = {
    "sqrt": lambda x: x.low**-1.5 / 4,
    "exp": lambda x: np.exp(x.high),
    "log": lambda x: x.low**-2.0,
    "asin": _arc_curvature,
    "acos": _arc_curvature,
    **dict.fromkeys(("sin", "cos", "atan", "tanh"), lambda _: 1.0),
}
"""For each function, a bound on |f''| over a form's interval."""


def _is_constant(x: BatchForm) -> bool:
    """Whether it is a plain number, the same for every box."""
    return len(x.terms) == 1 and not x.slack.any() and bool(np.all(x.terms == x.terms[0, 0]))


def _products(firsts: Sequence[Numbers], seconds: Sequence[Array]) -> tuple[Array, Array]:
    """Return an interval that holds the exact product of each first number with each second."""
    products = np.array([x * y for x in firsts for y in seconds])
    if np.abs(products).min() >= TINY:
        return _hull(products)
    signs = np.array([np.sign(x) * np.sign(y) for x in firsts for y in seconds])
    return _hull(np.concatenate(_around(products, signs)))


def _around(value: Array, sign: Array) -> tuple[Array, Array]:
    """Return two numbers with the exact result between them, even if it has underflowed."""
    small = np.abs(value) < TINY
    return np.where(small, 0.0, value), np.where(small, 2 * TINY * sign, value)


def _hull(values: Array | Sequence[Array]) -> tuple[Array, Array]:
    """Return the least and the greatest along the first axis, rounded outwards."""
    values = np.asarray(values)
    low, high = values.min(axis=0), values.max(axis=0)
    return low - ROUNDING * np.abs(low), high + ROUNDING * np.abs(high)
