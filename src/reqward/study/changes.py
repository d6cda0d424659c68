"""Applies overrides to a task: the study's own, then its task entry's, then its method's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from reqward.errors import InputError, did_you_mean
from reqward.files import JsonObject
from reqward.study.schema import Changes, Conditions
from reqward.task.document import Document, Key
from reqward.task.schema import METHODS

_SHORT_FOR = {"env": "id", "reward": "method"}  # a section that is a string is this key of it


class _Choice(NamedTuple):
    """A key whose `arguments` are dropped when an override gives it another value."""

    key: str
    arguments: str
    default: str


_CHOICES = {"env": _Choice("id", "kwargs", ""), "train": _Choice("algorithm", "options", "ppo")}


def apply_overrides(
    data: JsonObject, document: Document, places: list[tuple[Key, ...]], name: str, steps: int
) -> tuple[JsonObject, JsonObject]:
    """Return the task's data for training, and for the final evaluation.

    `places` are the paths in the study file of the entries that override it, in order. The last
    is that of the method, which is called `name`.
    """
    layers = {place: _entry(document, place) for place in places}
    for place, layer in layers.items():
        _check_overrides(layer, document, place, name if place == places[-1] else None)
        if place == places[-1] and name.lower() in METHODS:
            data = _changed(data, {"reward": name.lower()}, ["reward"])
        with document.at(*place, "constants"):
            data = _changed(data, layer, Changes.model_fields)
    final = data = _changed(data, {"train": {"steps": steps, "plain": True}}, ["train"])
    for place, layer in layers.items():
        with document.at(*place, "evaluation", "constants"):
            final = _changed(final, layer.get("evaluation") or {}, Conditions.model_fields)
    return data, final


def _entry(document: Document, place: tuple[Key, ...]) -> JsonObject:
    entry: Any = document.data
    for key in place:
        entry = entry[key]
    return entry if isinstance(entry, dict) else {}


def _check_overrides(
    layer: JsonObject, document: Document, place: tuple[Key, ...], method: str | None
) -> None:
    """Refuse overrides that would make the comparison unfair or unclear. `method` is the entry's
    name if it is one of "methods"."""
    train, reward = layer.get("train") or {}, layer.get("reward", {})
    if "steps" in train or train.get("plain") is False:
        with document.at(*place, "train"):
            raise InputError(
                "a study gives every method of a task the same budget, with no proofs.",
                'Leave train.steps and train.plain out; set "steps" on the study or a task.',
            )
    chosen = reward if isinstance(reward, str) else (reward or {}).get("method")
    if method is None and chosen:
        with document.at(*place, "reward"):
            raise InputError('only an entry of "methods" can choose the reward method.')
    if method and not chosen and (method.lower() not in METHODS or reward is None):
        with document.at(*place):
            raise InputError(
                f'"{method}" names no reward method.',
                f"{did_you_mean(method, METHODS, 'Methods')} A variant needs its own, "
                "as in {name: no-comfort, reward: {method: hprs, comfort: false}}.",
            )


def _changed(task: JsonObject, changes: JsonObject, keys: Iterable[str]) -> JsonObject:
    """Return a task's data with those `keys` of `changes`: mappings merge, and null removes."""
    result = dict(task)
    for key in keys:
        if key not in changes:
            continue
        old, new = _expanded(key, task.get(key)), _expanded(key, changes[key])
        if key == "constants":
            _check_constants(old or {}, new or {})
        if (choice := _CHOICES.get(key)) and old and new:
            before = old.get(choice.key) or choice.default
            names = {name.lower() for name in (before, new.get(choice.key) or before)}
            if len(names) > 1 and names != {"auto", "ppo"}:  # which are the same in a study
                old = {name: value for name, value in old.items() if name != choice.arguments}
        result[key] = _merged(old, new)
    return {key: value for key, value in result.items() if value is not None}


def _expanded(key: str, section: Any) -> Any:
    """Return a section as a mapping, where the task file allows a shorter form."""
    if key == "constants" and isinstance(section, list):
        return {entry["name"]: entry["value"] for entry in section}
    return {_SHORT_FOR[key]: section} if isinstance(section, str) else section


def _check_constants(old: JsonObject, new: JsonObject) -> None:
    for name in new:
        if name not in old:
            raise InputError(f'the task has no constant "{name}".', did_you_mean(name, old))


def _merged(old: object, new: object) -> object:
    if not isinstance(new, dict):
        return new
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in new.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value)
    return result
