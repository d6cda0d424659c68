"""YAML text as plain data that remembers its lines, within stated limits."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from reqward.errors import InputError, located
from reqward.files import MEGABYTE

MAX_BYTES = MEGABYTE // 4
MAX_DEPTH = 20
MAX_VALUES = 50_000
MAX_TEXT = 2 * MAX_BYTES  # once aliases are expanded
_LINE_WIDTH = 4096  # so that no line is folded
_UNSEEN = {r"^ *\t": "a tab", r"^[^#\"'\n]*[\xa0\u202f\u3000]": "a no-break or wide space"}
_TASK = (
    "a task file is a YAML mapping with keys such as specs and variables.",
    'See one with "reqward examples cartpole".',
)

Key = str | int
DICT = "<task>"  # in place of a file's name, for a task that came as a dict


class _Entry(int):
    """A line number in the YAML that was made from a dict. Errors show its key in its place."""

    key = ""

    def __str__(self) -> str:
        return self.key


@dataclass
class Document:
    """A YAML mapping. An item of a list is found by its position, and also by its name."""

    file: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[tuple[Key, ...], int] = field(default_factory=dict)
    _values: int = 0
    _text: int = 0

    def line(self, *path: Key) -> int:
        """Return the line of `path`, or of as much of it as the file has."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        found = next((prefix for prefix in prefixes if prefix in self.lines), path)
        if self.file != DICT:
            return self.lines.get(found, 1)
        entry = _Entry(self.lines.get(found, 1))
        entry.key = ".".join(map(str, found))
        return entry

    def at(self, *path: Key) -> AbstractContextManager[None]:
        """Place the errors raised inside at this entry."""
        return located(self.file, self.line(*path))

    def _plain(self, value: Any, path: tuple[Key, ...]) -> Any:
        """Return ruamel's value as plain data, and note the line of each of its parts."""
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(
                f"aliases expand beyond the limit of {MAX_VALUES} values or {MAX_DEPTH} levels."
            )
        self._text += len(value) if isinstance(value, str) else 0
        if self._text > MAX_TEXT:
            raise InputError(f"aliases expand beyond the limit of {MAX_TEXT // 1024} KB of text.")
        if isinstance(value, dict):
            for key, place in (value.lc.data or {}).items():  # type: ignore[attr-defined]
                self.lines[*path, str(key)] = place[0] + 1
            return {str(key): self._plain(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list):
            for position, item in enumerate(value):
                label = item.get("name") if isinstance(item, dict) else item
                for key in (position, label) if isinstance(label, str) else (position,):
                    self.lines[*path, key] = value.lc.item(position)[0] + 1  # type: ignore[attr-defined]
            return [self._plain(item, (*path, position)) for position, item in enumerate(value)]
        if isinstance(value, float) and math.isnan(value):
            raise InputError("NaN is not a usable number.", file=self.file, line=self.line(*path))
        if isinstance(value, ScalarBoolean):
            return bool(value)
        kind = next((kind for kind in (bool, int, float) if isinstance(value, kind)), str)
        return None if value is None else kind(value)


def read_document(text: str, file: str, shape: tuple[str, str] = _TASK) -> Document:
    """Read a YAML mapping. `shape` is the cause and the fix to give for any other text."""
    document = Document(file)
    with located(file):
        if len(text) > MAX_BYTES:
            raise InputError(f"the file is over the limit of {MAX_BYTES // 1024} KB.")
        try:
            _screen(text)
            loaded = YAML().load(text)
        except (YAMLError, ValueError, TypeError, OverflowError) as error:
            raise error if isinstance(error, InputError) else _explain(error, text) from None
        if not isinstance(loaded, dict):
            raise InputError(*shape)
        document.data = document._plain(loaded, ())
    return document


def edit(text: str, change: Callable[[CommentedMap], None]) -> str:
    """Return `text` after `change` has worked on its mapping; comments and order are kept."""
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, _LINE_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)
    data = yaml.load(text)
    change(data)
    yaml.dump(data, output)
    return output.getvalue()


def as_text(data: Mapping[str, Any]) -> str:
    """Return the YAML of plain data, in which NumPy's arrays and numbers may stand."""

    def plain(value: object) -> object:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it holds a {type(value).__name__}")
        return value.tolist()

    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.representer.sort_base_mapping_type_on_output = _LINE_WIDTH, False
    try:
        yaml.dump(json.loads(json.dumps(dict(data), default=plain)), output)
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Use dicts, lists, text, numbers and NumPy's arrays."
        raise InputError(f"this dict is not a task: {error}.", fix) from None
    return output.getvalue()


def inline(value: Sequence[object] | Mapping[Any, object]) -> Any:
    """Return a list or mapping that `edit` writes on one line."""
    styled = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    styled.fa.set_flow_style()
    return styled


def _screen(text: str) -> None:
    """Refuse tags, and text that is too deep or too long, before anything is built from it."""
    depth = values = 0
    for event in YAML().parse(text):
        line = event.start_mark.line + 1
        depth += isinstance(event, events.CollectionStartEvent)
        depth -= isinstance(event, events.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"nesting is deeper than the limit of {MAX_DEPTH}.", line=line)
        values += isinstance(event, events.NodeEvent)
        if values > 2 * MAX_VALUES:  # keys count here too
            raise InputError(f"the file is over the limit of {MAX_VALUES} values.", line=line)
        if getattr(event, "ctag", None):
            raise InputError("YAML tags (!...) are not allowed.", "Quote the text.", line=line)


def _explain(error: Exception, text: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else None
    problem = str(getattr(error, "problem", None) or error)
    if isinstance(error, DuplicateKeyError):
        return InputError(f"{problem.split(' with value')[0]}.", "Keep one of the two.", line=line)
    lines = text.split("\n")
    for number in (line, line - 1) if line else ():  # the fault may show only on the next
        for pattern, what in _UNSEEN.items():
            if re.search(pattern, "".join(lines[number - 1 : number])):
                return InputError(f"this line has {what}.", "Use plain spaces.", line=number)
    return InputError(
        f"this is not valid YAML: {problem}.",
        "Indent with spaces, start comments and titles with #, and put quotes around an "
        'expression that holds brackets or ": ", as in {fn: "obs[0]"}.',
        line=line,
    )
