"""Opens any kind of log as one table, in which every row has a value of every signal."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from reqward.errors import InputError, located
from reqward.expr.numeric import Mask
from reqward.logs.bag import is_bag, open_bag
from reqward.logs.chunk import Chunk, LogFormat
from reqward.logs.hold import ZeroOrderHold
from reqward.logs.text import open_text

__all__ = ["Chunk", "LogTable", "find_column", "open_table"]

CHUNK_CELLS = 20_000  # about the most that are in memory at once


def find_column(header: Sequence[str], wanted: str) -> int | None:
    """Return the position of the column of this name, in any letter case if none has it exactly."""
    for spell in (str, str.casefold):
        found = [i for i, cell in enumerate(header) if spell(cell) == spell(wanted)]
        if len(found) > 1:
            raise InputError(f'there are {len(found)} columns named "{wanted}".', "Rename one.")
        if found:
            return found[0]
    return None


@contextmanager
def open_table(path: str | Path, names: Collection[str]) -> Iterator[LogTable]:
    """Open a CSV file or a bag. `names` are the headings that it may have, in lower case."""
    with located(path), (open_bag if is_bag(path) else open_text)(path, names) as source:
        yield LogTable(source)


class LogTable:
    """An open log. `gaps` counts the empty rows that were left out; `first_gap` is a line."""

    def __init__(self, source: LogFormat) -> None:
        self._source, self.number = source, source.number
        self.header, self.units, self.header_line = source.header, source.units, source.header_line
        self.gaps, self.first_gap = 0, 0
        self.hold: ZeroOrderHold | None = None  # if the signals come at their own times

    def chunks(
        self,
        columns: Sequence[int],
        clock: int | None,
        alarm: int | None,
        *,
        stepwise: bool = False,
    ) -> Iterator[Chunk]:
        """Yield the values of the `columns`, followed by the times in the column `clock`, if any.

        A row with text in the column `alarm` and nothing in the `columns` is a gap. Sparse signals
        are held, unless the rows are `stepwise`, and a row in which a held one is NaN is a gap too.
        """
        chunks = self._source.read(columns, clock, CHUNK_CELLS)
        if alarm is not None:
            chunks = self._without_alarms(chunks, len(columns), alarm)
        timed = bool(columns) and not stepwise
        if timed and clock is not None and self._source.is_sparse(columns, clock):
            self.hold = ZeroOrderHold([self.header[column] for column in columns])
            held = self.hold.over(chunks)
            chunks = (self._without(x, np.isnan(x.values).max(axis=0)) for x in held)
        return (chunk for chunk in chunks if chunk.lines)

    def _without_alarms(self, chunks: Iterator[Chunk], count: int, alarm: int) -> Iterator[Chunk]:
        for chunk in chunks:
            gaps = np.zeros(len(chunk.lines), bool)
            if chunk.fresh is not None:
                for row in np.flatnonzero(~chunk.fresh[:count].any(axis=0)).tolist():
                    gaps[row] = bool(chunk.cells(row)[alarm])
            yield self._without(chunk, gaps)

    def _without(self, chunk: Chunk, gaps: Mask) -> Chunk:
        if not gaps.any():
            return chunk
        self.gaps += int(gaps.sum())
        self.first_gap = self.first_gap or chunk.lines[int(gaps.argmax())]
        return chunk.only(~gaps)
