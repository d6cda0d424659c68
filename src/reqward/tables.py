"""CSV files in which a user's text stays text when a spreadsheet opens them."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterable
from pathlib import Path

from reqward import files

_FORMULA = ("=", "+", "-", "@")  # a spreadsheet runs a cell that begins with one of these


def text_cell(value: object) -> object:
    """Put an apostrophe before text that would be read as a formula. Numbers pass unchanged."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def own_column(word: str, variables: Collection[str]) -> str:
    """Return the heading for a column of the runtime's own: `word`, with _ until it is free."""
    return own_column(f"{word}_", variables) if word in variables else word


def is_own_log(header: Collection[str], variables: Collection[str]) -> bool:
    """Whether the runtime wrote this header."""
    return {"command[0]", own_column("alarm", variables)} <= {cell.casefold() for cell in header}


def write_csv(path: str | Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table atomically. None is an empty cell; pass numbers as numbers, not as text."""
    with files.atomic(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        try:
            writer = csv.writer(text)
            writer.writerow(map(text_cell, header))
            writer.writerows(map(text_cell, row) for row in rows)
        finally:
            text.detach()  # flushes, and leaves the file to `atomic`
