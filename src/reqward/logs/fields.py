"""Finds the numbers in a ROS message by paths such as `twist/linear/x` and `ranges[3]`."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rosbags.interfaces import Connection, MessageDefinitionFormat, Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)
_IDL_PARTS = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)
_DEEPEST = 12  # levels of fields that are listed
_QUATERNION = "geometry_msgs/msg/Quaternion"

Steps = tuple[str | int | tuple[str], ...]  # a field, a position, or (an entry of `name`,)


class MessageType:
    """A topic's type, as its bag defines it. Humble was the last ROS 2 to record no definitions."""

    def __init__(self, connection: Connection) -> None:
        self._name, text = connection.msgtype, connection.msgdef.data
        if connection.msgdef.format == MessageDefinitionFormat.NONE or not text.strip():
            self._store = get_typestore(Stores.ROS2_HUMBLE)
        else:
            if connection.msgdef.format == MessageDefinitionFormat.MSG:
                types = get_types_from_msg(text, self._name)
            else:
                parts = (get_types_from_idl(x) for x in _IDL_PARTS.split(text) if x.strip())
                types = {name: definition for part in parts for name, definition in part.items()}
            self._store = get_typestore(Stores.EMPTY)
            self._store.register(_harmless(types))
        if self._name not in self._store.fielddefs:
            raise ValueError(f"the bag does not define its type, {self._name}")

    def decode(self, data: bytes) -> Any:
        return self._store.deserialize_cdr(data, self._name)

    def paths(self) -> list[str]:
        """Return the path of each number that is in no array."""
        return ["/".join(path) for path in self._below((Nodetype.NAME, self._name), ())]

    def _below(self, kind: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if _is_number(kind):
            yield path
        elif len(path) < _DEEPEST:
            for field, inner in self._fields(kind).items():
                yield from self._below(inner, (*path, field))

    def _fields(self, kind: Any) -> dict[str, Any]:
        return dict(self._store.fielddefs[kind[1]][1]) if kind[0] == Nodetype.NAME else {}

    def steps(self, path: str) -> Steps | None:
        """Return the way to a number, or None. A message of one number needs no path."""
        words = re.findall(r"[^/.\[\]]+", path)
        if not words and len(paths := self.paths()) == 1:
            words = paths[0].split("/")
        kind: Any = (Nodetype.NAME, self._name)
        steps: list[str | int | tuple[str]] = []
        if "name" in (top := self._fields(kind)) and len(words) == 2 and words[0] not in top:
            words.reverse()  # PlotJuggler puts a joint before its field
        for word in words:
            fields = {field.casefold(): (field, x) for field, x in self._fields(kind).items()}
            if word.casefold() in fields:
                field, kind = fields[word.casefold()]
                steps.append(field + "_" * keyword.iskeyword(field))
            elif kind == (Nodetype.NAME, _QUATERNION) and word == "yaw":
                steps.append(word)
                kind = (Nodetype.BASE, ("float64", 0))
            elif kind[0] in (Nodetype.ARRAY, Nodetype.SEQUENCE):
                if not (word.isdecimal() or "name" in top):
                    return None
                steps.append(int(word) if word.isdecimal() else (word,))
                kind = kind[1][0]
            else:
                return None
        return tuple(steps) if _is_number(kind) else None


def value_at(message: Any, steps: Steps) -> float | None:
    """Return None if this message lacks the joint, or its array is too short."""
    value = message
    for step in steps:
        if step == "yaw" and value.__msgtype__ == _QUATERNION:
            x, y, z, w = value.x, value.y, value.z, value.w
            value = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        elif isinstance(step, str):
            value = getattr(value, step)
        else:
            position = step if isinstance(step, int) else _position(message.name, step[0])
            if position is None or position >= len(value):
                return None
            value = value[position]
    return float(value)


def _position(names: Sequence[str], wanted: str) -> int | None:
    return next((i for i, name in enumerate(names) if name.casefold() == wanted.casefold()), None)


def _is_number(kind: Any) -> bool:
    return kind[0] == Nodetype.BASE and "string" not in kind[1][0]


def _harmless(types: Any) -> Any:
    """`rosbags` writes definitions out as Python and runs that. So it gets only plain names, and
    none of the constants, which no message holds."""
    for name, (_, fields) in types.items():
        words = [name, *(field for field, _ in fields)]
        for _, kind in fields:
            inner = kind[1][0] if kind[0] in (Nodetype.ARRAY, Nodetype.SEQUENCE) else kind
            words.append(inner[1] if inner[0] == Nodetype.NAME else inner[1][0])
        for word in words:
            if not _PLAIN_NAME.fullmatch(word) or "__" in word:
                raise ValueError(f'its definition has the odd name "{word[:40]}"')
    return {name: ([], fields) for name, (_, fields) in types.items()}
