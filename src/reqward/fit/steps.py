"""A log's rows, and the steps from one row to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reqward.deploy.estimate import CentredBox, hidden_states, spanned
from reqward.expr.numeric import Array, Indices, Mask
from reqward.expr.tree import name
from reqward.plant.model import Plant

_BLOCKS, _HELD_OUT_EVERY = 20, 5  # of consecutive steps; every fifth is held out
_SAMPLED_TOGETHER = 100  # consecutive steps in a sample, so that the filter has a past


def sensor_noise(plant: Plant) -> CentredBox:
    """Return the declared error of each state's reading.

    As in the guard, there is none if the observation hides a state: the whole state must then be
    given, and counts as exact.
    """
    if hidden_states(plant):
        return spanned([(0.0, 0.0)] * len(plant.state))
    return spanned([plant.sensor_noise[plant.observe.index(name(x))] for x in plant.state])


@dataclass(frozen=True)
class LogRows:
    """The rows of all logs, one log after the other. A missing value is NaN."""

    states: Array  # (row, state)
    actions: Array  # (row, action); of a choice, its value
    follows: Mask  # whether the row is one step after the row before
    files: Sequence[str]
    origins: Indices  # the file of each row
    lines: Indices  # the line of each row

    @cached_property
    def first(self) -> Indices:
        """For each row, the one with which its stretch without a gap begins."""
        return np.maximum.accumulate(np.where(self.follows, 0, np.arange(len(self.follows))))

    @cached_property
    def begins_step(self) -> Mask:
        """Whether each row but the last, and the next, are one step apart and have every state."""
        known = np.asarray(np.isfinite(self.states).all(axis=1))
        return known[:-1] & known[1:] & self.follows[1:]

    def place(self, row: int) -> tuple[str, int]:
        """Return its file and line."""
        return self.files[self.origins[row]], int(self.lines[row])

    def steps(self, lag: int) -> LogSteps:
        """Return every step whose states and action are known. The action that is applied from
        row k to row k + 1 is that of row k - lag."""
        at = np.flatnonzero(self.begins_step)
        at = at[at - lag >= self.first[at]]
        return LogSteps(self, lag, at[np.isfinite(self.actions[at - lag]).all(axis=1)])


@dataclass(frozen=True)
class LogSteps:
    """The steps that begin in the rows `at`, each with the action from `lag` rows earlier.

    `before` and `after` are (step, state), and `actions` is (step, action).
    """

    rows: LogRows
    lag: int
    at: Indices

    def __len__(self) -> int:
        return len(self.at)

    @cached_property
    def before(self) -> Array:
        return self.rows.states[self.at]

    @cached_property
    def after(self) -> Array:
        return self.rows.states[self.at + 1]

    @cached_property
    def actions(self) -> Array:
        return self.rows.actions[self.at - self.lag]

    @cached_property
    def linked(self) -> Mask:
        """Whether each but the last ends in the row where the next begins."""
        return np.asarray(np.diff(self.at) == 1)

    def take(self, chosen: Mask) -> LogSteps:
        return replace(self, at=self.at[chosen])

    def held_out(self) -> Mask:
        """Return which are kept from the fit: every fifth of 20 blocks, the last among them."""
        blocks = np.arange(len(self)) * _BLOCKS // len(self)
        return np.equal((blocks + 1) % _HELD_OUT_EVERY, 0)

    def sample(self, most: int) -> Mask:
        """Return a mask of about `most` steps at most, in evenly spread runs."""
        return np.equal(np.arange(len(self)) // _SAMPLED_TOGETHER % -(-len(self) // most), 0)
