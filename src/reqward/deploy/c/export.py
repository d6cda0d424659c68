"""Writes a run's header and source."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from reqward import files
from reqward.deploy.c import statements
from reqward.deploy.c.about import about, verdict
from reqward.deploy.c.vectors import record
from reqward.deploy.folder import Run, open_run
from reqward.deploy.interface import interface
from reqward.deploy.program import Controller
from reqward.errors import InputError
from reqward.policy.file import MASK
from reqward.policy.network import Layer

NAMES = "controller.h", "controller.c"
_WIDTH = 96
_LIBRARY = "/* functions */"


def export_c(
    run: str | Path,
    out: str | Path,
    *,
    fallback: Sequence[float] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a run's controller, with its monitors and fallback, as C99 in the folder `out`.

    `fallback` replaces the task's. Without either it is the action nearest to 0. Return the
    `files`, whether it is `proven`, that `verdict` in words, the `fallback`, the requirements that
    are `monitored`, and for each that is `unmonitored` what it would need.
    """
    paths = [Path(out, name) for name in NAMES]
    for path in paths:
        files.check_free(path, overwrite)
    opened = open_run(run)
    if MASK in opened.policy.metadata:
        cause = "this policy was trained with an action mask, which the C code does not take."
        raise InputError(cause, "Use reqward.Runtime.", run)
    values = _values(opened, fallback)
    for path, text in zip(paths, [*_sources(values)], strict=True):
        files.write(path, text)
    program: Controller = values["program"]
    return {
        "files": [*map(str, paths)],
        "proven": opened.proven,
        "verdict": verdict(opened),
        "fallback": values["fallback"],
        "monitored": [check.requirement.text for check in program.checks],
        "unmonitored": program.unwatched,
    }


def _values(run: Run, given: Sequence[float] | None) -> dict[str, Any]:
    task, chosen = run.task, given is not None or bool(run.task.fallback)
    observations, size, actions, safe = interface(run, given, idle=not chosen)
    choices = task.plant.choices if task.plant else ()
    fallback = [choices[int(safe[0])]] if choices else safe.tolist()
    program = Controller(task, (observations, actions.space), size, run.proven)
    wanted = [program.readable, *program.fed, *(kept.next for kept in program.kept)]
    wanted += [check.broken for check in program.checks]
    codes = [program.watch, program.finish]
    return {
        "program": program,
        "statements": statements.Statements(program.assembler, codes, wanted),
        "network": run.policy.network,
        "groups": actions.groups,
        "choices": choices,
        "fallback": fallback,
        "proven": run.proven,
        "about": [*about(run, program, fallback, chosen)],
        "vectors": record(run),
    }


def _sources(values: dict[str, Any]) -> Iterator[str]:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("reqward.deploy.c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"comment": _comment, "floats": _floats, "double": statements.double}
    templates.filters["integers"] = lambda values: _listed(map(str, values), "    ")
    header, source = (
        templates.get_template(f"{name}.jinja").render(
            values, library=_LIBRARY, activations=_activations
        )
        for name in NAMES
    )
    yield header
    yield source.replace(_LIBRARY, statements.library(source))


def _comment(paragraphs: Iterable[str]) -> str:
    """Users' text stays in it: it has no end of a comment, trigraph, backslash or odd character."""
    lines = list[str]()
    for paragraph in paragraphs:
        text = re.sub(r"[^ -\[\]-~]", "_", re.sub(r"\s", " ", paragraph))
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
        listed = text.startswith(" ")
        lines += [""] * (not (listed or (text.startswith("SHA") and lines[-1].startswith("SHA"))))
        lines += textwrap.wrap(text, _WIDTH, subsequent_indent=" " * 4 * listed)
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines[1:]), " */"])


def _floats(values: Any, indent: str = "    ") -> str:
    if np.ndim(values) > 1:
        return "{\n" + "".join(f"{indent}{_floats(row, indent * 2)},\n" for row in values) + "}"
    return _listed(map(statements.single, values), indent)


def _listed(numbers: Iterable[str], indent: str) -> str:
    text = "{" + ", ".join(numbers) + "}"
    return textwrap.fill(
        text, _WIDTH - len(indent), subsequent_indent=indent, break_on_hyphens=False
    )


def _activations(layer: Layer, x: str) -> Iterator[tuple[int, int, str]]:
    """Yield the first and the end of each run of like neurons, and their value."""
    first = 0
    for curve, neurons in groupby(layer.activation.curves):
        end = first + len([*neurons])
        if (value := statements.activation(curve, x)) != x:
            yield first, end, value
        first = end
