"""Finds a track by its name or file, and reads F1TENTH centre lines."""

from __future__ import annotations

import csv
import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from reqward.envs.driving.track import BUNDLED, Points, Track, around, bundled
from reqward.errors import InputError, did_you_mean, located
from reqward.expr.numeric import Array
from reqward.files import MEGABYTE, read_text

MAX_BYTES = 4 * MEGABYTE
COLUMNS = ("x_m", "y_m", "w_tr_right_m", "w_tr_left_m")
# A line is a loop if its ends are within so many metres, or so many of its longest steps.
_CLOSING_METRES, _CLOSING_STEPS = 2.0, 3
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's #N/A or #DIV/0!
_FORMAT = f"A centre line has the columns {', '.join(COLUMNS)}."


def load_track(source: str | Path) -> Track:
    if source in BUNDLED:
        return bundled(str(source))
    path = Path(source).expanduser()
    with located(path):
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            return _from_line(read_text(path, MAX_BYTES))
        if path.suffix.lower() in (".yaml", ".yml"):
            from reqward.envs.driving.occupancy import read_map

            beside = path.with_name(f"{path.stem.removesuffix('_map')}_centerline.csv")
            with located(beside):
                line = _read_line(read_text(beside, MAX_BYTES))[0] if beside.exists() else None
            return read_map(path, line)
    raise InputError(
        f'"{source}" is not a bundled track, a centre line (.csv) or a ROS map (.yaml).',
        did_you_mean(str(source), BUNDLED, "Bundled tracks"),
    )


@lru_cache(8)  # evaluation makes many environments
def _from_line(text: str) -> Track:
    return around(*_read_line(text))


def _read_line(text: str) -> tuple[Points, Array, Array]:
    """Return the points, and the widths to their right and left."""
    table: list[list[float]] = []
    order, size = [0, 1, 2, 3], len(COLUMNS)
    for number, line in enumerate(text.splitlines(), 1):
        cells = _cells(line)
        names = [cell.lstrip("# ").lower() for cell in cells]
        if not table and set(COLUMNS) <= set(names):
            order, size = [names.index(name) for name in COLUMNS], len(names)
        elif cells and not _COMMENT.match(cells[0]) and (table or not all(map(_is_word, cells))):
            with located(None, number):
                table.append(_point(cells, order, size))
    if len(table) < 3:
        raise InputError(f"the file has {len(table)} points, too few for a loop.", _FORMAT)
    x, y, right, left = np.array(table).T
    points = x + 1j * y
    step = np.abs(np.diff(points)).max()
    if (jump := abs(points[-1] - points[0])) > max(_CLOSING_METRES, _CLOSING_STEPS * step):
        cause = f"the line is no loop: its last point is {jump:.1f} m from its first."
        raise InputError(cause, "Is the file cut short?")
    return points, right, left


def _cells(line: str) -> list[str]:
    """Spreadsheets that write decimal commas separate their cells by semicolons or tabs."""
    mark = next((mark for mark in ";\t," if mark in line.strip()), " ")
    try:
        cells = next(csv.reader([line.strip()], delimiter=mark, skipinitialspace=True))
    except csv.Error:
        return [line]
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip().replace(",", ".") for cell in cells]


def _is_word(cell: str) -> bool:
    return not re.match(r"[-+.\d]", cell)


def _point(cells: list[str], order: list[int], size: int) -> list[float]:
    if len(cells) != size:
        raise InputError(f"this row has {len(cells)} columns, not {size}.", _FORMAT)
    values = []
    for name, place in zip(COLUMNS, order, strict=True):
        try:
            value = float(cells[place])
        except ValueError:
            value = np.nan
        if not abs(value) < 1e8:
            raise InputError(f'{name} is "{cells[place][:40]}", which is no length.', _FORMAT)
        values.append(value)
    if min(values[2:]) <= 0:
        raise InputError("the widths to the right and left must be above 0.", _FORMAT)
    return values
