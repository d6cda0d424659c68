"""Batched affine forms: sets of real numbers that remember how they depend on each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.expr.curves import MARGIN, Curve, band, outward
from reqward.expr.numeric import Array
from reqward.expr.quadratic import Pairs, parabola
from reqward.expr.switches import Switches

_TINY = 1e-300  # covers underflow


@dataclass
class Symbols:
    """Hands out the rows of unknowns e_i in [-1, 1] that forms share. Row 0 is the centre."""

    used: int = 1
    pairs: Pairs | None = None  # if the forms are of second order
    switches: Switches | None = None  # if jumps may be taken case by case
    lumped: bool = False  # errors join the slack and get no symbol, which is quicker

    def fresh(self) -> int:
        self.used += 1
        return self.used - 1


class Affine:
    """For each member of a batch, terms[0] + sum_i terms[i] e_i, give or take `slack`.

    The value also lies in [low, high], which is tighter at a saturation and exact at its
    limits. `size` bounds the sum of all magnitudes and so scales the rounding margin. NaN
    means that nothing is known: it spreads, and no comparison with it is ever sure.
    """

    __slots__ = ("high", "low", "radius", "size", "slack", "symbols", "terms")

    def __init__(
        self, symbols: Symbols, terms: Array, slack: Array, size: Array, low: Array, high: Array
    ) -> None:
        self.symbols, self.terms, self.slack, self.size = symbols, terms, slack, size
        self.low, self.high = low, high
        self.radius: Array | None = None  # about the centre; known once `bounds` has been called

    @staticmethod
    def between(symbols: Symbols, low: Array, high: Array) -> Affine:
        """Return any value in [low, high], independent of every other form."""
        size, middle = np.maximum(np.abs(low), np.abs(high)), (low + high) / 2
        return _with_error(symbols, middle[None], (high - low) / 2, MARGIN * size, size, low, high)

    def constant(self, value: Array | float) -> Affine:
        """Return one number, or one for each member, as a form of this batch."""
        level = np.full(len(self.low), value)
        return Affine(self.symbols, level[None], np.zeros_like(level), np.abs(level), level, level)

    def bounds(self) -> tuple[Array, Array]:
        """Return the tightest known (low, high)."""
        if self.radius is None:
            spread, centre = np.abs(self.terms[1:]).sum(axis=0), self.terms[0]
            radius = self.radius = spread * (1 + len(self.terms) * 2.3e-16) + self.slack
            self.size = np.abs(centre) + radius
            radius = radius + MARGIN * self.size
            self.low = np.maximum(self.low, centre - radius)
            self.high = np.minimum(self.high, centre + radius)
        return self.low, self.high

    def __neg__(self) -> Affine:
        return Affine(self.symbols, -self.terms, self.slack, self.size, -self.high, -self.low)

    def __add__(self, other: Affine | float) -> Affine:
        if isinstance(other, Affine):
            terms, size = _sum(self.terms, other.terms), self.size + other.size
            slack, ends = self.slack + other.slack, (self.low + other.low, self.high + other.high)
        else:
            terms, size = self.terms.copy(), self.size + abs(other)
            terms[0] += other
            slack, ends = self.slack, (self.low + other, self.high + other)
        return Affine(self.symbols, terms, slack + MARGIN * size, size, *outward(*ends))

    def __mul__(self, other: Affine | float) -> Affine:
        if isinstance(other, Affine):
            return self._product(other)
        size, ends = self.size * abs(other), (self.low * other, self.high * other)
        slack = self.slack * abs(other) + MARGIN * size + _TINY
        bounds = outward(*ends) if other >= 0 else outward(*ends[::-1])
        return Affine(self.symbols, self.terms * other, slack, size, *bounds)

    __radd__, __rmul__ = __add__, __mul__

    def _product(self, other: Affine) -> Affine:
        """x y = a y + b x - a b + (x - a)(y - b), about the middles a and b of the bounds."""
        (x_low, x_high), (y_low, y_high) = self.bounds(), other.bounds()
        a, b = (x_low + x_high) / 2, (y_low + y_high) / 2
        terms = _sum(other.terms * a, self.terms * b)
        terms[0] -= a * b
        corners = np.array([x_low * y_low, x_low * y_high, x_high * y_low, x_high * y_high])
        error, size = (x_high - x_low) * (y_high - y_low) / 4, 4 * self.size * other.size
        if (pairs := self.symbols.pairs) and min(len(self.terms), len(other.terms)) >= pairs.rows:
            (p, p_size, x_rest), (q, q_size, y_rest) = self._parts(a), other._parts(b)
            closer = p_size * y_rest + (q_size + y_rest) * x_rest
            pairs.add(terms, p * (closer < error), q)
            error = np.minimum(closer, error)
        slack = np.abs(a) * other.slack + np.abs(b) * self.slack + MARGIN * size + _TINY
        ends = outward(corners.min(axis=0), corners.max(axis=0))
        return _with_error(self.symbols, terms, error, slack, size, *ends)

    def _parts(self, origin: Array) -> tuple[Array, Array, Array]:
        """Split self - origin: its terms in the start symbols, their size, and the rest's size."""
        assert self.symbols.pairs and self.radius is not None  # noqa: PT018
        linear = self.terms[1 : 1 + self.symbols.pairs.count]
        size = np.abs(linear).sum(axis=0)
        return linear, size, self.radius - size + np.abs(self.terms[0] - origin)

    def through(self, curve: Curve) -> Affine:
        """Return curve(self)."""
        slope, middle, error, low, high = band(curve, *self.bounds())
        if curve.third and (pairs := self.symbols.pairs) and len(self.terms) >= pairs.rows:
            assert self.radius is not None
            p, p_size, _ = self._parts(self.terms[0])
            closer = parabola(curve, self.low, self.high, self.terms[0], p_size, self.radius)
            line = slope, middle, np.zeros_like(slope), error
            slope, middle, bend, error = np.where(closer[3] < error, closer, line)
            terms, size = self.terms * slope, np.abs(bend) * p_size**2
            pairs.add(terms, p * bend, p)
        else:
            terms, size = self.terms * slope, 0.0
        terms[0] += middle
        size = size + np.abs(slope) * self.size + np.abs(middle) + error
        slack = np.abs(slope) * self.slack + MARGIN * size + _TINY
        return _with_error(self.symbols, terms, error, slack, size, low, high)

    def named(self) -> Affine:
        """Return this form with its slack as a symbol, which later steps can cancel."""
        none = np.zeros_like(self.slack)
        return _with_error(self.symbols, self.terms, self.slack, none, self.size, *self.bounds())

    def within(self, low: Array | float, high: Array | float) -> Affine:
        """Return this form, also known to lie in [low, high]."""
        ends = np.maximum(self.low, low), np.minimum(self.high, high)
        return Affine(self.symbols, self.terms, self.slack, self.size, *ends)

    def where(self, chosen: np.ndarray, other: Affine) -> Affine:
        """Return this form for the chosen members of the batch, and `other` for the rest."""
        terms = _sum(np.where(chosen, self.terms, 0.0), np.where(chosen, 0.0, other.terms))
        parts = ("slack", "size", "low", "high")
        rest = (np.where(chosen, getattr(self, part), getattr(other, part)) for part in parts)
        return Affine(self.symbols, terms, *rest)


def _with_error(
    symbols: Symbols, terms: Array, error: Array, slack: Array, size: Array, low: Array, high: Array
) -> Affine:
    if symbols.lumped:
        return Affine(symbols, terms, slack + error, size, low, high)
    longer = np.zeros((symbols.fresh() + 1, len(error)))
    longer[: len(terms)], longer[-1] = terms, error
    return Affine(symbols, longer, slack, size, low, high)


def _sum(first: Array, second: Array) -> Array:
    if len(first) == len(second):
        return first + second
    longer, shorter = (first, second) if len(first) > len(second) else (second, first)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total
