"""One step of validated integration, by Taylor series.

If x(t) - x(0) stays in a box D up to time h, then x(t) = x_0 + ... + x_(p-1) t^(p-1) + r t^p, where
r is an average of the coefficient x_p over x(0) + D. If that polynomial keeps strictly inside D, no
run can be the first to leave it. The order p drops to 2 across a kink, and to 1 across a jump.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import MARGIN, outward
from reqward.expr.numeric import Array
from reqward.expr.sets import SETS, Value, as_forms, bounds
from reqward.plant.model import Plant
from reqward.plant.series import Series
from reqward.verify.loop.zonotope import Zonotope

_GUESSES = 3


@dataclass(frozen=True)
class Segment:
    """The runs from the share `first` of the period to the share `last`."""

    first: float
    last: float
    seconds: float
    symbols: Symbols
    series: Zonotope  # x_0 of each state, then x_1, and so on
    drift: Array  # (low or high, member, state): bounds on x(t) - x(0)

    def hull(self) -> list[Affine]:
        """Enclose the whole segment, roughly. A state that moves one way keeps an exact end."""
        starts, size = self.series.forms(self.symbols), self.drift.shape[2]
        moves = zip(starts[:size], self.drift.transpose(2, 0, 1), strict=True)
        return [
            (x + Affine.between(self.symbols, *move)).within(*_moved(x.low, x.high, move))
            for x, move in moves
        ]

    def part(self, first: float, last: float) -> list[Affine]:
        """Enclose the runs between two shares of the period."""
        ones = np.full(len(self.series.low), self.seconds / (self.last - self.first))
        ends = (first - self.first - MARGIN) * ones, (last - self.first + MARGIN) * ones
        t, terms = Affine.between(self.symbols, *ends), self.series.forms(self.symbols)
        states = []
        for position, rough in enumerate(hull := self.hull()):
            x, *lower = terms[position :: len(hull)][::-1]
            for term in lower:
                x = x * t + term
            states.append(x.within(rough.low, rough.high))
        return states

    def end(self) -> list[Affine]:
        size = self.drift.shape[2]
        powers = self.seconds ** np.arange(self.series.low.shape[1] // size)
        end = self.series.mapped(np.hstack([power * np.eye(size) for power in powers]))
        low, high = _moved(self.series.low[:, :size], self.series.high[:, :size], self.drift)
        end = Zonotope(end.terms, end.slack, np.maximum(end.low, low), np.minimum(end.high, high))
        return [x.named() for x in end.forms(self.symbols)]


def _moved(low: Array, high: Array, drift: Array) -> tuple[Array, Array]:
    least, most = outward(low + drift[0], high + drift[1])
    return np.where(drift[0] == 0, low, least), np.where(drift[1] == 0, high, most)


class Taylor:
    """`held` gives the terms that stay constant over a period, which the methods take."""

    def __init__(self, plant: Plant, order: int) -> None:
        series = Series(plant, order)
        self.order, self._size, self._kinks = order, len(plant.state), series.kinks
        self.held, self._start, self._rest = (
            program.function(SETS) for program in (series.held, series.start, series.rest)
        )

    def start(self, states: list[Affine], held: Any) -> Zonotope:
        """Return the coefficients below the order."""
        return Zonotope.of(as_forms(*states, *self._start(states, held)[0])).tightened()

    def enclose(
        self, states: list[Affine], held: Any, start: Zonotope, h: float
    ) -> tuple[Zonotope, Array, Any]:
        """Return the series, the drift and each member's order, for a step of h seconds."""
        order, orders = self.order, np.array([self.order, 2, 1])
        count, size, symbols = len(start.low), self._size, states[0].symbols
        members, before = np.arange(count), np.zeros((2, count, order, size))
        before[:, :, 1:] = _reach(start, h, size, 0)[:, :, 1:].cumsum(axis=2)
        guess = np.where(np.isfinite(before[:, :, -1]), before[:, :, -1], before[:, :, 1])
        floor = MARGIN * np.maximum(-start.low, start.high)[:, :size] + 1e-200
        for _ in range(_GUESSES):
            guess = guess + np.array([-1, 1])[:, None, None] * (0.1 * (guess[1] - guess[0]) + floor)
            moves = (Affine.between(symbols, *move) for move in guess.transpose(2, 0, 1))
            values = self._rest([x + move for x, move in zip(states, moves, strict=True)], held)[0]
            rest = Zonotope.of(as_forms(states[0], *values[: order * size])[1:]).tightened()
            reach = _reach(rest, h, size, 1)
            drifts = (before + reach)[:, :, orders - 1] * (1 + MARGIN)  # one for each order
            allowed = self._allowed(values[order * size :], count)
            allowed &= np.isfinite(drifts + reach[:, :, :1]).all(axis=(0, 3))
            fits = ((guess[0, :, None] < drifts[0]) & (drifts[1] < guess[1, :, None])).all(axis=2)
            errors = rest.slack.reshape(count, order, size).sum(axis=2)[:, orders - 1] * h**orders
            best = np.where(allowed, errors, np.inf).argmin(axis=1)
            drift, good = drifts[:, members, best], (allowed & fits)[members, best]
            if np.all(good | ~allowed.any(axis=1)):
                break
            guess = np.array([np.fmin(guess[0], drift[0]), np.fmax(guess[1], drift[1])])
        drift = np.where(reach[:, :, 0] == 0, 0.0, drift)  # the rate keeps its sign
        drift[:, ~good] = np.nan
        return _spliced(start, rest, size, orders[best], good), drift, orders[best]

    def _allowed(self, flags: Sequence[Value], count: int) -> Any:
        """Return for each member which of the orders its flags allow."""
        steady = np.ones((len(flags), count), bool)
        for row, flag in zip(steady, flags, strict=True):
            row &= np.equal(*bounds(flag))
        return np.array([steady[first:].all(axis=0) for first in (0, self._kinks, len(flags))]).T


def _reach(series: Zonotope, h: float, size: int, first: int) -> Array:
    """Bound x_k t^k for t in [0, h], as (low or high, member, k - first, state)."""
    ends = np.array([np.minimum(series.low, 0), np.maximum(series.high, 0)])
    ends = ends.reshape(2, len(series.low), -1, size)
    return np.asarray(ends * h ** (first + np.arange(ends.shape[2]))[:, None])


def _spliced(start: Zonotope, rest: Zonotope, size: int, orders: Any, good: Any) -> Zonotope:
    """Take each member's terms below its order from `start`, and the next from `rest`."""
    rows = max(x.terms.shape[1] for x in (start, rest))
    k = np.arange(start.low.shape[1] + size) // size
    below, at = k < orders[:, None], k == orders[:, None]

    def splice(first: Array, second: Array, below: Any, at: Any) -> Array:
        both = np.zeros((2, *first.shape[:-1], len(k)))
        both[0, ..., :-size], both[1, ..., size:] = first, second
        return np.where(below, both[0], np.where(at, both[1], 0.0))

    terms = splice(start.padded(rows), rest.padded(rows), below[:, None], at[:, None])
    slack, low, high = (
        splice(getattr(start, key), getattr(rest, key), below, at)
        for key in ("slack", "low", "high")
    )
    slack[~good] = low[~good] = high[~good] = np.nan
    return Zonotope(terms, slack, low, high)
