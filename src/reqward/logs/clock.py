"""Places a log's rows in time: by their timestamps if they have any, and else one step apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array

CLOCK_NAMES = ("time", "timestamp", "stamp", "datetime", "elapsed", "seconds", "t")
_UNITS = {"s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}
_HEADING = re.compile(rf"[_%]*({'|'.join(CLOCK_NAMES)})(?:[ _(\[/]+({'|'.join(_UNITS)})?[)\]]?)?")
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))  # by the size of a time since 1970
_SILENCE = 3.0  # usual intervals, beyond which a silence is a gap
_JITTER = 0.3  # of the intervals beside it: a row so near to a step is at it
_FORGIVEN = 0.08  # of a period, at most: 4% of jitter in this row, and 4% in the first
_OTHER_UNIT = 500  # periods between rows, from which the times are surely not in seconds
_DIGITS = 3  # to which intervals are tallied, so that memory stays flat


class Hole(NamedTuple):
    silences: int
    first_line: int  # of the row that ends the first


def find_clock(header: Sequence[str], variables: Collection[str]) -> tuple[int, float] | None:
    """Return the column of times, and the seconds in its unit. A variable's is none."""
    taken = {name.casefold() for name in variables if name not in header}
    found = [
        (CLOCK_NAMES.index(match[1]), place, _UNITS.get(match[2], 1))
        for place, cell in enumerate(header)
        if cell not in variables and cell.casefold() not in taken
        if (match := _HEADING.fullmatch(cell.lower()))
    ]
    return min(found)[1:] if found else None


class Clock:
    """Times count from the first row. If `stepwise`, each row is one step all the same."""

    def __init__(self, period: float | None, unit: float, stepwise: bool) -> None:
        self._period, self._unit, self._stepwise = period, unit, stepwise or not period
        self._first, self._last, self._rows = np.nan, 0.0, 0
        self._intervals, self._lines = Counter[float](), dict[float, int]()
        self.counts_steps = True  # whether the times so far are just 0, 1, 2, ...

    def steps(self, times: Array | None, lines: Sequence[int]) -> Array:
        """Take the next rows, and return the time of each in steps."""
        rows, self._rows = self._rows + np.arange(len(lines), dtype=float), self._rows + len(lines)
        if times is None:
            return rows
        for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
            raise InputError("this row has no time.", "Fill it in.", line=lines[row])
        if np.isnan(self._first):
            self._first = times[0]
            self._unit = next((u for size, u in _EPOCH_UNITS if times[0] > size), self._unit)
        times = (times - self._first) * self._unit
        intervals, self._last = np.diff(times, prepend=self._last), times[-1]
        for row in np.flatnonzero(intervals < 0)[:1].tolist():
            fix = "Sort the rows by time, and give each episode a file of its own."
            raise InputError("the time falls here.", fix, line=lines[row])
        self._tally(intervals, lines)
        self.counts_steps &= np.array_equal(times, rows)
        if self._stepwise or not self._period:
            return rows
        beside = np.minimum(intervals, np.append(intervals[1:], np.inf)) / self._period
        steps, near = times / self._period, np.minimum(_JITTER * beside, _FORGIVEN)
        return np.where(np.abs(steps - steps.round()) <= near + 1e-6, steps.round(), steps)

    def _tally(self, intervals: Array, lines: Sequence[int]) -> None:
        rows = np.flatnonzero(intervals)
        scales = 10 ** (np.floor(np.log10(intervals[rows])) - _DIGITS + 1)
        rounded = (intervals[rows] / scales).round() * scales
        found = np.unique(rounded, return_index=True, return_counts=True)
        for interval, first, count in zip(*(part.tolist() for part in found), strict=True):
            self._intervals[interval] += count
            self._lines.setdefault(interval, lines[rows[first]])

    def holes(self, least: float = 0.0) -> Hole | None:
        """Return the silences longer than three median intervals, or three periods if that is less.
        None counts that is shorter than `least` seconds."""
        if not self._intervals:
            return None
        intervals = np.array(sorted(self._intervals))
        passed = np.cumsum([self._intervals[interval] for interval in intervals])
        usual = intervals[np.searchsorted(passed, passed[-1] / 2)]
        if not self._stepwise and self._period:
            if usual >= _OTHER_UNIT * self._period:
                raise InputError(
                    f"the rows are {usual:g} s apart, and the task's period is {self._period:g} s.",
                    'Name the unit of the times in their heading, as in "time [ms]".',
                )
            usual = min(usual, self._period)
        long = intervals[intervals > max(_SILENCE * usual * (1 + 10.0 ** (1 - _DIGITS)), least)]
        if not len(long):
            return None
        return Hole(sum(self._intervals[x] for x in long), min(self._lines[x] for x in long))


def step_before(steps: Array) -> tuple[Any, Any]:
    """Return for each row the one that is a step earlier, or the first, and whether there is none
    near enough."""
    wanted = np.maximum(steps - 1, 0)
    after = np.searchsorted(steps, wanted)
    before = np.maximum(after - 1, 0)
    nearest = np.where(wanted - steps[before] < steps[after] - wanted, before, after)
    return nearest, np.abs(steps[nearest] - wanted) > _JITTER + 1e-9
