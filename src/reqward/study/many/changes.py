"""Lays a study's changes over the sections of a task."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from reqward.errors import InputError, did_you_mean

_SHORT_FOR = {"env": "id", "reward": "method"}
# Arguments that mean nothing once the thing that takes them is another, and its default.
_ARGUMENTS = {"env": ("id", "kwargs", ""), "train": ("algorithm", "options", "ppo")}


def changed(task: dict[str, Any], changes: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Return a task's data with those `keys` of `changes`: mappings merge, and null removes."""
    result = dict(task)
    for key in keys:
        if key not in changes:
            continue
        old, new = _in_full(key, task.get(key)), _in_full(key, changes[key])
        if key == "constants":
            _check_constants(old or {}, new or {})
        if key in _ARGUMENTS and old and new:
            taker, arguments, default = _ARGUMENTS[key]
            before = old.get(taker) or default
            if (new.get(taker) or before).lower() != before.lower():
                old = {name: value for name, value in old.items() if name != arguments}
        result[key] = _merged(old, new)
    return {key: value for key, value in result.items() if value is not None}


def _in_full(key: str, section: Any) -> Any:
    if key == "constants" and isinstance(section, list):
        return {entry["name"]: entry["value"] for entry in section}
    return {_SHORT_FOR[key]: section} if isinstance(section, str) else section


def _check_constants(old: dict[str, Any], new: dict[str, Any]) -> None:
    for name in new:
        if name not in old:
            raise InputError(f'the task has no constant "{name}".', did_you_mean(name, old))


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(new, dict):
        return new
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in new.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value)
    return result
