"""Encloses an ode's runs over one period, choosing the order and the length of each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from reqward.expr.affine import Affine
from reqward.expr.numeric import Array
from reqward.expr.sets import Value
from reqward.plant.model import Plant
from reqward.verify.loop.taylor import Segment, Taylor
from reqward.verify.loop.zonotope import Zonotope

_LOW, _HIGH = 3, 5  # the low order serves until a smooth step has to be shortened
_TICKS = 4096  # per period; every step is a power of two of them
_ROUGH_TICKS = _TICKS // 16  # shorter steps gain little across a kink or jump, or on a wide set
_TOLERANCE = 4e-3  # of a set's radius, per period
_LEAST_RADIUS = 3e-5  # of its size: thinner sets get no shorter steps


class Flow:
    def __init__(self, plant: Plant) -> None:
        assert plant.period
        self._period, self._size = plant.period, len(plant.state)
        self._of_order = cache(partial(Taylor, plant))
        self._taylor, self._ticks = self._of_order(_LOW), _TICKS

    def advance(
        self,
        true: Sequence[Affine],
        action: Sequence[Value],
        watch: Callable[[Segment], None],
        deadline: float,
    ) -> list[Affine]:
        """Return the states after one period: NaN for a member that cannot be enclosed."""
        held, symbols = self._taylor.held(true, action)[0], true[0].symbols
        states, done = list(true[: self._size]), 0
        symbols.switches = None  # a state may cross over at any moment
        while done < _TICKS:
            symbols.lumped = True
            segment = self._segment(states, held, done) if time.monotonic() < deadline else None
            symbols.lumped, used = False, symbols.used
            if not segment:
                return [x.constant(np.nan) for x in states]
            watch(segment)
            symbols.used = used
            states, done = segment.end(), round(segment.last * _TICKS)
        return states

    def _segment(self, states: list[Affine], held: Any, done: int) -> Segment | None:
        """Take the longest step that suits most members, if any is still enclosed."""
        start = self._taylor.start(states, held)
        if not (alive := np.isfinite(start.slack[:, : 2 * self._size]).all(axis=1)).any():
            return None
        while True:
            ticks = min(self._ticks, done & -done or _TICKS)
            h = self._period * (ticks / _TICKS)
            series, drift, orders = self._taylor.enclose(states, held, start, h)
            excess = np.sort(self._excess(start, series, orders, ticks)[alive])[alive.sum() // 2]
            if excess <= 1 or ticks == 1:
                break
            if self._taylor.order == _LOW and np.mean(orders[alive] == _LOW) > 0.5:
                self._taylor = self._of_order(_HIGH)
                start = self._taylor.start(states, held)
            else:
                self._ticks = ticks // 2
        if np.all(orders[alive] < _LOW):
            self._taylor = self._of_order(_LOW)
        if excess < 2.0 ** -orders[alive].max() and ticks == self._ticks:
            self._ticks = min(2 * ticks, _TICKS)
        return Segment(done / _TICKS, (done + ticks) / _TICKS, h, states[0].symbols, series, drift)

    def _excess(self, start: Zonotope, series: Zonotope, orders: Any, ticks: int) -> Array:
        """Return each member's remainder, as a multiple of what is tolerated."""
        share, shape = ticks / _TICKS, (len(orders), -1, self._size)
        error = series.slack.reshape(shape)[np.arange(len(orders)), orders]
        error = error * (self._period * share) ** orders[:, None]
        low, high = start.low[:, : self._size], start.high[:, : self._size]
        scale = (high - low) / 2 + _LEAST_RADIUS * np.maximum(-low, high) + 1e-12
        scale += 0.05 * scale.max(axis=1, keepdims=True)
        # The rates' own error stays however short the step. At order 1 it is in the remainder.
        rates, rough = slice(self._size, 2 * self._size), orders[:, None] < self._taylor.order
        unavoidable = (
            start.slack[:, rates] * self._period * np.where(orders[:, None] == 1, 1.2, 0.1)
        )
        tolerated = (_TOLERANCE * np.where(rough, 5, 1) * scale + unavoidable) * share
        excess = (error / tolerated).max(axis=1)
        if ticks <= _ROUGH_TICKS:
            size = np.maximum(-start.low[:, rates], start.high[:, rates]).max(axis=1)
            wide = start.slack[:, rates].max(axis=1) > 0.25 * size
            excess = np.where(rough[:, 0], np.minimum(excess, 1), excess)
            excess = np.where(wide, np.fmin(excess, 1), excess)
        return np.where(np.isnan(excess), np.inf, excess)
