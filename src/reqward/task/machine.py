"""Reads a machine: from a task's `machine` key, or from a file of its own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from reqward.errors import InputError, located
from reqward.machines.machine import Events, Machine
from reqward.machines.parts import PartError
from reqward.task.document import Document, edit, inline
from reqward.task.icarte import WrittenMachine, read_icarte
from reqward.task.schema import TaskFile


def load_machine(path: str | Path, events: Events | None = None) -> Machine:
    r"""Read a reward machine in the text format of Toro Icarte et al. (2022). It is never run.

    Args:
        path: The file: the first state, the list of terminal states, and then an edge per line.
        events: When each letter holds, as for `Machine`.

    Returns:
        The machine. A step that no edge matches ends it in failure.

    Raises:
        InputError: For a fault in the file, with its line.

    Examples:
        >>> import pathlib, reqward
        >>> lines = [
        ...     "0",
        ...     "[1]",
        ...     "(0, 0, '!a', ConstantRewardFunction(0))",
        ...     "(0, 1, 'a', ConstantRewardFunction(1))",
        ... ]
        >>> _ = pathlib.Path("reach.txt").write_text("\n".join(lines))
        >>> machine = reqward.load_machine("reach.txt", events={"a": "obs[0] > 1"})
        >>> machine.step(*machine.start, {"a"})
        ('success', (), 1.0)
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
        stored = read_icarte(folder / section.file)
    with located(folder / section.file):
        return Machine(**stored), edit(text, lambda data: data.update(machine=_styled(stored)))


def _styled(written: WrittenMachine) -> dict[str, object]:
    """Return it with each transition on one line."""
    states = {state: [*map(inline, each)] for state, each in written["states"].items()}
    return {**written, "states": states}
