"""Draws the starts and the disturbances of episodes, with a leaning to the hard ones."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.episodes import Scenarios
from reqward.loop.program import Loop

_RETIMED = 0.75  # the share of nearby scenarios, where references stay, that differ only in timing


class Sampler:
    """Of a `loop`'s episodes. `start` and `noise` are boxes, as (item, low or high)."""

    def __init__(self, start: Array, loop: Loop, horizon: int, rng: np.random.Generator) -> None:
        self.start, self.noise, self.horizon, self.rng = start, loop.noise, horizon, rng
        self._gusts, self._pieces = loop.gusts, loop.pieces
        self._holds = [*loop.plant.references.values()] if loop.plant.draws else []

    def evenly(self, count: int) -> Scenarios:
        shapes = (len(self.start), count), (self.horizon, len(self.noise), count)
        boxes = zip((self.start, self.noise), shapes, strict=True)
        return Scenarios(*(self.rng.uniform(box[:, :1], box[:, 1:], shape) for box, shape in boxes))

    def extremes(self, count: int, boxes: Array | None = None) -> Scenarios:
        """Return starts in the start set, or in `boxes` within it: corners first, and many on
        faces. Disturbances are at their ends, and most last a while, which does more harm than
        flickering."""
        rng, size, horizon = self.rng, len(self.start), self.horizon
        shares = rng.random((size, count))
        shares = np.where(rng.random(shares.shape) < rng.random(count), shares.round(), shares)
        wide, most = np.flatnonzero(self.start[:, 0] < self.start[:, 1]), count // 2
        if 2 ** len(wide) <= most:
            corners = np.array([*itertools.product((0, 1), repeat=len(wide))]).T
        else:
            corners = rng.integers(2, size=(len(wide), most))
        shares[wide, : corners.shape[1]] = corners
        boxes = self.start[None] if boxes is None else boxes
        low, high = boxes[rng.integers(len(boxes), size=count)].T
        starts = np.where(shares == 1, high, np.minimum(low + shares * (high - low), high))
        if not len(self.noise):
            return Scenarios(starts, np.zeros((horizon, 0, count)))
        sides = rng.integers(2, size=(horizon, len(self.noise), count))
        held = np.arange(horizon)[:, None] // (2 * horizon) ** rng.random(count)
        sides = np.take_along_axis(sides, held.astype(int)[:, None], axis=0)
        if gusts := (self._gusts.stop - self._gusts.start) // self._pieces:
            sides[:, self._gusts] = self._waves(gusts, count)
        return Scenarios(starts, np.where(sides, self.noise[:, 1:], self.noise[:, :1]))

    def restless(self, count: int, boxes: Array | None = None) -> Scenarios:
        """Return `extremes`, but in half of them each reference goes back and forth between its
        ends, mostly as soon as it may. That winds up slow states, and makes the loop ring."""
        rng, scenarios = self.rng, self.extremes(count, boxes)
        half = count // 2
        for place, holds in enumerate(self._holds, self._gusts.stop):
            shape = self.horizon // holds + 2, half
            waits = rng.geometric(self.horizon ** -(rng.random(half) ** 2), shape) - 1
            stays = holds + np.where(rng.random(half) < 0.5, waits, waits[0])
            stays[0] = stays[0] * rng.random(half) ** 2  # the first jump need not wait
            jumps = np.zeros((self.horizon + 1, half), int)
            jumps[stays.cumsum(axis=0).clip(max=self.horizon), np.arange(half)] = 1
            sides = (jumps[:-1].cumsum(axis=0) + rng.integers(2, size=half)) % 2
            scenarios.disturbances[:, place, count - half :] = self.noise[place, sides]
        return scenarios

    def _waves(self, gusts: int, count: int) -> Any:
        """Return square waves of any length, as (step, gust and piece, episode). One that is in
        time with the loop's own swing does most harm."""
        rng, pieces = self.rng, self.horizon * self._pieces
        halves = (2 * pieces) ** rng.random((gusts, count))
        halves = np.where(rng.random(count) < 0.5, halves.round(), halves)
        offsets = rng.integers(2, size=halves.shape) + rng.random(halves.shape) * (
            rng.random(count) < 0.5
        )
        sides = (np.arange(pieces)[:, None, None] / halves + offsets).astype(int) % 2
        return (
            sides.reshape(self.horizon, -1, gusts, count)
            .swapaxes(1, 2)
            .reshape(self.horizon, -1, count)
        )

    def near(self, scenarios: Scenarios, reach: Array) -> Scenarios:
        """Move most numbers of each scenario at random, by about its `reach` times their range."""

        def moved(values: Array, box: Array) -> Array:
            moves = self.rng.normal(size=values.shape) * (self.rng.random(values.shape) < 0.6)
            return np.clip(values + moves * reach * np.diff(box), box[:, :1], box[:, 1:])

        near = Scenarios(*map(moved, scenarios, (self.start, self.noise)))
        if max(self._holds, default=1) > 1:
            # The least change of a draw is a jump, which puts off the next. So in most of them
            # only the times change.
            whole = self.rng.random(scenarios.size) < _RETIMED
            near.disturbances[..., whole] = self._retimed(scenarios.disturbances[..., whole])
        return near

    def _retimed(self, values: Array) -> Array:
        """Shift the rest of each course (step, item, episode) in time, from a random step on."""
        rng, shape = self.rng, values.shape[1:]
        steps = np.arange(self.horizon)[:, None, None]
        shifts = rng.geometric(0.3, shape) * rng.integers(-1, 2, shape)
        sources = steps + shifts * (steps >= rng.integers(-1, self.horizon, shape))
        return np.take_along_axis(values, sources.clip(0, self.horizon - 1), axis=0)

    def along(self, scenarios: Scenarios, gradient: Scenarios, reach: float) -> Scenarios:
        """Move each number by `reach` times its range, the way in which its derivative points."""
        parts = zip(scenarios, gradient, (self.start, self.noise), strict=True)
        return Scenarios(
            *(np.clip(x + reach * np.sign(d) * np.diff(b), b[:, :1], b[:, 1:]) for x, d, b in parts)
        )
