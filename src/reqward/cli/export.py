"""The command that writes a controller as C."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

import reqward
from reqward.cli.describe import numbers
from reqward.cli.options import JSON, OVERWRITE
from reqward.cli.output import finish
from reqward.files import JsonObject


@click.command
@click.argument("run", type=Path)
@click.option("--c", "out", metavar="DIR", type=Path, required=True, help="Write the files here.")
@click.option(
    "--fallback",
    type=float,
    multiple=True,
    help="The action after an alarm, once for each of its numbers. By default the task's.",
)
@OVERWRITE
@JSON
def export(
    run: Path, out: Path, fallback: tuple[float, ...], overwrite: bool, as_json: bool
) -> None:
    """Write a run's controller, with its monitors and its fallback, as C99."""
    result = reqward.export_c(run, out, fallback=fallback or None, overwrite=overwrite)
    finish(result, _describe(result), as_json)


def _describe(result: JsonObject) -> Iterator[str]:
    yield f"Wrote {' and '.join(result['files'])}."
    yield result["verdict"]
    yield from (f"  monitored  {text}" for text in result["monitored"])
    for text, hidden in result["unmonitored"].items():
        yield f"  not monitored, as the observation does not show {hidden}:  {text}"
    yield f"From the first alarm on, the action is {numbers(result['fallback'])}."
