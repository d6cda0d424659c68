"""Writes a run's header and source."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from reqward import files
from reqward.deploy.c import statements
from reqward.deploy.c.about import about, verdict
from reqward.deploy.c.vectors import Vectors, record
from reqward.deploy.folder import DeployedRun, open_run
from reqward.deploy.interface import interface
from reqward.deploy.program import ControllerProgram
from reqward.deploy.spaces import ScoreGroup
from reqward.errors import InputError
from reqward.files import JsonObject
from reqward.policy.file import MASK
from reqward.policy.network import Layer, Network

NAMES = "controller.h", "controller.c"
_WIDTH = 96  # characters in a line of a comment or an array
_LIBRARY = "/* functions */"  # marks where the source gets the math functions that it calls


@dataclass(frozen=True)
class _TemplateValues:
    """What the templates read, by these names."""

    program: ControllerProgram
    statements: statements.Statements
    network: Network
    groups: list[ScoreGroup]
    choices: Sequence[float]  # the plant's, if its action is discrete
    fallback: list[float]
    proven: bool
    about: list[str]  # the paragraphs of the header's comment
    vectors: Vectors


def export_c(
    run: str | Path,
    out: str | Path,
    *,
    fallback: Sequence[float] | None = None,
    overwrite: bool = False,
) -> JsonObject:
    """Write a run's controller, with its monitors and fallback, as C99.

    Args:
        run: The folder of a run whose training has ended.
        out: The folder that gets `controller.h` and `controller.c`.
        fallback: The action after an alarm. By default it is the task's, or else the action nearest
            to 0.
        overwrite: Whether to replace files of those names.

    Returns:
        The object that `export --json` prints: the `files`, whether the controller is `proven`,
        that `verdict` in words, the `fallback`, the requirements that are `monitored`, and for each
        that is `unmonitored` the signal that the observation does not show.

    Raises:
        InputError: If the run is damaged, a file exists, or the policy has no form in C.

    Examples:
        >>> import reqward
        >>> _ = reqward.train_task("cruise", out="cruise-run", steps=1000)
        >>> written = reqward.export_c("cruise-run", "firmware")
        >>> written["files"]
        ['firmware/controller.h', 'firmware/controller.c']
        >>> written["proven"], written["fallback"]  # `run_task` would prove it too
        (False, [-3.0])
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
    program = values.program
    return {
        "files": [*map(str, paths)],
        "proven": opened.proven,
        "verdict": verdict(opened),
        "fallback": values.fallback,
        "monitored": [check.requirement.text for check in program.checks],
        "unmonitored": program.unwatched,
    }


def _values(run: DeployedRun, given: Sequence[float] | None) -> _TemplateValues:
    task, chosen = run.task, given is not None or bool(run.task.fallback)
    observations, size, actions, safe = interface(run, given, idle=not chosen)
    choices = task.plant.choices if task.plant else ()
    fallback = [choices[int(safe[0])]] if choices else safe.tolist()
    program = ControllerProgram(task, (observations, actions.space), size, run.proven)
    wanted = [program.readable, *program.network_input, *(kept.next for kept in program.kept)]
    wanted += [check.broken for check in program.checks]
    codes = [program.watch, program.finish]
    return _TemplateValues(
        program=program,
        statements=statements.Statements(program.assembler, codes, wanted),
        network=run.policy.network,
        groups=actions.groups,
        choices=choices,
        fallback=fallback,
        proven=run.proven,
        about=[*about(run, program, fallback, chosen)],
        vectors=record(run),
    )


def _sources(values: _TemplateValues) -> Iterator[str]:
    """Yield the text of the header, then of the source."""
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
            vars(values), library=_LIBRARY, activations=_activations
        )
        for name in NAMES
    )
    yield header
    yield source.replace(_LIBRARY, statements.library(source))


def _comment(paragraphs: Iterable[str]) -> str:
    """Return the paragraphs as a C comment, from which a user's text cannot escape.

    Comment delimiters and trigraphs are broken up by a space. Backslashes and all but printable
    ASCII become underscores.
    """
    lines = list[str]()
    for paragraph in paragraphs:
        text = re.sub(r"[^ -\[\]-~]", "_", re.sub(r"\s", " ", paragraph))
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
        listed = text.startswith(" ")
        if not (listed or (text.startswith("SHA") and lines[-1].startswith("SHA"))):
            lines.append("")
        lines += textwrap.wrap(text, _WIDTH, subsequent_indent="    " if listed else "")
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines[1:]), " */"])


def _floats(given: ArrayLike, indent: str = "    ") -> str:
    """Return the initialiser of a float array of any rank."""
    if (values := np.asarray(given)).ndim > 1:
        return "{\n" + "".join(f"{indent}{_floats(row, indent * 2)},\n" for row in values) + "}"
    return _listed(map(statements.single, values), indent)


def _listed(numbers: Iterable[str], indent: str) -> str:
    text = "{" + ", ".join(numbers) + "}"
    return textwrap.fill(
        text, _WIDTH - len(indent), subsequent_indent=indent, break_on_hyphens=False
    )


def _activations(layer: Layer, x: str) -> Iterator[tuple[int, int, str]]:
    """Yield (first, end, expression in `x`) for each range of neurons with one activation.

    Ranges whose activation is the identity are left out.
    """
    first = 0
    for curve, neurons in groupby(layer.activation.curves):
        end = first + len([*neurons])
        if (value := statements.activation(curve, x)) != x:
            yield first, end, value
        first = end
