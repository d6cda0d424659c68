"""Places a log's rows in time: by their timestamps if they have any, and else one step apart."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices, Mask
from reqward.logs.silences import Intervals, Silences

CLOCK_NAMES = ("time", "timestamp", "stamp", "datetime", "elapsed", "seconds", "t")
_UNITS = {"s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
_UNITS |= {"μs": 1e-6, "msec": 1e-3, "usec": 1e-6, "nsec": 1e-9, "seconds": 1, "minutes": 60}
_UNITS |= {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9, "hours": 3600}
_HEADING = re.compile(rf"[_%]*({'|'.join(CLOCK_NAMES)})(?:[ _(\[/]+({'|'.join(_UNITS)})?[)\]]?)?")
# A first time above each size counts from 1970, in the unit beside it.
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
# A row that is near a whole step is snapped to it. It may be off by the lesser of these.
_JITTER = 0.3  # of the intervals beside it
_FORGIVEN = 0.08  # of a period: 4% of jitter in this row, and 4% in the first
_SNAP_ROUNDING, _STEP_ROUNDING = 1e-6, 1e-9  # of a step, for the rounding of the times
_OTHER_UNIT = 500  # periods between rows, from which the times are surely not in seconds


def find_clock(
    header: Sequence[str], variables: Collection[str], units: Sequence[str] = ()
) -> tuple[int, float] | None:
    """Return the position of the column of times and the seconds in its unit, or None.

    A column that belongs to one of the `variables` is never the clock. `units` is the row below the
    header, if there is one.
    """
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
    """Return the time since the previous row, for each row. Refuse a missing or falling time."""
    for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
        raise InputError("this row has no time.", "Fill it in.", line=lines[row])
    intervals = np.diff(times, prepend=before)
    for row in np.flatnonzero(intervals < 0)[:1].tolist():
        fix = "Sort the rows by time, and give each episode a file of its own."
        raise InputError("the time falls here.", fix, line=lines[row])
    return intervals


class Clock:
    """Converts times to steps since the first row. If `stepwise`, each row is one step anyway."""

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
        steps = np.where(
            np.abs(steps - steps.round()) <= near + _SNAP_ROUNDING, steps.round(), steps
        )
        steps = np.maximum.accumulate(np.maximum(steps, self._step))  # none passes a later row
        self._step = steps[-1]
        return steps

    def holes(self, least: float, *, by_period: bool) -> Silences | None:
        """Return the silences longer than three usual intervals, and than `least` seconds.

        The usual interval is the median, or the period if that is less or `by_period` is set.
        """
        usual = self._intervals.median()
        if not self._stepwise and self._period:
            if usual >= _OTHER_UNIT * self._period:
                raise InputError(
                    f"the rows are {usual:g} s apart, and the task's period is {self._period:g} s.",
                    'Name the unit of the times in their heading, as in "time [ms]".',
                )
            usual = self._period if by_period else min(usual, self._period)
        return self._intervals.holes(usual, least)


def step_before(steps: Array) -> tuple[Indices, Mask]:
    """Return for each row the row nearest to one step earlier, and whether it is too far off.

    `steps` has the rows' times. Within the first step, the earlier row is the first.
    """
    wanted = np.maximum(steps - 1, 0)
    after = np.searchsorted(steps, wanted)
    before = np.maximum(after - 1, 0)
    nearest = np.where(wanted - steps[before] < steps[after] - wanted, before, after)
    return nearest, np.abs(steps[nearest] - wanted) > _JITTER + _STEP_ROUNDING


def sample_before(steps: Array, fresh: Mask, otherwise: Indices) -> Indices:
    """Return for each row the row of a held signal's sample one step before its latest sample.

    `fresh` marks the rows with a sample, and `otherwise` is used where there is no such row. Going
    back from the row's own time would, under jitter, skip a sample.
    """
    if not len(samples := np.flatnonzero(fresh)):
        return otherwise
    earlier, missing = step_before(steps[samples])
    latest = np.cumsum(fresh) - 1
    known = (latest >= 0) & ~missing[latest] & (steps - steps[samples[latest]] <= 1 + _JITTER)
    return np.where(known, samples[earlier[latest]], otherwise)
