"""Places a log's rows in time: by their timestamps if they have any, and else one step apart."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.logs.silences import Hole, Intervals

CLOCK_NAMES = ("time", "timestamp", "stamp", "datetime", "elapsed", "seconds", "t")
_UNITS = {"s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
_UNITS |= {"μs": 1e-6, "msec": 1e-3, "usec": 1e-6, "nsec": 1e-9, "seconds": 1, "minutes": 60}
_UNITS |= {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9, "hours": 3600}
_HEADING = re.compile(rf"[_%]*({'|'.join(CLOCK_NAMES)})(?:[ _(\[/]+({'|'.join(_UNITS)})?[)\]]?)?")
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))  # by the size of a time since 1970
_JITTER = 0.3  # of the intervals beside it: a row so near to a step is at it
_FORGIVEN = 0.08  # of a period, at most: 4% of jitter in this row, and 4% in the first
_OTHER_UNIT = 500  # periods between rows, from which the times are surely not in seconds


def find_clock(
    header: Sequence[str], variables: Collection[str], units: Sequence[str] = ()
) -> tuple[int, float] | None:
    """Return the column of times, and the seconds in its unit. A variable's is none. `units`
    is the row below the header, if it has such."""
    taken = {name.casefold() for name in variables if name not in header}
    found = [
        (CLOCK_NAMES.index(match[1]), place, match[2])
        for place, cell in enumerate(header)
        if cell not in variables and cell.casefold() not in taken
        if (match := _HEADING.fullmatch(cell.lower()))
    ]
    if not found:
        return None
    _, place, unit = min(found)
    unit = unit or (units[place].strip("[]()").lower() if units else "")
    if unit.isalpha() and unit not in (*_UNITS, "utc"):
        raise InputError(f'"{unit}" is no unit of time.', f"Write one of: {', '.join(_UNITS)}.")
    return place, _UNITS.get(unit, 1)


def intervals_of(times: Array, before: float, lines: Sequence[int]) -> Array:
    """Return the time from each row's predecessor to it. Each needs a time, and none may fall."""
    for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
        raise InputError("this row has no time.", "Fill it in.", line=lines[row])
    intervals = np.diff(times, prepend=before)
    for row in np.flatnonzero(intervals < 0)[:1].tolist():
        fix = "Sort the rows by time, and give each episode a file of its own."
        raise InputError("the time falls here.", fix, line=lines[row])
    return intervals


class Clock:
    """Times count from the first row. If `stepwise`, each row is one step all the same."""

    def __init__(self, period: float | None, unit: float, stepwise: bool) -> None:
        self._period, self._unit, self._stepwise = period, unit, stepwise or not period
        self._first, self._last, self._rows, self._step = np.nan, np.nan, 0, 0.0
        self._intervals = Intervals()
        self.seconds = np.empty(0)  # of the latest rows
        self.counts_steps = True  # whether the times so far are just 0, 1, 2, ...

    def steps(self, times: Array | None, lines: Sequence[int]) -> Array:
        """Take the next rows, and return the time of each in steps."""
        rows, self._rows = self._rows + np.arange(len(lines), dtype=float), self._rows + len(lines)
        if times is None:
            return rows
        if np.isnan(self._first):
            self._first = self._last = times[0]
            self._unit = next((u for size, u in _EPOCH_UNITS if times[0] > size), self._unit)
        intervals, self._last = intervals_of(times, self._last, lines) * self._unit, times[-1]
        self.seconds = times = (times - self._first) * self._unit
        self._intervals.take(intervals, lines)
        self.counts_steps &= np.array_equal(times, rows)
        if self._stepwise or not self._period:
            return rows
        beside = np.minimum(intervals, np.append(intervals[1:], np.inf)) / self._period
        steps, near = times / self._period, np.minimum(_JITTER * beside, _FORGIVEN)
        steps = np.where(np.abs(steps - steps.round()) <= near + 1e-6, steps.round(), steps)
        steps = np.maximum.accumulate(np.maximum(steps, self._step))  # none passes a later row
        self._step = steps[-1]
        return steps

    def holes(self, least: float, *, by_period: bool) -> Hole | None:
        """Return the silences longer than three median intervals, or three periods if that is less
        or `by_period` is set. None counts that is shorter than `least` seconds."""
        usual = self._intervals.median()
        if not self._stepwise and self._period:
            if usual >= _OTHER_UNIT * self._period:
                raise InputError(
                    f"the rows are {usual:g} s apart, and the task's period is {self._period:g} s.",
                    'Name the unit of the times in their heading, as in "time [ms]".',
                )
            usual = self._period if by_period else min(usual, self._period)
        return self._intervals.holes(usual, least)


def step_before(steps: Array) -> tuple[Any, Any]:
    """Return for each row the one that is a step earlier, or the first, and whether there is none
    near enough."""
    wanted = np.maximum(steps - 1, 0)
    after = np.searchsorted(steps, wanted)
    before = np.maximum(after - 1, 0)
    nearest = np.where(wanted - steps[before] < steps[after] - wanted, before, after)
    return nearest, np.abs(steps[nearest] - wanted) > _JITTER + 1e-9


def sample_before(steps: Array, fresh: Any, otherwise: Any) -> Any:
    """Return for each row the one with a held signal's sample from a step before its latest, or
    `otherwise` if it has none. Going by the row's own time would, under jitter, skip a sample."""
    if not len(samples := np.flatnonzero(fresh)):
        return otherwise
    earlier, missing = step_before(steps[samples])
    latest = np.cumsum(fresh) - 1
    known = (latest >= 0) & ~missing[latest] & (steps - steps[samples[latest]] <= 1 + _JITTER)
    return np.where(known, samples[earlier[latest]], otherwise)
