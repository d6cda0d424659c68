"""Rechecks an ode over one period, from its Taylor series with a Lagrange remainder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING
from reqward.audit.forms import Arithmetic
from reqward.audit.rules import backend
from reqward.audit.values import Form, within
from reqward.plant.model import Plant
from reqward.plant.series import Series

_ORDER, _SHORTEST, _ROUGH, _TOLERANCE = 5, 2.0**-13, 2.0**-4, 2e-3


@dataclass(frozen=True)
class Stretch:
    """`states(a, b)` encloses the runs between two shares of the period, from `first` to `last`."""

    first: float
    last: float
    states: Callable[[float, float], list[Form]]


class Flow:
    def __init__(self, do: Arithmetic, plant: Plant, units: list[float]) -> None:
        assert plant.period
        self.units = np.array(units[: len(plant.state)])[:, None]
        series, self.do, self.share = Series(plant, _ORDER), do, 1.0
        self.period, self.size, self.kinks = plant.period, len(plant.state), series.kinks
        self.held, self.start, self.rest = (
            program.function(backend(do)) for program in (series.held, series.start, series.rest)
        )

    def stretches(self, true: list[Form], action: list[Form]) -> Iterator[Stretch]:
        """Cover the period. The states of a box that cannot be enclosed are NaN."""
        do, held, done = self.do, self.held(true, action)[0], 0.0
        do.cases, x = None, true[: self.size]
        while done < 1:
            while done % self.share:
                self.share /= 2
            do.lumping = True
            early = [*x, *map(do.form, self.start(x, held)[0])]
            terms, ends, order = self._series(early, held, self.period * self.share)
            do.lumping = False
            excess = self._excess(early, terms, order)
            if excess > 1 and self.share > _SHORTEST:
                self.share /= 2
                continue
            yield (stretch := self._stretch(done, terms, ends))
            done, x = stretch.last, stretch.states(stretch.last, stretch.last)
            x = [
                do.linear(
                    [(1, Form(v.terms, 0 * v.slack, v.low, v.high))], 0.0, v.slack, (v.low, v.high)
                )
                for v in x
            ]
            self.share = min(1.0, self.share * (2 if excess < 0.5 ** order.max() else 1))

    def _series(self, early: list[Form], held: Any, h: float) -> tuple[list[list[Form]], Any, Any]:
        """Return each state's terms, the last being the remainder; its bounds over the h seconds;
        and the boxes on which a kink or jump lowers the order."""
        do, size, x = self.do, self.size, early[: self.size]
        sums = np.cumsum(_swept(early[size:], size, h), axis=1)
        guess = np.where(np.isfinite(sums[:, -1]), sums[:, -1], sums[:, 0])
        floor = np.array([1e-13 * np.maximum(-v.low, v.high) + 1e-200 for v in x])
        for _ in range(4):
            guess = guess + np.multiply.outer([-1, 1], 0.1 * (guess[1] - guess[0]) + floor)
            wider = [do.add(v, do.between(*ends)) for v, *ends in zip(x, *guess, strict=True)]
            late = [do.form(value) for value in self.rest(wider, held)[0]]
            steady = [flag.low == flag.high for flag in late[_ORDER * size :]]
            swept = _swept(late[: _ORDER * size], size, h)
            drift, order, error = swept[:, 0], np.ones(do.count, int), _error(late, 1, size, h)
            for higher, flags in ((2, steady[self.kinks :]), (_ORDER, steady)):
                candidate, less = (
                    sums[:, higher - 2] + swept[:, higher - 1],
                    _error(late, higher, size, h),
                )
                better = (
                    np.all(flags, axis=0)
                    & (less <= error)
                    & np.isfinite(candidate).all(axis=(0, 1))
                )
                order, error = np.where(better, higher, order), np.where(better, less, error)
                drift = np.where(better, candidate, drift)
            drift = drift * (1 + ROUNDING)
            # A run that stays strictly inside the guess cannot be the first to leave it.
            inside = ((guess[0] < drift[0]) & (drift[1] < guess[1])).all(axis=0)
            if np.all(inside | np.isnan(error)):
                break
            guess = np.array([np.fmin(guess[0], drift[0]), np.fmax(guess[1], drift[1])])
        zero, own = do.form(0), np.array([[v.low for v in x], [v.high for v in x]])
        moved = own + drift + np.multiply.outer([-1, 1], ROUNDING * np.abs(own + drift).max(axis=0))
        ends = np.where(inside, np.where(swept[:, 0] == 0, own, moved), np.nan)
        terms = [[do.select(inside, v, do.form(np.nan))] for v in x]
        for position in range(_ORDER * size):
            k, sooner = position // size + 1, [*early, *[zero] * size][position + size]
            term = do.select(k < order, sooner, do.select(k == order, late[position], zero))
            terms[position % size].append(term)
        return terms, ends, order

    def _excess(self, early: list[Form], terms: list[list[Form]], order: Any) -> float:
        """Return the largest remainder, as a multiple of what is tolerated."""
        h, boxes = self.period * self.share, np.arange(self.do.count)
        x, rates = early[: self.size], early[self.size : 2 * self.size]
        error = np.array([[v.slack for v in row] for row in terms])[:, order, boxes] * h**order
        scale = np.array([(v.high - v.low) / 2 + 1e-6 * np.maximum(-v.low, v.high) for v in x])
        scale += 1e-12 * np.minimum(self.units, 1)
        widest = np.minimum(scale.max(axis=0), self.units * (scale / self.units).max(axis=0))
        tolerated = _TOLERANCE * (scale + 0.05 * widest) * np.where(order < _ORDER, 10, 1)
        tolerated += (
            np.array([v.slack for v in rates]) * self.period * np.where(order == 1, 1.1, 0.05)
        )
        excess = (error / tolerated).max(axis=0) / self.share
        # Across a kink or jump, or on a very wide set, still shorter steps would gain little.
        enough = np.where(order < _ORDER, _ROUGH, _ROUGH / 64) >= self.share
        excess = np.where(
            np.isnan(terms[0][0].low), np.inf, np.where(enough, np.fmin(excess, 1), excess)
        )
        return float(excess[np.isfinite(scale).all(axis=0)].max(initial=0))

    def _stretch(self, done: float, terms: list[list[Form]], ends: Any) -> Stretch:
        do, last = self.do, done + self.share

        def states(a: float, b: float) -> list[Form]:
            if a == b == last:
                t = do.form(self.period * (last - done))
            else:
                t = do.between(
                    *(
                        np.full(do.count, self.period * s)
                        for s in (a - done - 1e-13, b - done + 1e-13)
                    )
                )
            results, do.lumping = [], True
            for row, low, high in zip(terms, *ends, strict=True):
                value = row[-1]
                for term in reversed(row[:-1]):
                    value = do.add(do.mul(value, t), term)
                results.append(within(value, low, high))
            do.lumping = False
            return results

        return Stretch(done, last, states)


def _swept(terms: list[Form], size: int, h: float) -> Any:
    """Bound x_k t^k for t in [0, h] and k from 1, as (low or high, k - 1, state, box)."""
    ends = [[np.minimum(v.low, 0) for v in terms], [np.maximum(v.high, 0) for v in terms]]
    powers = h ** np.arange(1, len(terms) // size + 1)
    return np.reshape(ends, (2, len(powers), size, -1)) * powers[:, None, None]


def _error(terms: list[Form], k: int, size: int, h: float) -> Any:
    return sum(v.slack for v in terms[(k - 1) * size : k * size]) * h**k
