"""Batched affine forms: sets of real numbers that remember how they depend on each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.expr.curves import MARGIN, Array, Curve, band, outward

_TINY = 1e-300  # covers underflow


@dataclass
class Symbols:
    """Hands out the rows of unknowns e_i in [-1, 1] that forms share. Row 0 is the centre."""

    used: int = 1

    def fresh(self) -> int:
        self.used += 1
        return self.used - 1


class Affine:
    """For each member of a batch, terms[0] + sum_i terms[i] e_i, give or take `slack`.

    The value also lies in [low, high], which is tighter at a saturation and exact at its
    limits. `size` bounds the sum of all magnitudes and so scales the rounding margin. NaN
    means that nothing is known: it spreads, and no comparison with it is ever sure.
    """

    __slots__ = ("high", "low", "size", "slack", "symbols", "terms", "tight")

    def __init__(
        self, symbols: Symbols, terms: Array, slack: Array, size: Array, low: Array, high: Array
    ) -> None:
        self.symbols, self.terms, self.slack, self.size = symbols, terms, slack, size
        self.low, self.high, self.tight = low, high, False

    @staticmethod
    def between(symbols: Symbols, low: Array, high: Array) -> Affine:
        """Return any value in [low, high], independent of every other form."""
        terms = np.zeros((symbols.fresh() + 1, len(low)))
        terms[0], terms[-1] = (low + high) / 2, (high - low) / 2
        size = np.maximum(np.abs(low), np.abs(high))
        return Affine(symbols, terms, MARGIN * size, size, low, high)

    def constant(self, value: float) -> Affine:
        """Return one number, as a form of this batch."""
        level = np.full(len(self.low), value)
        return Affine(self.symbols, level[None], np.zeros_like(level), np.abs(level), level, level)

    def bounds(self) -> tuple[Array, Array]:
        """Return the tightest known (low, high)."""
        if not self.tight:
            radius, centre = self.radius(), self.terms[0]
            self.size = np.abs(centre) + radius
            radius = radius + MARGIN * self.size
            self.low = np.maximum(self.low, centre - radius)
            self.high = np.minimum(self.high, centre + radius)
            self.tight = True
        return self.low, self.high

    def radius(self) -> Array:
        spread: Array = np.abs(self.terms[1:]).sum(axis=0)
        return spread * (1 + len(self.terms) * 2.3e-16) + self.slack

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
        return self._with_error(
            terms,
            (x_high - x_low) * (y_high - y_low) / 4,
            np.abs(a) * other.slack + np.abs(b) * self.slack,
            4 * self.size * other.size,
            *outward(corners.min(axis=0), corners.max(axis=0)),
        )

    def through(self, curve: Curve) -> Affine:
        """Return curve(self)."""
        slope, middle, error, low, high = band(curve, *self.bounds())
        terms = self.terms * slope
        terms[0] += middle
        size = np.abs(slope) * self.size + np.abs(middle) + error
        return self._with_error(terms, error, np.abs(slope) * self.slack, size, low, high)

    def _with_error(
        self, terms: Array, error: Array, slack: Array, size: Array, low: Array, high: Array
    ) -> Affine:
        longer = np.zeros((self.symbols.fresh() + 1, len(error)))
        longer[: len(terms)], longer[-1] = terms, error
        return Affine(self.symbols, longer, slack + MARGIN * size + _TINY, size, low, high)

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


def _sum(first: Array, second: Array) -> Array:
    if len(first) == len(second):
        return first + second
    longer, shorter = (first, second) if len(first) > len(second) else (second, first)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total
