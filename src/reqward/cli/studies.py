"""The command that compares rewards over many runs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import cast

from click import Command, argument, command, option

import reqward
from reqward.cli.options import JSON, RAY
from reqward.cli.output import STATUS, finish, working
from reqward.evidence.study_record import MEASURES, StudyRecord, SummaryRow
from reqward.report.findings import by_task, findings, run_count, with_interval


@command
@argument("file")
@option("--out", metavar="DIR", type=Path, help="The study's folder; by default under runs/.")
@option("--jobs", type=int, help="How many runs train at once; by default one per core.")
@RAY
@option("--overwrite", is_flag=True, help="Train again the runs whose definition has changed.")
@JSON
def study(
    file: str, out: Path | None, jobs: int | None, ray: str | None, overwrite: bool, as_json: bool
) -> None:
    """Train tasks x methods x seeds, and compare the methods.

    FILE is a study file, or the name of a bundled study. An unfinished study resumes.
    The exit status is 3 if a run has failed.
    """
    with working() as progress:
        result = reqward.run_study(
            file, out=out, jobs=jobs, ray=ray, overwrite=overwrite, progress=progress
        )
    lines = [*_describe(cast(StudyRecord, result)), f"Report: {result['report']}"]
    finish(result, lines, as_json, STATUS["unknown"] if result["failed"] else 0)


def _describe(result: StudyRecord) -> Iterator[str]:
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


def _cells(row: SummaryRow) -> list[str]:
    means = [f"{estimate['mean']:.2f}" if (estimate := row[m]) else "-" for m in MEASURES]
    return [row["method"], run_count(row), *means, with_interval(row["S+T"]) if row["S+T"] else "-"]


COMMANDS: list[Command] = [study]
