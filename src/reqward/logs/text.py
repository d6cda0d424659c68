"""Reads the numbers of a CSV log in chunks, however a person or a spreadsheet saved it."""

from __future__ import annotations

import csv
import gzip
import math
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import IO

import numpy as np

from reqward.errors import InputError
from reqward.files import MEGABYTE
from reqward.logs.chunk import ROBOT_CLOCK, Chunk, LogFormat
from reqward.logs.layout import cells_of, find_layout, split

_HEADER_WITHIN = 100  # lines from the top
_LONGEST_LINE = MEGABYTE
_MOST_AT_ONCE = 4 * _LONGEST_LINE  # characters, after which a chunk takes no more lines
_SPARSE_FROM = 3  # of the first rows with an empty cell; fewer are taken for a mistake
_WORDS = {"": math.nan, "true": 1.0, "false": 0.0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_POINTED = re.compile(r"(?<![\w.:])\d*\.\d+(?:[eE][-+]?\d+)?(?![\w.:])")  # but not a date
_MAYBE_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")


@contextmanager
def open_text(path: str | Path, names: Collection[str]) -> Iterator[LogFormat]:
    """Open a CSV file, gzipped or not. `names` are the headings it may have, in lower case."""
    opener: Callable[..., IO[str]] = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as stream:
            yield _Text(_lines(stream, path), path, names)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the file: {cause}.", file=path) from None


def _lines(stream: IO[str], path: str | Path) -> Iterator[str]:
    for number in count(1):
        if not (line := stream.readline(_LONGEST_LINE + 1)):
            return
        if len(line) > _LONGEST_LINE:
            raise InputError("the line is over the limit of 1 MB.", "Is this CSV?", path, number)
        yield line


def _next_lines(lines: Iterator[str], most: int) -> list[str]:
    """Return the next lines, and fewer of them if they are long."""
    taken, room = [], _MOST_AT_ONCE
    for line in islice(lines, most):
        taken.append(line)
        if (room := room - len(line)) < 0:
            break
    return taken


class _Text:
    """A CSV file as a `LogFormat`.

    Its decimal mark may be a point or a comma. A number such as 1,250 or 1.250 is refused unless
    the rest of the file shows that its mark is no thousands separator.
    """

    def __init__(self, lines: Iterator[str], path: str | Path, names: Collection[str]) -> None:
        self._path, top = path, _next_lines(lines, _HEADER_WITHIN)
        if not "".join(top).strip():
            raise InputError("the log is empty.", file=path)
        if "\0" in top[0]:
            raise InputError("the file is not UTF-8 text.", "Save it as CSV in UTF-8.", path)
        layout = find_layout(top, names)
        self.header, self.units, self._separator = layout.header, layout.units, layout.separator
        self.header_line: int | None = layout.line
        self._top, self._line = top[layout.above :], layout.above
        self._text = chain(self._top, lines)
        self._marks: set[str] = set()  # the decimal marks seen so far
        self._clock: int | None = None
        # Spreadsheets that write 1.250,5 separate their cells by semicolons or tabs.
        self._point_is_decimal = self._separator not in ";\t"

    def is_sparse(self, columns: Sequence[int], clock: int) -> bool:
        rows = (cells_of(line, self._separator) for line in self._top if line.strip())
        whole = (row for row in rows if len(row) > max(*columns, clock) and row[clock])
        lacking = sum(not all(row[column] for column in columns) for row in whole)
        return lacking >= _SPARSE_FROM or self.header[clock] == ROBOT_CLOCK

    def read(self, columns: Sequence[int], clock: int | None, cells: int) -> Iterator[Chunk]:
        size, self._clock = max(1, cells // len(self.header)), clock
        columns, ambiguity = [*columns, *([] if clock is None else [clock])], None
        while text := _next_lines(self._text, size):
            if chunk := self._parse_fast(text, columns):
                self._line += len(text)
            else:
                chunk = self._parse_cells(self._rows(text), columns)
            if not self._point_is_decimal:
                numbers = _POINTED.findall("".join(text))
                self._point_is_decimal = not all(map(_MAYBE_THOUSANDS_POINT.fullmatch, numbers))
                ambiguity = ambiguity or (
                    self._ambiguous_point(chunk, columns) if numbers else None
                )
            if chunk.lines:
                yield chunk
        if ambiguity and not self._point_is_decimal:
            raise ambiguity

    def _ambiguous_point(self, chunk: Chunk, columns: Sequence[int]) -> InputError | None:
        """Return the error to raise for this chunk's first point, if none proves to be decimal."""
        for row, line in enumerate(chunk.lines):
            for cell in (
                x for x in map(chunk.cells(row).__getitem__, columns) if _POINTED.search(x)
            ):
                fix = "Save the log with commas between cells, and no thousands separator."
                return self._error(f'"{cell.strip()}" may have a thousands separator.', fix, line)
        return None

    def number(self, cell: str) -> float:
        text = cell.strip().replace("−", "-").casefold()
        return _WORDS[text] if text in _WORDS else float(text.replace(",", "."))

    def _parse_fast(self, text: list[str], columns: Sequence[int]) -> Chunk | None:
        """Parse the lines with `np.loadtxt`, or return None unless all are plain numbers."""
        whole, separator = "".join(text), self._separator
        if set(map(str.count, text, repeat(separator))) != {len(self.header) - 1} or "#" in whole:
            return None
        quoted = whole.split('"')[1::2]
        if whole.isspace() or {separator, "\n", "\r"} & set("".join(quoted)):
            return None
        comma = separator == ";" and "," in whole
        if ("." in whole and (comma or "," in self._marks)) or (comma and "." in self._marks):
            return None
        numbers = [line.replace(",", ".") for line in text] if comma else text
        try:
            values = np.loadtxt(
                numbers, delimiter=separator, usecols=columns, quotechar='"', ndmin=2
            )
        except ValueError:
            return None
        if len(values) < len(text):  # it has skipped empty lines
            return None
        if (values != values.round()).any():
            self._marks.add("," if comma else ".")
        lines = range(self._line + 1, self._line + 1 + len(text))
        return Chunk(values.T, lines, lambda row: cells_of(text[row], separator))

    def _rows(self, text: list[str]) -> Iterator[tuple[list[str], int]]:
        """Yield each row that begins in these lines, with its line. A cell may run on past them."""
        reader, first = split(chain(text, self._text), self._separator), self._line + 1
        while (read := reader.line_num) < len(text):
            try:
                yield next(reader), first + read
            except csv.Error as error:
                cause = f"this is not CSV: {error}."
                raise self._error(cause, "Check the row's quotes.", first + read) from None
        self._line += read

    def _parse_cells(self, rows: Iterable[tuple[list[str], int]], columns: Sequence[int]) -> Chunk:
        """Parse rows cell by cell, with their comments, empty cells, words and dates."""
        kept, width, named = [], len(self.header), len(_trimmed(self.header))
        for row, line in rows:
            if not "".join(row).strip() or _is_comment(row, width):
                continue
            if len(row) < named or "".join(row[width:]).strip():
                fix = "Is it cut short?" if len(row) < width else "Has a number a bare comma?"
                raise self._error(f"the row has {len(row)} cells, not {width}.", fix, line)
            kept.append((row, line))
        cells = [row[column] for row, _ in kept for column in columns]
        sure = self._separator == ";" or "," in self._marks
        sure = sure or any("," in x and not _MAYBE_THOUSANDS.fullmatch(x.strip()) for x in cells)
        values = [[self._cell(row, c, line, sure) for c in columns] for row, line in kept]
        fresh = np.reshape([bool(cell.strip()) for cell in cells], np.shape(values)).T
        return Chunk(np.array(values).T, [x for _, x in kept], lambda row: kept[row][0], fresh)

    def _cell(self, row: list[str], column: int, line: int, decimal_comma: bool) -> float:
        if not (cell := row[column]):
            return math.nan
        fix = "Write one number, with no unit and no thousands separator."
        try:
            value = self.number(cell)
            self._marks |= {mark for mark in ".," if mark in cell}
            if len(self._marks) < 2 and (decimal_comma or "," not in cell):
                return value
            cause, fix = "may have a thousands separator", f"{fix} Use one decimal mark throughout."
        except ValueError:
            cause = "is not a number"
            if column == self._clock:
                with suppress(ValueError):
                    return _seconds(cell.strip())
                cause, fix = (
                    "is not a time",
                    "Write seconds, or ISO 8601 as in 2027-01-02T12:00:00.5.",
                )
        raise self._error(
            f'"{cell[:40]}" in the column "{self.header[column]}" {cause}.', fix, line
        )

    def _error(self, cause: str, fix: str, line: int) -> InputError:
        return InputError(cause, fix, self._path, line)


def _seconds(text: str) -> float:
    """Read an ISO date and time, or a time of day. One without a zone is taken as it stands."""
    moment = datetime.fromisoformat(f"1970-01-01T{text}" if text[2:3] == ":" else text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _is_comment(row: list[str], width: int) -> bool:
    """Whether a row is a comment. A full row that begins with an error such as #DIV/0! is not."""
    return bool(re.match(r"#(\s|$)" if len(row) == width else "#", row[0]))


def _trimmed(row: list[str]) -> list[str]:
    """Return the row without the empty cells at its end."""
    return row[: max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)]
