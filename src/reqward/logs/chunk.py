"""What every kind of log is read as: named columns, some rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from reqward.expr.numeric import Array, Mask

ROBOT_CLOCK = "__time"  # PlotJuggler's heading, which a bag's times get too


@dataclass(frozen=True)
class Chunk:
    """Some consecutive rows of a log."""

    values: Array  # (column, row); NaN for an empty cell
    lines: Sequence[int]  # of each row in its file; in a bag, the message's number among those read
    cells: Callable[[int], list[str]]  # gives the text of one row
    fresh: Mask | None = None  # (column, row): whether the value arrived there; None if all did

    @property
    def arrived(self) -> Mask:
        return np.ones(self.values.shape, bool) if self.fresh is None else self.fresh

    def only(self, chosen: Mask) -> Chunk:
        """Return the rows for which this is true."""
        rows = np.flatnonzero(chosen).tolist()
        lines, fresh = [self.lines[row] for row in rows], self.arrived[:, chosen]
        return Chunk(self.values[:, chosen], lines, lambda row: self.cells(rows[row]), fresh)

    def then(self, later: Chunk) -> Chunk:
        """Return these rows, followed by those."""
        count = len(self.lines)
        return Chunk(
            np.hstack([self.values, later.values]),
            [*self.lines, *later.lines],
            lambda row: self.cells(row) if row < count else later.cells(row - count),
            np.hstack([self.arrived, later.arrived]),
        )

    def detached(self) -> Chunk:
        """Return the same rows, which no longer keep the chunks that they came from in memory."""
        return replace(self, cells=[*map(self.cells, range(len(self.lines)))].__getitem__)


class LogFormat(Protocol):
    """An open log of one format. `units` has a cell for each of the `header`, or is empty."""

    header: list[str]
    units: list[str]
    header_line: int | None

    def is_sparse(self, columns: Sequence[int], clock: int) -> bool:
        """Whether each of these columns has values at times of its own."""

    def read(self, columns: Sequence[int], clock: int | None, cells: int) -> Iterator[Chunk]:
        """Yield about so many `cells` at a time. The `clock`, if any, follows the `columns`."""

    def number(self, cell: str) -> float:
        """Return a cell's value, or raise ValueError."""
