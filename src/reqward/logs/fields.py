"""Finds the numbers in a ROS message by paths such as `twist/linear/x` and `ranges[3]`."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rosbags.interfaces import Connection, MessageDefinitionFormat, Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

if TYPE_CHECKING:
    from rosbags.interfaces.typing import FieldDesc, Typesdict

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)
_IDL_PARTS = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)
_DEEPEST = 12  # levels of fields that are listed
_QUATERNION = "geometry_msgs/msg/Quaternion"


class Joint(NamedTuple):
    """The position in an array at which the message's field `name` has this entry."""

    name: str


FieldPath = tuple[str | int | Joint, ...]  # each is a field's name, or a position in an array


class MessageType:
    """A topic's type, as its bag defines it.

    A bag with no definitions gets the standard types of Humble, the last ROS 2 to record none.
    """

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

    def decode(self, data: bytes) -> object:
        return self._store.deserialize_cdr(data, self._name)

    def paths(self) -> list[str]:
        """Return the path of each number that is in no array."""
        return ["/".join(path) for path in self._below((Nodetype.NAME, self._name), ())]

    def _below(self, kind: FieldDesc, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if _is_number(kind):
            yield path
        elif len(path) < _DEEPEST:
            for field, inner in self._fields(kind).items():
                yield from self._below(inner, (*path, field))

    def _fields(self, kind: FieldDesc) -> dict[str, FieldDesc]:
        return dict(self._store.fielddefs[kind[1]][1]) if kind[0] == Nodetype.NAME else {}

    def steps(self, path: str) -> FieldPath | None:
        """Parse the path to a number, or return None. A message of one number needs no path."""
        words = re.findall(r"[^/.\[\]]+", path)
        if not words and len(paths := self.paths()) == 1:
            words = paths[0].split("/")
        kind: FieldDesc = (Nodetype.NAME, self._name)
        steps: list[str | int | Joint] = []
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
            elif kind[0] == Nodetype.ARRAY or kind[0] == Nodetype.SEQUENCE:
                if not (word.isdecimal() or "name" in top):
                    return None
                steps.append(int(word) if word.isdecimal() else Joint(word))
                kind = kind[1][0]
            else:
                return None
        return tuple(steps) if _is_number(kind) else None


def value_at(message: Any, steps: FieldPath) -> float | None:
    """Return the number at a path, or None if the message lacks that joint or position."""
    value = message
    for step in steps:
        if step == "yaw" and value.__msgtype__ == _QUATERNION:
            x, y, z, w = value.x, value.y, value.z, value.w
            value = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        elif isinstance(step, str):
            value = getattr(value, step)
        else:
            position = step if isinstance(step, int) else _position(message.name, step.name)
            if position is None or position >= len(value):
                return None
            value = value[position]
    return float(value)


def _position(names: Sequence[str], wanted: str) -> int | None:
    return next((i for i, name in enumerate(names) if name.casefold() == wanted.casefold()), None)


def _is_number(kind: FieldDesc) -> bool:
    return kind[0] == Nodetype.BASE and "string" not in kind[1][0]


def _harmless(types: Typesdict) -> Typesdict:
    """Return the definitions without their constants, and refuse any name that is not plain.

    `rosbags` writes definitions out as Python and runs that, so a bag's text must not reach it
    unchecked. No message holds a constant.
    """
    for name, (_, fields) in types.items():
        words = [name, *(field for field, _ in fields)]
        for _, kind in fields:
            inner = (
                kind[1][0] if kind[0] == Nodetype.ARRAY or kind[0] == Nodetype.SEQUENCE else kind
            )
            words.append(inner[1] if inner[0] == Nodetype.NAME else inner[1][0])
        for word in words:
            if not _PLAIN_NAME.fullmatch(word) or "__" in word:
                raise ValueError(f'its definition has the odd name "{word[:40]}"')
    return {name: ([], fields) for name, (_, fields) in types.items()}
