"""Works out totals, durations and deadlines by the times of a log's rows, a chunk at once."""

from __future__ import annotations

import math

import numpy as np

from reqward.expr.history import SNAP
from reqward.expr.numeric import Array, Mask
from reqward.expr.tree import Expr

_HALF = 0.5  # of a step: the least time between pulses, since `prev` stands still in the first


class Scan:
    """One operation of `expr.history`, over rows at any times, carried from chunk to chunk.

    Its arguments begin with rows that it has seen before, and end with so many `fresh` ones. On
    rows that are one step apart it agrees with the recurrence there. All times are in steps, and
    each operation is the method of its name.
    """

    fresh = 0

    def __init__(self, node: Expr) -> None:
        self._node, self._rule = node, getattr(self, f"_{node.op}")
        self._values, self._time = np.empty(0), 0.0
        self._carried = {"total": 0.0, "once": 0.0, "streak": -1.0}.get(node.op, math.inf)

    @property
    def pending(self) -> bool:
        """Whether the latest row leaves a response open."""
        return self._node.op == "waiting" and self._carried < math.inf

    def __call__(self, steps: Array, *args: Array | Mask) -> Array:
        times, *parts = (x[-self.fresh :] for x in np.broadcast_arrays(steps, *args))
        known = self._values[len(self._values) - (len(steps) - self.fresh) :]
        self._values, self._time = np.append(known, self._rule(times, *parts)), times[-1]
        return self._values

    def _total(self, times: Array, values: Array) -> Array:
        """Return the integral so far. Each row counts for the time since the previous one."""
        lengths = np.diff(times, prepend=self._time)
        totals = np.cumsum(np.append(self._carried, np.where(lengths > 0, lengths * values, 0)))[1:]
        self._carried = totals[-1]
        return totals

    def _once(self, _: Array, holds: Mask) -> Array:
        """Return whether it has held in some row so far."""
        seen: Array = np.maximum(np.maximum.accumulate(holds), self._carried)
        self._carried = seen[-1]
        return seen

    def _streak(self, times: Array, holds: Mask) -> Array:
        """Return the time since the last row in which it failed."""
        failed = np.maximum.accumulate(np.where(holds, self._carried, times))
        self._carried = failed[-1]
        return np.asarray(times - failed)

    def _pulse(self, times: Array, holds: Mask, earlier: Array) -> Array:
        """Return 1 in the first of a run of rows that hold, and then once per step.

        Each row's `prev` is from the time `earlier`, so the row shows nothing new until that has
        reached the last pulse.
        """
        pulses = np.zeros(len(times))
        for row in np.flatnonzero(holds).tolist():
            last = self._carried if row == 0 or holds[row - 1] else math.inf
            if last == math.inf or (earlier[row] >= last and times[row] > last + _HALF):
                pulses[row], self._carried = 1, times[row]
        self._carried = self._carried if holds[-1] else math.inf
        return pulses

    def _duration(self, times: Array, holds: Mask) -> Array:
        """Return the time since it began to hold without a break, or 0 where it fails."""
        return np.where(holds, times - self._oldest(times, holds, ~holds), 0.0)

    def _waiting(self, times: Array, answers: Mask, triggers: Mask) -> Array:
        """Return a count of the time since the oldest open trigger, or 0 if there is none.

        It is above the allowed steps exactly where the response is late, even in a row that
        answers.
        """
        allowed, gone = self._node.number, times - self._oldest(times, triggers, answers)
        late = np.where(answers, gone > allowed + SNAP, gone >= allowed - SNAP)
        count = np.clip(gone + 1, 0, math.floor(allowed)) * ~answers
        return np.where(late, np.maximum(gone, math.floor(allowed)) + 1, count)

    def _oldest(self, times: Array, opens: Mask, closes: Mask) -> Array:
        """Return for each row the time of the oldest trigger that is open, or infinity.

        That is the first row that `opens`, since the last earlier one that `closes`.
        """
        rows = np.arange(len(times))
        since = np.append(0, np.maximum.accumulate((rows + 1) * closes)[:-1])
        first = np.minimum.accumulate(np.where(opens, rows, len(rows))[::-1])[::-1][since]
        oldest = np.where(first <= rows, times[np.minimum(first, rows)], math.inf)
        oldest = np.where(since == 0, np.minimum(oldest, self._carried), oldest)
        self._carried = math.inf if closes[-1] else oldest[-1]
        return oldest
