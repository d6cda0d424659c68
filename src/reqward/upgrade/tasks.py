"""A task, as it was read for run folders of version 1 and certificates up to version 2."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.comments import CommentedMap

from reqward.errors import InputError, nearest
from reqward.expr.parse import PLUS_MINUS, syntax_tree
from reqward.task.document import Key, edit, inline, read_document
from reqward.task.load import as_written, parse_task
from reqward.task.pairing import paired
from reqward.task.schema import TaskFile, notes_in
from reqward.task.task import Task
from reqward.task.timing import unfinished_windows
from reqward.task.values import DASHED
from reqward.upgrade.certificates import LITERAL_FROM

_EXPRESSIONS = ("constants", "variables", "events", "specs", "plant", "prove", "randomize")
_TEXT = ("description", "name", "env_state", "to", "start", "file")  # keys of no expression
_CODE = re.compile(r"""(?:"[^"]*"|'[^']*'|[^#])*""")  # up to the first "#" outside quotes
_MODULE_NAME = re.compile(r"\b(?:np|numpy|math)\.(\w+)\b(?![.(])")
_OLD_KEYS = TaskFile.model_fields.keys() - {"good_end", "period", "memory"}
_VECTORS = ("obs", "state", "action")
_REDUCERS = ("sum", "mean", "min", "max")


class Upgraded(NamedTuple):
    task: Task
    remarks: list[str]  # each way in which it is not what its text says today
    specs: dict[str, str]  # the new text of each that has changed


def certified_task(record: dict[str, Any]) -> Upgraded:
    """Return the task of a certificate of any version."""
    text = record["task"]["text"]
    if record["version"] >= LITERAL_FROM:
        return Upgraded(parse_task(text), [], {})
    upgraded = upgraded_task(text, "task.yaml", Path())
    return upgraded if "region" in record or not upgraded.task.plant else _within_horizon(upgraded)


def upgraded_task(text: str, file: str, folder: Path) -> Upgraded:
    before, remarks = read_document(text, file).data, list[str]()
    rewritten = edit(text, lambda data: remarks.extend(_rewrite(data, before)))
    task = as_written(rewritten if remarks else text, file, folder)
    remarks += _unpaired(task)
    conquers = any(r.kind == "conquer" for r in task.requirements)
    if conquers and task.env and not task.plant and not task.good_end:
        remarks.append('An early end by the environment counted for a "conquer".')
    old = (" ".join(spec.split()) for spec in before.get("specs") or ())
    pairs = zip(old, task.requirements, strict=False)
    return Upgraded(task, remarks, {a: b.text for a, b in pairs if a != b.text})


def means_the_same(text: str) -> bool:
    """Whether what was measured for this task then would be measured today."""
    return not upgraded_task(text, "task.yaml", Path()).remarks


def _within_horizon(upgraded: Upgraded) -> Upgraded:
    """A bounded proof spoke of a window only as far as the horizon."""
    task, late = upgraded.task, unfinished_windows(upgraded.task)
    if not late:
        return upgraded
    assert task.horizon
    end = task.horizon * (task.period or 1)
    requirements = [
        replace(r, during=(r.during[0], end), steps=(r.steps[0], task.horizon))
        if r.during and r in late
        else r
        for r in task.requirements
    ]
    remarks = [f'The window of "{r.text}" was cut off at {end:.15g}.' for r in late]
    task = replace(task, requirements=tuple(requirements))
    return upgraded._replace(task=task, remarks=upgraded.remarks + remarks)


def _unpaired(task: Task) -> Iterator[str]:
    """Yield a remark if `pairing`, which those releases lacked, would change the task."""
    try:
        today = paired(task)
        same = (today.requirements, today.true_signals) == (task.requirements, task.true_signals)
    except InputError:
        same = False
    if not same:
        yield (
            "What mixes state and action was judged on each action with the state that it led to, "
            "and not with the state in which it was taken."
        )


def _rewrite(data: CommentedMap, plain: dict[str, Any]) -> Iterator[str]:
    """Change the YAML `data` to say what was read, and yield a remark on each change. `plain` is
    the same text as plain data."""
    if "version" not in plain and isinstance(plain.get("variables"), list):
        for key in plain.keys() - notes_in(plain):
            if not nearest(key, _OLD_KEYS):
                del data[key]
                yield f'The key "{key}" was left out.'
    on_plant = bool(plain.get("plant"))
    for key in (*_EXPRESSIONS, "machine", "fallback"):
        if key in data:
            yield from _each_text(data, key, lambda text: _expression(text, on_plant))
    plant, prove, randomize = (data.get(key) or {} for key in ("plant", "prove", "randomize"))
    sized: list[Any] = [plant.get(key) for key in ("noise", "sensor_noise")]
    others: list[Any] = [plant.get(key) for key in ("state", "action", "uncertain")]
    for ranges in (*sized, *others, prove.get("start", {}), randomize.get("parameters", {})):
        is_size = any(ranges is x for x in sized)
        for entry in _keys(ranges) if is_size or isinstance(ranges, dict) else ():
            value = ranges[entry]
            fixed = is_size and not isinstance(value, list) and value
            if fixed or (isinstance(value, str) and DASHED.fullmatch(value)):
                ranges[entry] = inline([value, value])
                yield f"{value} was read as that one number, and not as a range."


def _keys(value: Any) -> list[Key]:
    return [*value] if isinstance(value, dict) else [*range(len(value or ()))]


def _each_text(parent: Any, key: Key, change: Callable[[str], str]) -> Iterator[str]:
    value = parent[key]
    if isinstance(value, dict | list):
        for inner in _keys(value):
            yield from _each_text(value, inner, change)
    elif isinstance(value, str) and key not in _TEXT:
        text = " ".join(value.split())
        if (new := change(text)) != text:
            parent[key] = new
            yield f'"{text}" was read as "{new}".'


def _expression(text: str, on_plant: bool) -> str:
    """Return an expression as it was read: "#" began a comment, "+-" was "+ -", "np.x" was the name
    x, and a reducer of one number was that number."""
    parts = re.split(r"(\sduring\b)", text, maxsplit=1, flags=re.IGNORECASE)
    codes = (_CODE.match(part) for part in parts)
    text = "".join(code[0].rstrip() for code in codes if code)
    text = text.replace("+-", "+ -") if PLUS_MINUS.search(text) else text
    text = _MODULE_NAME.sub(lambda found: found[0 if found[1] in ("pi", "inf") else 1], text)
    for call in reversed([*re.finditer(rf"\b({'|'.join(_REDUCERS)})\s*\(", text)]):
        depths = accumulate((mark == "(") - (mark == ")") for mark in text[call.end() :])
        close = call.end() + next((i for i, depth in enumerate(depths) if depth < 0), 0)
        if _is_one_number(argument := text[call.end() : close], on_plant):
            text = f"{text[: call.end()]}[{argument}]{text[close:]}"
    return text


def _is_one_number(argument: str, on_plant: bool) -> bool:
    """Whether it reads no vector. Only a plant says that an entry of obs or action is none."""
    try:
        [statement] = syntax_tree(argument.strip()).body
    except ValueError:
        return False
    if not isinstance(statement, ast.Expr) or isinstance(statement.value, ast.Tuple | ast.List):
        return False
    nodes = [*ast.walk(statement)]
    entries = [
        x.value
        for x in nodes
        if isinstance(x, ast.Subscript) and not isinstance(x.slice, ast.Slice)
    ]
    return not any(
        x.id in ("info", "env") or (x.id in _VECTORS and not (on_plant and x in entries))
        for x in nodes
        if isinstance(x, ast.Name)
    )
