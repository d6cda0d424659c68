"""Reads a suite of verification instances: a CSV whose rows begin onnx, property, timeout."""

from __future__ import annotations

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from reqward.errors import InputError
from reqward.files import MEGABYTE, read_text

_NAMES_A_FILE = re.compile(r"\.(onnx|zip|vnnlib|drlp)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Instance:
    network: str  # as written
    property: str
    timeout: float


def read_instances(path: Path) -> list[Instance]:
    """Titles and a header, which name no file, are skipped. Every named file must exist."""
    lines = read_text(path, 16 * MEGABYTE).splitlines()
    first = next((i for i, line in enumerate(lines) if _NAMES_A_FILE.search(line)), None)
    if first is None:
        raise InputError("no row names a network.", "Rows begin net.onnx,prop.vnnlib,60.", path)
    after_name = re.search(r"""\.(?:onnx|zip|gz)["']? *([,;\t|])""", lines[first], re.IGNORECASE)
    instances = []
    for number, line in enumerate(lines[first:], first + 1):
        try:
            row = next(
                csv.reader(
                    [line], delimiter=after_name[1] if after_name else ",", skipinitialspace=True
                )
            )
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("#"):
                continue
            network, prop, timeout = cells[0], cells[1], float(cells[2].replace(",", "."))
        except (IndexError, ValueError, csv.Error):
            timeout = math.nan
        if not timeout > 0:
            raise InputError(
                "a row must begin with a network, a property and seconds above 0.", "", path, number
            )
        instances.append(Instance(network.replace("\\", "/"), prop.replace("\\", "/"), timeout))
        for name in (instances[-1].network, instances[-1].property):
            if not locate(path, name).is_file():
                raise InputError(
                    f'there is no file "{name}".', "Paths are relative to this file.", path, number
                )
    return instances


def locate(suite: Path, name: str) -> Path:
    """The competition lists its files without the .gz that they are stored with."""
    plain, packed = suite.parent / name, suite.parent / f"{name}.gz"
    return packed if not plain.exists() and packed.exists() else plain
