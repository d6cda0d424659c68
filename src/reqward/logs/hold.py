"""Samples and holds signals that come at their own times, and finds where one goes stale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reqward.errors import InputError
from reqward.logs.chunk import Chunk
from reqward.logs.clock import intervals_of
from reqward.logs.silences import Intervals, Silences


class ZeroOrderHold:
    """A zero-order hold: it gives a row for each time at which some signal arrives.

    Nothing is resampled, so every sample is in some row. Rows begin once every signal has arrived,
    and `early` counts those that were left out before that.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self.early = names, 0
        self._values = np.full(len(names), np.nan)  # the latest of each signal
        self._times = np.full(len(names), np.nan)  # when it came
        self._intervals = [Intervals() for _ in names]
        self._end, self._end_line = -np.inf, 0  # of the whole log, with its other signals
        self._holes: dict[str, Silences] = {}

    def over(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Yield the held rows of these chunks, whose last column is the time."""
        waiting: Chunk | None = None  # rows at the latest time, to which the next may belong
        for chunk in (x for x in chunks if x.lines):
            intervals_of(chunk.values[-1], self._end, chunk.lines)
            self._end, self._end_line = chunk.values[-1, -1], chunk.lines[-1]
            chunk = chunk.only(np.asarray(chunk.arrived[:-1].any(axis=0)))
            chunk = waiting.then(chunk) if waiting else chunk
            latest = chunk.values[-1] == self._end
            latest[: -len(self._names)] = False  # bounds the memory if the clock stands still
            waiting = chunk.only(latest).detached()
            yield from self._held(chunk.only(~latest))
        if waiting:
            yield from self._held(waiting)
        self._finish()

    def _held(self, chunk: Chunk) -> Iterator[Chunk]:
        if not chunk.lines:
            return
        times, values = chunk.values[-1], chunk.values.copy()
        shown = np.append(np.diff(times) > 0, True)  # what arrives together is one row
        started, counts = np.ones_like(shown), chunk.arrived.cumsum(axis=1)
        for signal, intervals in enumerate(self._intervals):
            rows = np.flatnonzero(chunk.arrived[signal])
            samples = np.append(self._values[signal], values[signal, rows])
            moments = np.append(self._times[signal], times[rows])
            between = np.diff(moments)
            intervals.take(np.nan_to_num(between), [chunk.lines[row] for row in rows.tolist()])
            shown[rows[(between == 0) & (rows > 0)] - 1] = True  # unless one would be overwritten
            started &= ~np.isnan(moments[counts[signal]])
            values[signal] = samples[counts[signal]]
            self._values[signal], self._times[signal] = samples[-1], moments[-1]
        self.early += int((shown & ~started).sum())
        held = replace(chunk, values=values).only(shown & started)
        yield replace(held, fresh=np.diff(counts[:, shown & started], prepend=0) > 0)

    def _finish(self) -> None:
        """Find each signal's gaps, including the silence up to the log's end.

        A signal that came only once has no usual interval, and gets the longest of the others'.
        """
        medians = [intervals.median() for intervals in self._intervals]
        for signal, (name, intervals) in enumerate(zip(self._names, self._intervals, strict=True)):
            if np.isnan(self._times[signal]):
                fix = 'Record it, or correct the variable\'s "column".'
                raise InputError(f'the log has no value of "{name}".', fix)
            intervals.take(self._end - self._times[signal : signal + 1], [self._end_line])
            if hole := intervals.holes(medians[signal] or max(medians)):
                self._holes[name] = hole

    @property
    def stale(self) -> list[str]:
        """The signals with a gap, once the log is read."""
        return [*self._holes]

    def holes(self) -> Silences | None:
        """Return the signals' gaps. Those of one message's fields count once."""
        if not (holes := {*self._holes.values()}):
            return None
        return Silences(sum(x.silences for x in holes), min(x.first_line for x in holes))
