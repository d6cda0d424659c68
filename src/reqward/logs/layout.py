"""Finds a CSV file's separator, its header and the row of units below that."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _csv import Reader

_LONGEST_CELL = 80  # characters that are kept of a line that is not CSV
_SEPARATORS = ",;\t| "
_SNIFFED = 1000  # characters of a line; the sniffer's time grows with their square
_UNIT = re.compile(r"[\[(]?(?:[-%°1]?[\])]?|(?:1/|[%°])?[^\W\d].{0,24})")
_NO_UNIT = re.compile(r"1|true|false|nan|inf(inity)?|n/?a|null|none|err(or)?", re.IGNORECASE)


class CsvLayout(NamedTuple):
    header: list[str]
    line: int  # of the header
    separator: str
    units: list[str]
    above: int  # how many lines precede the values


def find_layout(top: Sequence[str], names: Collection[str]) -> CsvLayout:
    """Return the layout of a file whose first lines are `top`.

    The header is the line with the most of the `names`. Among equals, it is the first that is as
    wide as the line below.
    """
    filled = [(number, line) for number, line in enumerate(top, 1) if line.strip()]
    pairs = [*zip(filled, [*filled[1:], filled[-1]], strict=True)]
    named = [pair for pair in pairs if any(name in pair[0][1].casefold() for name in names)]
    guesses = []
    for (number, line), (next_number, next_line) in named or pairs:
        separator = _separator(line, next_line, names)
        header, below = cells_of(line, separator), cells_of(next_line, separator)
        layout = CsvLayout(header, number, separator, [], number)
        if next_number > number and _are_units(below, header, names):
            layout = layout._replace(units=below, above=next_number)
        guesses.append(((_known(header, names), len(header) == len(below), -number), layout))
    return max(guesses)[1]


def _known(cells: Iterable[str], names: Collection[str]) -> int:
    return len({cell.casefold() for cell in cells}.intersection(names))


def _separator(line: str, below: str, names: Collection[str]) -> str:
    """Return the separator, which `csv.Sniffer` picks among the marks that reveal most `names`.

    Given all marks, it would split a heading such as |v| or A[0,1].
    """
    known = {mark: _known(cells_of(line, mark), names) for mark in _SEPARATORS if mark in line}
    most = max([*known.values(), _known([line.strip()], names)])
    marks = "".join(mark for mark in known if known[mark] == most)
    marks = marks.strip(" ") or marks  # beside another mark, spaces are padding
    try:
        return csv.Sniffer().sniff(line[:_SNIFFED] + below[:_SNIFFED], marks).delimiter
    except csv.Error:  # the lines disagree, or there is one column, in which a comma is decimal
        return marks[:1] or (";" if "," in below else ",")


def _are_units(row: Sequence[str], header: Sequence[str], names: Collection[str]) -> bool:
    """Whether a row holds units, with at least one in a known column.

    Words that stand for values, such as "nan" or "true", are no units.
    """
    if len(row) != len(header) or any(_NO_UNIT.fullmatch(x) or not _UNIT.fullmatch(x) for x in row):
        return False
    return any(x and title.casefold() in names for x, title in zip(row, header, strict=True))


def split(lines: Iterable[str], separator: str) -> Reader:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def cells_of(line: str, separator: str) -> list[str]:
    try:  # numpy.savetxt puts a # before the header
        return [cell.strip() for cell in next(split([re.sub("^# +", "", line)], separator))]
    except csv.Error:
        return [line.strip()[:_LONGEST_CELL]]
