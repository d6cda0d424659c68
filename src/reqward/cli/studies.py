"""The command that compares rewards over many runs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import Command, argument, command, option

import reqward
from reqward.cli.options import JSON, RAY
from reqward.cli.output import STATUS, finish, working
from reqward.report.findings import MEASURES, Row, by_task, findings, runs_of, with_interval


@command
@argument("file")
@option("--out", metavar="DIR", type=Path, help="The study's folder; by default under runs/.")
@option("--jobs", type=int, help="How many runs train at once; by default one per core.")
@RAY
@option("--overwrite", is_flag=True, help="Train again the runs whose definition has changed.")
@JSON
def study(file: str, as_json: bool, **options: Any) -> None:
    """Train tasks x methods x seeds, and compare the methods.

    FILE is a study file, or the name of a bundled study. An unfinished study resumes.
    The exit status is 3 if a run has failed.
    """
    with working() as progress:
        result = reqward.run_study(file, progress=progress, **options)
    finish(result, _lines(result), as_json, STATUS["unknown"] if result["failed"] else 0)


def _lines(result: dict[str, Any]) -> Iterator[str]:
    yield f"Means over seeds; each run's best checkpoint, on {result['episodes']} new episodes."
    for task, rows in by_task(result).items():
        yield f"\n{task} ({rows[0]['steps']:,} steps)" if task else "\nAll tasks"
        table = [["method", "runs", *MEASURES, "S+T: IQM [95%]"], *map(_cells, rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield from (f"  {'  '.join(map(str.ljust, line, widths))}".rstrip() for line in table)
        yield from (f"  {sentence}" for sentence in findings(result, task))
    yield ""
    for run in result["runs"]:
        if run["status"] == "failed":
            yield "Failed: {task}, {method}, seed {seed}: {cause}".format(**run)
    yield from (f"Note: {note}" for note in result["notes"])
    yield f"Report: {result['report']}"


def _cells(row: Row) -> list[str]:
    if not row["S"]:
        return [row["method"], runs_of(row), *["-"] * (len(MEASURES) + 1)]
    means = (f"{row[measure]['mean']:.2f}" for measure in MEASURES)
    return [row["method"], runs_of(row), *means, with_interval(row["S+T"])]


COMMANDS: list[Command] = [study]
