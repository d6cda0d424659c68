"""Writes what a run worked out, such as estimated ranges, back into a task's text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ruamel.yaml.comments import CommentedMap

from reqward.plant.model import Range
from reqward.task.document import edit, inline
from reqward.task.load import parse_task
from reqward.task.task import Task


def revise(
    task: Task,
    *,
    ranges: Mapping[str, Range] | None = None,
    properties: Sequence[str] | None = None,
    **settings: object,
) -> Task:
    """Return the task with these ranges, property files and top-level `settings`."""
    if not ranges and not properties and not settings:
        return task

    def change(data: CommentedMap) -> None:
        data.update(settings)
        if properties:
            _rename_properties(data, properties)
        for name, (low, high) in (ranges or {}).items():
            _set_range(data, name, low, high)

    attached = task.machine if task.attached else None
    revised = parse_task(edit(task.text, change), task.file, task.folder, attached)
    # Errors must still point into the file that the user has.
    variables = {
        name: replace(variable, line=task.variables[name].line)
        for name, variable in revised.variables.items()
    }
    return replace(revised, variables=variables, lines=task.lines)


def _rename_properties(data: CommentedMap, names: Sequence[str]) -> None:
    reintrainer = (data.get("train") or {}).get("reintrainer") or {}
    if weights := reintrainer.get("weights"):
        renamed = dict(zip(data["properties"], names, strict=True))
        reintrainer["weights"] = inline({renamed.get(key, key): weights[key] for key in weights})
    data["properties"] = inline(list(names))


def _set_range(data: CommentedMap, name: str, low: float, high: float) -> None:
    variables: Any = data.get("variables") or {}
    listed = not hasattr(variables, "keys")
    declared = {entry["name"]: entry for entry in variables} if listed else variables
    state = (data.get("plant") or {}).get("state", ())
    if name in state and name not in declared:
        ranges = state if isinstance(state, dict) else inline(dict.fromkeys(state))
        ranges[name] = inline([low, high])
        data["plant"]["state"] = ranges
        return
    entry = declared.get(name, name)
    if listed and name in declared:
        entry.update(min=low, max=high)
    elif listed:
        variables.append({"name": name, "fn": name, "min": low, "max": high})
    else:
        fields = dict(entry) if isinstance(entry, dict) else {"fn": entry}
        variables[name] = inline(fields | {"min": low, "max": high})
        data["variables"] = variables
