"""Finds the long silences among a signal's intervals, in memory that does not grow with the log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array

_SILENCE = 3.0  # usual intervals, beyond which a silence is a gap
_DIGITS = 3  # significant digits to which intervals are rounded and tallied


class Silences(NamedTuple):
    """How many long silences there are, and where the first is."""

    silences: int
    first_line: int  # of the row that ends the first


class Intervals:
    """A histogram of the intervals between a signal's samples."""

    def __init__(self) -> None:
        self._counts, self._lines = Counter[float](), dict[float, int]()

    def take(self, intervals: Array, lines: Sequence[int]) -> None:
        """Tally intervals, with the line that ends each. Those of 0 do not count."""
        rows = np.flatnonzero(intervals)
        scales = 10 ** (np.floor(np.log10(intervals[rows])) - _DIGITS + 1)
        rounded = (intervals[rows] / scales).round() * scales
        found = np.unique(rounded, return_index=True, return_counts=True)
        for interval, first, count in zip(*(part.tolist() for part in found), strict=True):
            self._counts[interval] += count
            self._lines.setdefault(interval, lines[rows[first]])

    def median(self) -> float:
        """Return the lower median, or 0 if there is no interval."""
        if not self._counts:
            return 0.0
        intervals = sorted(self._counts)
        passed = np.cumsum([self._counts[interval] for interval in intervals])
        return intervals[int(np.searchsorted(passed, passed[-1] / 2))]

    def holes(self, usual: float, least: float = 0.0) -> Silences | None:
        """Return the silences longer than three `usual` intervals, and than `least`."""
        limit = max(_SILENCE * usual * (1 + 10.0 ** (1 - _DIGITS)), least)
        if not (long := [interval for interval in self._counts if interval > limit]):
            return None
        return Silences(sum(self._counts[x] for x in long), min(self._lines[x] for x in long))
