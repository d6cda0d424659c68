"""Warns of task text that is valid, but that Python reads otherwise than most who write it.

It cannot be refused: stored tasks and certificates hold such text, and some mean it.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from typing import Any

from reqward.errors import InputError
from reqward.task.document import Document, Key

_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_RANGE = 'Write a range as [low, high]; a constant with a range belongs under "uncertain".'
_SECTIONS = ("constants", "variables", "events", "specs", "plant", "prove", "randomize")


def warn_of_misreadings(document: Document) -> None:
    for path, text in _texts({key: document.data.get(key) for key in _SECTIONS}):
        if found := _misreading(path, text.strip()):
            warnings.warn(
                str(InputError(*found, document.file, document.line(*path))), stacklevel=1
            )


def _texts(value: Any, path: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, key))
    elif isinstance(value, str) and path[-1] != "description":
        yield path, value


def _misreading(path: tuple[Key, ...], text: str) -> tuple[str, str] | None:
    if "#" in re.sub(r"\".*?\"|'.*?'", "", text):  # the lines of a block are joined
        return 'all that follows this "#" is left out.', "Put the comment above the expression."
    may_be_range = path[0] in ("plant", "prove", "randomize") and isinstance(path[-1], str)
    dash = r"(\+-|-)" if may_be_range else r"\+-"
    if re.fullmatch(rf"{_NUMBER}\s*{dash}\s*{_NUMBER}", text):
        return f'"{text}" is read as one number, the difference of the two.', _RANGE
    return None
