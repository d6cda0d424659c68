"""Reads a machine: from a task's `machine` key, or from a file of its own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reqward.errors import InputError, located
from reqward.machines.machine import Events, Machine
from reqward.machines.parts import PartError
from reqward.task.document import Document, edit, inline
from reqward.task.icarte import read_icarte
from reqward.task.schema import TaskFile


def load_machine(path: str | Path, events: Events | None = None) -> Machine:
    """Return the machine in a file of Toro Icarte's text format, which is parsed and never run.

    `events` says when each letter holds, as for `Machine`. Raises `InputError` for a fault.
    """
    with located(path):
        return Machine(events=events, **read_icarte(path))


def read_machine(
    sections: TaskFile, constants: Mapping[str, float], document: Document, folder: Path, text: str
) -> tuple[Machine | None, str]:
    """Return the task's machine, and its text with the machine's file, if any, written into it.

    A copy of that text then stands alone, and its hash covers the machine.
    """
    if not (section := sections.machine):
        return None, text
    with document.at("machine"):
        if section.file is None:
            written = section.model_dump(exclude_none=True)
            try:
                return Machine(events=[*sections.events], constants=constants, **written), text
            except PartError as error:
                error.line = document.line("machine", *error.path)
                error.file = document.file
                raise
        if section.model_fields_set != {"file"}:
            raise InputError("a machine in a file takes no other keys.")
        written = read_icarte(folder / section.file)
    with located(folder / section.file):
        return Machine(**written), edit(text, lambda data: data.update(machine=_styled(written)))


def _styled(written: dict[str, Any]) -> dict[str, Any]:
    return written | {"states": {s: [*map(inline, each)] for s, each in written["states"].items()}}
