"""Writes an action into the fields of a message."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from reqward import InputError
from reqward_policy.messages import fields, follow, message_type
from reqward_policy.settings import CommandSettings, OutputSettings


class Command:
    def __init__(self, settings: CommandSettings, space: spaces.Space[Any]) -> None:
        self.kind, self._frame_id = message_type(settings.type), settings.frame_id
        self._outputs = [_Output(n, x, self.kind, space) for n, x in settings.outputs.items()]
        self._outputs.sort(key=lambda output: output.position or 0)  # arrays grow in order

    def reset(self) -> None:
        for output in self._outputs:
            output.reset()

    def message(self, action: Any, falling_back: bool, stamp: Any) -> Any:
        message, numbers = self.kind(), np.ravel(action).tolist()
        if "header" in fields(message):
            message.header.stamp, message.header.frame_id = stamp, self._frame_id
        for output in self._outputs:
            output.write(message, numbers, falling_back)
        return message


class _Output:
    """One number of the message: a field, or a `position` in a field that is an array."""

    def __init__(
        self, name: str, settings: OutputSettings, kind: Any, space: spaces.Space[Any]
    ) -> None:
        self._settings, path = settings, settings.field.split(".")
        self.position = int(path.pop()) if path[1:] and path[-1].isdecimal() else None
        *self._parent, self._field = path
        try:
            target = follow(kind(), path)
        except IndexError:
            raise InputError(
                f'output "{name}": only a field\'s last part can be a number.'
            ) from None
        declared = fields(follow(kind(), self._parent)).get(self._field, "")
        number = re.fullmatch(r"(sequence<)?(double|float|boolean|u?int\d+)(>|\[\d+\])?", declared)
        if not number or bool(number[3]) != (self.position is not None):
            raise InputError(f'output "{name}": {settings.field} is not one number.')
        if self.position is not None and self.position >= (len(target) or 1000):
            raise InputError(f'output "{name}": {settings.field} is beyond the end of its array.')
        self._convert = _converter(number[2])
        if settings.action >= np.prod(space.shape or ()):
            raise InputError(f'output "{name}": {space} has no action {settings.action}.')
        if settings.values is not None:
            counts = getattr(space, "nvec", getattr(space, "n", None))
            if counts is None or np.ravel(counts)[settings.action] != len(settings.values):
                raise InputError(f'output "{name}": values needs one number per choice of {space}.')
            self._first = int(np.ravel(space.start)[settings.action])
        self.reset()

    def reset(self) -> None:
        self._level = self._settings.accumulate_from or 0.0

    def write(self, message: Any, action: list[Any], falling_back: bool) -> None:
        settings, value = self._settings, action[self._settings.action]
        if settings.values:
            value = settings.values[value - self._first]
        value = settings.scaled(value, self._level)
        if settings.accumulate_from is not None:
            self._level = value
        if falling_back and settings.on_fallback is not None:
            value = settings.on_fallback
        parent = follow(message, self._parent)
        if self.position is None:
            setattr(parent, self._field, self._convert(value))
            return
        items = getattr(parent, self._field)
        while len(items) <= self.position:
            items.append(self._convert(0))
        items[self.position] = self._convert(value)


def _converter(kind: str) -> Callable[[float], Any]:
    """rclpy sends garbage for a number of the wrong Python type, and wraps one out of range."""
    if "int" not in kind:
        return bool if kind == "boolean" else float
    ends = np.iinfo(kind)
    return lambda value: min(max(round(float(value)), ends.min), ends.max)
