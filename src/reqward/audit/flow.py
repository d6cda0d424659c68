"""Rechecks an ode over one period, from its Taylor series with a Lagrange remainder.

The states are the items of one form. Bounds are (low or high, box, state).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING
from reqward.audit.forms import Arithmetic
from reqward.audit.gusts import Strays, strays
from reqward.audit.levels import Levels
from reqward.audit.rules import backend
from reqward.audit.values import Form, padded, within
from reqward.audit.vectors import each, part, stacked, unstacked
from reqward.plant.model import Plant
from reqward.plant.series import series_of

_LOW_ORDER, _HIGH_ORDER = 3, 5  # the first serves until a step has to be shortened
_SHORTEST, _ROUGH, _TOLERANCE = 2.0**-13, 2.0**-4, 2e-3
_OF_GUSTS, _GUSTY = (0.25, 0.15), 2.0**-6  # quickly or thoroughly; the shortest step for that
_OUTWARDS = np.array([-1, 1])[:, None, None]


@dataclass(frozen=True)
class Stretch:
    """`states(a, b)` encloses the runs between two shares of the period, from `first` to `last`."""

    first: float
    last: float
    states: Callable[[float, float], list[Form]]
    start: Form
    drift: Any  # bounds how far each run moves from its start


class Flow:
    def __init__(self, do: Arithmetic, plant: Plant, units: list[float]) -> None:
        assert plant.period
        self.units, self.do = np.array(units[: len(plant.dynamics)]), do
        self.period, self.size = plant.period, len(plant.dynamics)
        self._gusts = np.reshape([*plant.disturbances.values()], (-1, 2))
        self._series_of, self._levels = partial(series_of, plant), cache(self._programs)
        self.held = self._series_of(_LOW_ORDER).held.function(backend(do))
        self._kinks = self._series_of(_LOW_ORDER).kinks
        self.rates = plant.motion.function(backend(do))
        self.restart()

    def restart(self, thorough: bool = False) -> None:
        self.share, self.order = 1.0, _HIGH_ORDER if thorough else _LOW_ORDER
        self._thorough = thorough

    def _programs(self, order: int, tests: tuple[bool, ...]) -> list[Levels]:
        series, inputs = self._series_of(order), self.size + len(self._gusts)
        sizes = (series.start, inputs), (series.rest, inputs), (series.deviation, 2 * inputs)
        return [Levels(self.do, *pair, [*tests]) for pair in sizes if pair[0].outputs]

    def stretches(self, true: list[Form], action: list[Form]) -> Iterator[Stretch]:
        """Cover the period. The states of a box that cannot be enclosed are NaN."""
        do, held, done = self.do, self.held(true, action)[0], 0.0
        do.cases, x = None, stacked(true[: self.size])
        tests = tuple(not isinstance(value, Form | float) for value in held)
        while done < 1:
            while done % self.share:
                self.share /= 2
            rows, means = do.symbols, [do.between(*ends) for ends in self._gusts]
            do.lumping, (start, rest, *deviation) = True, self._levels(self.order, tests)
            early = [x, *self._by_order(start(_beside(x, means), held), self.order - 1)]
            paired, do.paired = do.paired, do.paired * self._thorough
            along = [partial(levels, held=held) for levels in deviation]
            terms, ends, drift, order, off = self._series(
                early, partial(rest, held=held), means, *along
            )
            do.paired = paired
            if self._thorough:  # the levels round a rate whose bound is exactly 0
                over = [*unstacked(_spanning(ends)), *true[self.size :]]
                rates = stacked([*map(do.form, self.rates(over, action, means)[0])])
                ends = np.where([rates.low >= 0, rates.high <= 0], [x.low, x.high] + 0 * ends, ends)
            do.lumping = False
            excess, gusty = self._excess(early, terms, order, off)
            if max(excess, gusty) > 1 and self.share > _SHORTEST:
                no_order_helps = gusty > 1 or (bool(means) and excess == np.inf)
                self.share /= 1 + (self.order == _HIGH_ORDER or no_order_helps)
                self.order, do.symbols = self.order if no_order_helps else _HIGH_ORDER, rows
                continue
            yield (stretch := self._stretch(done, terms, ends, drift, off))
            if (done := stretch.last) < 1:
                x = _with_symbols(do, stacked(stretch.states(done, done)))
            self.share = min(
                1.0, self.share * (2 if excess < 0.5 ** order.max() and gusty < 0.4 else 1)
            )

    def _by_order(self, outputs: Form, count: int) -> list[Form]:
        return [part(outputs, slice(k * self.size, (k + 1) * self.size)) for k in range(count)]

    def _series(
        self,
        early: list[Form],
        rest: Callable[[Form], Form],
        means: list[Form],
        deviation: Callable[[Form], Form] | None = None,
    ) -> tuple[list[Form], Any, Any, Any, Strays]:
        """Return the terms, the last being the remainder; bounds over the step on the states, and
        on their change; each box's order, which a kink or jump lowers; and what the disturbances
        add to their `means`."""
        x, h, highest = early[0], self.period * self.share, self.order
        sums = np.cumsum(_swept(early[1:], h), axis=0)
        guess = np.where(np.isfinite(sums[-1]), sums[-1], sums[0])
        floor = 1e-13 * np.maximum(-x.low, x.high) + 1e-200
        off = Strays(*np.zeros((4, *floor.shape)))
        guess = guess * (1 + 0.6 * bool(means))
        for _ in range(4 + 2 * bool(means)):
            guess = guess + _OUTWARDS * (0.1 * (guess[1] - guess[0]) + floor)
            outputs = rest(over := _beside(each(self.do, self.do.add, x, _spanning(guess)), means))
            late, steady = self._by_order(outputs, highest), outputs.low == outputs.high
            swept, steady = _swept(late, h), steady[:, highest * self.size :]
            drift, order, error = swept[0], np.ones(self.do.count, int), late[0].slack.sum(1) * h
            for higher, flags in ((2, steady[:, self._kinks :]), (highest, steady)):
                candidate = sums[higher - 2] + swept[higher - 1]
                less = late[higher - 1].slack.sum(axis=1) * h**higher
                better = flags.all(axis=1) & (less <= error) & np.isfinite(candidate).all((0, 2))
                order, error = np.where(better, higher, order), np.where(better, less, error)
                drift = np.where(better[:, None], candidate, drift)
            if deviation:  # the remainder of order 1 holds it all
                radii, scales = np.ptp(self._gusts, axis=1) / 2, self._scales(x)
                found = strays(partial(_along, deviation, over), radii, h, scales)
                off = Strays(*np.where(order[:, None] > 1, found, 0))
            drift = (drift + _OUTWARDS * off.within) * (1 + ROUNDING)
            # A run that stays strictly inside the guess cannot be the first to leave it.
            inside = ((guess[0] < drift[0]) & (drift[1] < guess[1])).all(axis=1, keepdims=True)
            if np.all(inside[:, 0] | np.isnan(error)):
                break
            guess = np.array([np.fmin(guess[0], drift[0]), np.fmax(guess[1], drift[1])])
        own = np.array([x.low, x.high])
        moved = own + drift + _OUTWARDS * ROUNDING * np.abs(own + drift).max(axis=0)
        ends = np.where(inside, np.where(swept[0] == 0, own, moved), np.nan)
        terms, zero = [_either(inside, x, _filled(x, np.nan))], _filled(x, 0.0)
        for k in range(1, order.max() + 1):
            last = _either(k == order[:, None], late[k - 1], zero)
            terms.append(_either(k < order[:, None], early[k], last) if k < highest else last)
        return terms, ends, drift, order, off

    def _scales(self, x: Form) -> Any:
        """Return the size that each state's errors are compared with."""
        scale = (x.high - x.low) / 2 + 1e-5 * np.maximum(-x.low, x.high)
        scale += 1e-12 * np.minimum(self.units, 1)
        relative = (scale / self.units).max(axis=1, keepdims=True)
        return scale + 0.05 * np.minimum(scale.max(axis=1, keepdims=True), self.units * relative)

    def _excess(
        self, early: list[Form], terms: list[Form], order: Any, off: Strays
    ) -> tuple[float, float]:
        """Return the largest remainder, and the most that the disturbances add, as multiples of
        what is tolerated."""
        h, (x, rates), orders = self.period * self.share, early[:2], order[:, None]
        error = np.array([v.slack for v in terms])[order, np.arange(len(order))] * h**orders
        scale = self._scales(x)
        tolerated = _TOLERANCE * scale * np.where(orders < self.order, 10, 1)
        tolerated += rates.slack * self.period * np.where(orders == 1, 1.1, 0.05)
        excess = (error / tolerated).max(axis=1) / self.share
        # Across a kink or jump, or on a very wide set, still shorter steps would gain little.
        enough = np.where(order < self.order, _ROUGH, _ROUGH / 64) >= self.share
        excess = np.where(enough, np.fmin(excess, 1), excess)
        alike = [(off.pushed / x).max(axis=1, keepdims=True) * x for x in (scale, self.units)]
        pushed = _OF_GUSTS[self._thorough] * np.maximum(*alike)
        added = off.at_end if self._thorough else off.coupled
        gusty = np.nan_to_num(added / (tolerated * self.share + pushed)) * (self.share > _GUSTY)
        excess = np.where(np.isnan(terms[0].low[:, 0]), np.inf, excess)
        return float(excess[np.isfinite(scale).all(axis=1)].max(initial=0)), float(gusty.max())

    def _stretch(
        self, done: float, terms: list[Form], ends: Any, drift: Any, off: Strays
    ) -> Stretch:
        do, last = self.do, done + self.share

        def states(a: float, b: float) -> list[Form]:
            if a == b == last:
                powers = (self.period * (last - done)) ** np.arange(len(terms))
                value = each(do, lambda *forms: do.weighed(powers, forms), *terms)
                return unstacked(within(_widened(value, off.at_end), *ends))
            times = (
                np.full(do.count, self.period * s) for s in (a - done - 1e-13, b - done + 1e-13)
            )
            t, value = stacked([do.between(*times)] * self.size), terms[-1]
            for term in reversed(terms[:-1]):
                value = each(do, lambda v, t, x: do.add(do.mul(v, t), x), value, t, term)
            return unstacked(within(_widened(value, off.within), *ends))

        return Stretch(done, last, states, terms[0], drift)


def roughly(do: Arithmetic, stretches: list[Stretch]) -> list[Form]:
    """Enclose the runs throughout all these stretches at once."""
    start = stretches[0].start
    moved = [each(do, do.sub, stretch.start, start) for stretch in stretches[1:]]
    moves = np.array(
        [
            stretches[0].drift,
            *(
                s.drift + np.array([x.low, x.high])
                for x, s in zip(moved, stretches[1:], strict=True)
            ),
        ]
    )
    spare = ROUNDING * np.abs(moves).max(axis=(0, 1))
    hull = np.array([moves[:, 0].min(axis=0) - spare, moves[:, 1].max(axis=0) + spare])
    return unstacked(each(do, do.add, start, _spanning(hull)))


def _beside(x: Form, others: list[Form]) -> Form:
    return stacked([*unstacked(x), *others]) if others else x


def _along(deviation: Callable[[Form], Form], over: Form, low: Any, high: Any) -> Any:
    changes = deviation(_spanning(np.concatenate([[over.low, over.high], [low, high]], axis=2)))
    return np.array([changes.low, changes.high])


def _widened(x: Form, error: Any) -> Form:
    error = error + ROUNDING * np.maximum(-x.low, x.high) * (error != 0)
    return Form(x.terms, x.slack + error, x.low - error, x.high + error) if np.any(error) else x


def _swept(terms: list[Form], h: float) -> Any:
    """Bound x_k t^k for t in [0, h], for each k from 1."""
    ends = np.array([(np.minimum(v.low, 0), np.maximum(v.high, 0)) for v in terms])
    return ends * h ** np.arange(1, len(terms) + 1)[:, None, None, None]


def _spanning(ends: Any) -> Form:
    slack = (ends[1] - ends[0]) / 2 + ROUNDING * np.abs(ends).max(axis=0)
    return Form(ends.mean(axis=0)[None], slack, *ends)


def _filled(like: Form, value: float) -> Form:
    level = np.full(like.low.shape, value)
    return Form(level[None], 0 * level, level, level)


def _either(first: Any, a: Form, b: Form) -> Form:
    return a if first.all() else b if not first.any() else Arithmetic.select(first, a, b)


def _with_symbols(do: Arithmetic, x: Form) -> Form:
    """Give each item's slack a symbol."""
    own = np.eye(x.slack.shape[1])[:, None] * x.slack
    terms, do.symbols = np.concatenate([padded(x.terms, do.symbols), own]), do.symbols + len(own)
    return Form(terms, 0 * x.slack, x.low, x.high)
