"""Samples the starts and disturbances of episodes, with a bias to those most likely to fail."""

from __future__ import annotations

import itertools

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.loop.episodes import Scenarios
from reqward.loop.program import Loop

# These are tuned heuristics of a search, with no bearing on soundness.
_MUTATED = 0.6  # the share of a scenario's numbers that `near` moves
_RETIMED = 0.75  # the share of nearby scenarios, with held references, that differ only in timing
_SHIFT_RATE = 0.3  # of the geometric distribution of such a shift, in steps


class Sampler:
    """Draws a loop's scenarios. `start` and `noise` are boxes, as (item, low or high)."""

    def __init__(self, start: Array, loop: Loop, horizon: int, rng: np.random.Generator) -> None:
        self.start, self.noise, self.horizon, self.rng = start, loop.noise, horizon, rng
        self._disturbance_slice, self._pieces = loop.disturbance_slice, loop.pieces
        self._holds = [*loop.plant.references.values()] if loop.plant.draws else []

    def evenly(self, count: int) -> Scenarios:
        """Draw every start and disturbance uniformly."""
        shapes = (len(self.start), count), (self.horizon, len(self.noise), count)
        boxes = zip((self.start, self.noise), shapes, strict=True)
        return Scenarios(*(self.rng.uniform(box[:, :1], box[:, 1:], shape) for box, shape in boxes))

    def extremes(self, count: int, boxes: Array | None = None) -> Scenarios:
        """Draw starts in the start set, or in `boxes` (box, item, low or high) within it.

        Corners come first, and many of the rest lie on faces. Disturbances are bang-bang: each is
        at an end of its range, and most stay there a while, which does more harm than flickering.
        """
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
        if (
            disturbances := (self._disturbance_slice.stop - self._disturbance_slice.start)
            // self._pieces
        ):
            sides[:, self._disturbance_slice] = self._square_waves(disturbances, count)
        return Scenarios(starts, np.where(sides, self.noise[:, 1:], self.noise[:, :1]))

    def with_reference_jumps(self, count: int, boxes: Array | None = None) -> Scenarios:
        """Return `extremes`, in half of which each reference alternates between the ends of its
        range, mostly as soon as it may. That winds up slow states, and excites oscillation."""
        rng, scenarios = self.rng, self.extremes(count, boxes)
        half = count // 2
        for place, holds in enumerate(self._holds, self._disturbance_slice.stop):
            shape = self.horizon // holds + 2, half
            waits = rng.geometric(self.horizon ** -(rng.random(half) ** 2), shape) - 1
            stays = holds + np.where(rng.random(half) < 0.5, waits, waits[0])
            stays[0] = stays[0] * rng.random(half) ** 2  # the first jump need not wait
            jumps = np.zeros((self.horizon + 1, half), int)
            jumps[stays.cumsum(axis=0).clip(max=self.horizon), np.arange(half)] = 1
            sides = (jumps[:-1].cumsum(axis=0) + rng.integers(2, size=half)) % 2
            scenarios.disturbances[:, place, count - half :] = self.noise[place, sides]
        return scenarios

    def _square_waves(self, disturbances: int, count: int) -> Indices:
        """Return square waves of 0 and 1 with log-uniform periods, as (step, disturbance and piece,
        episode). One at the loop's resonance does most harm."""
        rng, pieces = self.rng, self.horizon * self._pieces
        half_periods = (2 * pieces) ** rng.random((disturbances, count))
        half_periods = np.where(rng.random(count) < 0.5, half_periods.round(), half_periods)
        offsets = rng.integers(2, size=half_periods.shape) + rng.random(half_periods.shape) * (
            rng.random(count) < 0.5
        )
        sides = (np.arange(pieces)[:, None, None] / half_periods + offsets).astype(int) % 2
        by_step = sides.reshape(self.horizon, -1, disturbances, count).swapaxes(1, 2)
        return np.asarray(by_step.reshape(self.horizon, -1, count))

    def near(self, scenarios: Scenarios, reach: Array) -> Scenarios:
        """Move most numbers of each scenario at random, by about its `reach` times their range."""

        def moved(values: Array, box: Array) -> Array:
            moves = self.rng.normal(size=values.shape) * (self.rng.random(values.shape) < _MUTATED)
            return np.clip(values + moves * reach * np.diff(box), box[:, :1], box[:, 1:])

        near = Scenarios(*map(moved, scenarios, (self.start, self.noise)))
        if max(self._holds, default=1) > 1:
            # Any change of a reference's draw is a jump, which delays the next one. So most
            # scenarios keep their values, and change only their timing.
            whole = self.rng.random(scenarios.size) < _RETIMED
            near.disturbances[..., whole] = self._retimed(scenarios.disturbances[..., whole])
        return near

    def _retimed(self, values: Array) -> Array:
        """Shift the rest of each course (step, item, episode) in time, from a random step on."""
        rng, shape = self.rng, values.shape[1:]
        steps = np.arange(self.horizon)[:, None, None]
        shifts = rng.geometric(_SHIFT_RATE, shape) * rng.integers(-1, 2, shape)
        sources = steps + shifts * (steps >= rng.integers(-1, self.horizon, shape))
        return np.take_along_axis(values, sources.clip(0, self.horizon - 1), axis=0)

    def along(self, scenarios: Scenarios, gradient: Scenarios, reach: float) -> Scenarios:
        """Take a signed-gradient step of `reach` times each range, and clip it to the range."""
        parts = zip(scenarios, gradient, (self.start, self.noise), strict=True)
        return Scenarios(
            *(np.clip(x + reach * np.sign(d) * np.diff(b), b[:, :1], b[:, 1:]) for x, d, b in parts)
        )
