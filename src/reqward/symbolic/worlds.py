"""Finds a world's rule file, and writes it into a task so that the two travel together."""

from __future__ import annotations

import os
from pathlib import Path

from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from reqward.errors import InputError, did_you_mean
from reqward.files import MEGABYTE, read_text
from reqward.task.revise import revise
from reqward.task.task import Task

ENV_ID = "reqward/Symbolic-v0"


def bundled_worlds() -> dict[str, Path]:
    return {path.stem: path for path in (Path(__file__).parents[1] / "examples").glob("*.clp")}


def read_rules(world: str, folder: Path = Path()) -> str:
    """Return the text of a file in `folder`, or else of the bundled world of that name."""
    path, bundled = folder / world, bundled_worlds()
    if not os.path.isfile(path) and not path.suffix:
        if world not in bundled:
            hint = did_you_mean(world, bundled, "Bundled worlds")
            raise InputError(f'there is no rule file or bundled world "{world}".', hint)
        path = bundled[world]
    return read_text(path, MEGABYTE).replace("\r\n", "\n")


def with_rules(task: Task) -> Task:
    """Return the task with the text of the rule file that it names, if any, in `env.kwargs`."""
    if not task.env or "rules" in task.env.kwargs:
        return task
    world = task.env.kwargs.get("world")
    if not isinstance(world, str) or not (task.env.id == ENV_ID or world.endswith(".clp")):
        return task
    try:
        rules = read_rules(world, task.folder)
    except InputError as error:
        raise (error if error.file else task.error("env", error.cause, error.fix)) from None
    legible = rules.replace("\n", "").replace("\t", "").isprintable() and rules[:1].strip()
    style = LiteralScalarString if legible else DoubleQuotedScalarString
    kwargs = task.env.kwargs | {"rules": style(rules)}
    try:
        return revise(task, env={"id": task.env.id, "kwargs": kwargs})
    except InputError as error:
        raise task.error("env", f"with its rules written into it, {error.cause}") from None
