"""Reads a suite of verification instances: a CSV whose rows begin onnx, property, timeout."""

from __future__ import annotations

import csv
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reqward.errors import InputError, located
from reqward.files import MEGABYTE, read_text

_ROW = "Rows begin net.onnx,prop.vnnlib,60."
_NAMES_A_FILE = re.compile(r"\.(onnx|zip|vnnlib|drlp)\b", re.IGNORECASE)
_PAIR = re.compile(r"""\(\s*['"][^'"]*['"]\s*,\s*['"]([^'"]*)['"]\s*\)""")  # ('f', 'net.onnx')


@dataclass(frozen=True)
class Instance:
    network: str  # as written
    property: str
    timeout: float  # seconds


def read_instances(path: Path) -> list[Instance]:
    """Titles and a header, which name no file, are skipped. Every named file must exist."""
    lines = read_text(path, 16 * MEGABYTE).splitlines()
    first = next((i for i, line in enumerate(lines) if _NAMES_A_FILE.search(line)), None)
    if first is None:
        raise InputError("no row names a network.", _ROW, path)
    after_name = re.search(r"""\.(?:onnx|zip|gz)["']? *([,;\t|])""", lines[first], re.IGNORECASE)
    instances, separator = [], after_name[1] if after_name else ","
    for number, line in enumerate(lines[first:], first + 1):
        with located(path, number):
            if instance := _instance(line, separator, path):
                instances.append(instance)
    return instances


def _instance(line: str, separator: str, suite: Path) -> Instance | None:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}.") from None
    cells = [cell.strip() for cell in row]
    if not any(cells) or cells[0].startswith("#"):
        return None
    if len(cells) < 3:
        raise InputError(f"the row has {len(cells)} cell(s).", _ROW)
    network, prop = (name.replace("\\", "/") for name in (_network(cells[0]), cells[1]))
    for name in (network, prop):
        if not os.path.isfile(locate(suite, name)):
            fix = f"{_ROW} Paths are relative to this file."
            raise InputError(f'there is no file "{name[:200]}".', fix)
    return Instance(network, prop, _seconds(cells[2], separator))


def _network(cell: str) -> str:
    """A query over copies of a network lists it for each: [('f', 'a.onnx'), ('g', 'a.onnx')]."""
    listed = set(_PAIR.findall(cell)) if cell.startswith("[") else set()
    if len(listed) > 1:
        raise InputError(
            "the row lists different networks, and only copies of one can be compared."
        )
    return listed.pop() if listed else cell


def _seconds(cell: str, separator: str) -> float:
    """Read a time limit. One such as "1,200" is refused, since it may mean 1200 or 1.2; between
    semicolons, so is "1.200"."""
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{'.,' if separator == ';' else ','}]\d{{3}}", cell):
        cause = f'the time limit "{cell}" may have a thousands separator.'
        raise InputError(cause, "Leave it out, or write another number of decimals.")
    with suppress(ValueError):
        if (seconds := float(cell.replace(",", "."))) > 0:
            return seconds
    raise InputError(f'the time limit "{cell[:40]}" is not a number of seconds above 0.', _ROW)


def locate(suite: Path, name: str) -> Path:
    """Return the path of a file that the suite names. VNN-COMP lists its files without the .gz that
    they are stored with."""
    plain, packed = suite.parent / name, suite.parent / f"{name}.gz"
    return packed if not os.path.exists(plain) and os.path.exists(packed) else plain
