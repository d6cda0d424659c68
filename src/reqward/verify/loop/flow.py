"""Validated integration: encloses an ode's runs over one period, by Taylor series.

If x(t) - x(0) stays in a box D up to time h, then x(t) = x_0 + ... + x_(p-1) t^(p-1) + r t^p, where
r is an average of the coefficient x_p over x(0) + D. If that polynomial keeps strictly inside D, no
run can be the first to leave it. The order p drops to 2 across a kink, and to 1 across a jump.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import MARGIN, Array, outward
from reqward.expr.sets import SETS, Value, as_forms, bounds
from reqward.plant.model import Plant
from reqward.plant.series import Series
from reqward.verify.loop.zonotope import Zonotope

ORDER = 5
_ORDERS = np.array([ORDER, 2, 1])
_TICKS = 4096  # per period; every step is a power of two of them
_ROUGH_TICKS = _TICKS // 16  # shorter steps gain little across a kink or jump, or on a wide set
_TOLERANCE = 4e-3  # of a set's radius, per period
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
        end = self.series.mapped(np.kron(self.seconds ** np.arange(ORDER + 1), np.eye(size)))
        low, high = _moved(self.series.low[:, :size], self.series.high[:, :size], self.drift)
        end = Zonotope(end.terms, end.slack, np.maximum(end.low, low), np.minimum(end.high, high))
        return [x.named() for x in end.forms(self.symbols)]


def _moved(low: Array, high: Array, drift: Array) -> tuple[Array, Array]:
    least, most = outward(low + drift[0], high + drift[1])
    return np.where(drift[0] == 0, low, least), np.where(drift[1] == 0, high, most)


class Flow:
    def __init__(self, plant: Plant) -> None:
        assert plant.period
        series = Series(plant, ORDER)
        self._period, self._size, self._kinks = plant.period, len(plant.state), series.kinks
        self._held, self._start, self._rest = (
            program.function(SETS) for program in (series.held, series.start, series.rest)
        )
        self._ticks = _TICKS

    def advance(
        self,
        true: Sequence[Affine],
        action: Sequence[Value],
        watch: Callable[[Segment], None],
        deadline: float,
    ) -> list[Affine]:
        """Return the states after one period: NaN for a member that cannot be enclosed."""
        held, symbols = self._held(true, action)[0], true[0].symbols
        states, done = list(true[: self._size]), 0
        symbols.switches = None  # a state may cross over at any moment
        while done < _TICKS:
            symbols.lumped = True
            start = Zonotope.of(as_forms(*states, *self._start(states, held)[0])).tightened()
            alive = np.isfinite(start.slack[:, : 2 * self._size]).all(axis=1)
            if time.monotonic() > deadline or not alive.any():
                symbols.lumped = False
                return [x.constant(np.nan) for x in states]
            while True:
                ticks = min(self._ticks, done & -done or _TICKS)
                h = self._period * (ticks / _TICKS)
                series, drift, orders = self._enclose(states, held, start, h)
                excess = np.sort(self._excess(start, series, orders, ticks)[alive])[
                    alive.sum() // 2
                ]
                if excess <= 1 or ticks == 1:
                    break
                self._ticks = ticks // 2
            if excess < 2.0**-ORDER and ticks == self._ticks:
                self._ticks = min(2 * ticks, _TICKS)
            symbols.lumped, used = False, symbols.used
            segment = Segment(done / _TICKS, (done + ticks) / _TICKS, h, symbols, series, drift)
            watch(segment)
            symbols.used = used
            states, done = segment.end(), done + ticks
        return states

    def _excess(self, start: Zonotope, series: Zonotope, orders: Any, ticks: int) -> Array:
        """Return each member's remainder, as a multiple of what is tolerated."""
        share, shape = ticks / _TICKS, (len(orders), ORDER + 1, self._size)
        error = series.slack.reshape(shape)[np.arange(len(orders)), orders]
        error = error * (self._period * share) ** orders[:, None]
        low, high = start.low[:, : self._size], start.high[:, : self._size]
        scale = (high - low) / 2 + 1e-6 * np.maximum(-low, high) + 1e-12
        scale += 0.05 * scale.max(axis=1, keepdims=True)
        excess = (error / scale).max(axis=1) / (_TOLERANCE * share)
        if ticks <= _ROUGH_TICKS:
            rates = slice(self._size, 2 * self._size)
            size = np.maximum(-start.low[:, rates], start.high[:, rates]).max(axis=1)
            wide = start.slack[:, rates].max(axis=1) > 0.25 * size
            excess = np.where(orders < ORDER, np.minimum(excess, 1), excess)
            excess = np.where(wide, np.fmin(excess, 1), excess)
        return np.where(np.isnan(excess), np.inf, excess)

    def _enclose(
        self, states: list[Affine], held: Any, start: Zonotope, h: float
    ) -> tuple[Zonotope, Array, Any]:
        """Return the series, the drift and each member's order, for a step of h seconds."""
        count, size, symbols = len(start.low), self._size, states[0].symbols
        members, before = np.arange(count), np.zeros((2, count, ORDER, size))
        before[:, :, 1:] = _reach(start, h, size, 0)[:, :, 1:].cumsum(axis=2)
        guess = np.where(np.isfinite(before[:, :, -1]), before[:, :, -1], before[:, :, 1])
        floor = MARGIN * np.maximum(-start.low, start.high)[:, :size] + 1e-200
        for _ in range(_GUESSES):
            guess = guess + np.array([-1, 1])[:, None, None] * (0.1 * (guess[1] - guess[0]) + floor)
            moves = (Affine.between(symbols, *move) for move in guess.transpose(2, 0, 1))
            values = self._rest([x + move for x, move in zip(states, moves, strict=True)], held)[0]
            rest = Zonotope.of(as_forms(states[0], *values[: ORDER * size])[1:]).tightened()
            reach = _reach(rest, h, size, 1)
            drifts = (before + reach)[:, :, _ORDERS - 1] * (1 + MARGIN)  # one for each order
            allowed = self._allowed(values[ORDER * size :], count)
            allowed &= np.isfinite(drifts + reach[:, :, :1]).all(axis=(0, 3))
            fits = ((guess[0, :, None] < drifts[0]) & (drifts[1] < guess[1, :, None])).all(axis=2)
            errors = rest.slack.reshape(count, ORDER, size).sum(axis=2)[:, _ORDERS - 1] * h**_ORDERS
            best = np.where(allowed, errors, np.inf).argmin(axis=1)
            drift, good = drifts[:, members, best], (allowed & fits)[members, best]
            if np.all(good | ~allowed.any(axis=1)):
                break
            guess = np.array([np.fmin(guess[0], drift[0]), np.fmax(guess[1], drift[1])])
        drift = np.where(reach[:, :, 0] == 0, 0.0, drift)  # the rate keeps its sign
        drift[:, ~good] = np.nan
        return _spliced(start, rest, _ORDERS[best], good), drift, _ORDERS[best]

    def _allowed(self, flags: Sequence[Value], count: int) -> Any:
        """Return for each member which of the orders its flags allow."""
        steady = np.ones((len(flags), count), bool)
        for row, flag in zip(steady, flags, strict=True):
            row &= np.equal(*bounds(flag))
        return np.array([steady[first:].all(axis=0) for first in (0, self._kinks, len(flags))]).T


def _reach(series: Zonotope, h: float, size: int, first: int) -> Array:
    """Bound x_k t^k for t in [0, h], as (low or high, member, k - first, state)."""
    ends = np.array([np.minimum(series.low, 0), np.maximum(series.high, 0)])
    powers = h ** np.arange(first, first + ORDER)[:, None]
    return np.asarray(ends.reshape(2, -1, ORDER, size) * powers)


def _spliced(start: Zonotope, rest: Zonotope, orders: Any, good: Any) -> Zonotope:
    """Take each member's terms below its order from `start`, and the next from `rest`."""
    size, rows = start.low.shape[1] // ORDER, max(x.terms.shape[1] for x in (start, rest))
    k = np.arange(ORDER + 1).repeat(size)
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
