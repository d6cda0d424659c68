"""Finds a CSV file's separator, its header and the row of units below that."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_SEPARATORS = ";\t|, "  # a comma or a space may also be part of a cell, so those come last
_QUOTED, _PADDED = re.compile(r'"[^"]*"?|\''), re.compile(r"\s?([,;|])\s*")
_UNIT = re.compile(r"[\[(]?(?:[-%°1]?[\])]?|(?:1/|[%°])?[^\W\d].{0,24})")
_NO_UNIT = re.compile(r"1|true|false|nan|inf(inity)?|n/?a|null|none|err(or)?", re.IGNORECASE)


class Layout(NamedTuple):
    header: list[str]
    line: int  # of the header
    separator: str
    units: list[str]
    above: int  # how many lines precede the values


def find_layout(top: Sequence[str], names: Collection[str]) -> Layout:
    """The header is the line with the most of the `names`. Among equals, it is the first that is as
    wide as the line below."""
    filled = [(number, line) for number, line in enumerate(top, 1) if line.strip()]
    pairs = [*zip(filled, [*filled[1:], filled[-1]], strict=True)]
    named = [pair for pair in pairs if any(name in pair[0][1].casefold() for name in names)]
    guesses = []
    for (number, line), (next_number, next_line) in named or pairs:
        separator = _separator(line, next_line, names)
        header, below = cells_of(line, separator), cells_of(next_line, separator)
        layout = Layout(header, number, separator, [], number)
        if next_number > number and _are_units(below, header, names):
            layout = layout._replace(units=below, above=next_number)
        known = len({cell.casefold() for cell in header}.intersection(names))
        guesses.append(((known, len(header) == len(below), -number), layout))
    return max(guesses)[1]


def _separator(line: str, below: str, names: Collection[str]) -> str:
    """Let the standard library choose by both lines, or by the header if they disagree. It takes
    any character beside a quote for the separator, so it sees no quoted text or padding."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [*_SEPARATORS]
    lines = [_PADDED.sub(r"\1", _QUOTED.sub("q", x)).strip(" \r\n") for x in (line, below)]
    present = "".join(mark for mark in _SEPARATORS if mark in lines[0].removeprefix("# "))
    for sample in (lines, lines[:1]) if present and lines[0].casefold() not in names else ():
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(sample), present.strip(" ") or present).delimiter
    return ";" if "," in lines[1] else ","  # of one column, in which a comma is decimal


def _are_units(row: Sequence[str], header: Sequence[str], names: Collection[str]) -> bool:
    """A row of words is none if they only stand for missing values, or in unknown columns."""
    if len(row) != len(header) or any(_NO_UNIT.fullmatch(x) or not _UNIT.fullmatch(x) for x in row):
        return False
    return any(x and title.casefold() in names for x, title in zip(row, header, strict=True))


def split(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def cells_of(line: str, separator: str) -> list[str]:
    try:  # numpy.savetxt puts a # before the header
        return [cell.strip() for cell in next(split([re.sub("^# +", "", line)], separator))]
    except csv.Error:
        return [line.strip()[:80]]
