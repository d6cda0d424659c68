"""A study's record as CSV files. What is unknown is an empty cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from reqward.evidence.study_record import MEASURES, StudyRecord
from reqward.tables import write_csv

_Rows = Iterator[Sequence[object]]  # the header first
_NO_INTERVAL = (None, None)


def _results(record: StudyRecord) -> _Rows:
    keys = ["task", "method", "seed", "status", *MEASURES, "env_return", "steps", "best_step"]
    keys += ["seconds", "resumed", "folder", "cause"]
    shares = [run["requirements"] if run["status"] == "finished" else {} for run in record["runs"]]
    specs = list(dict.fromkeys(spec for of_run in shares for spec in of_run))
    yield [*keys, *specs]
    for run, of_run in zip(record["runs"], shares, strict=True):
        yield [*map(run.get, keys), *map(of_run.get, specs)]


def _summary(record: StudyRecord) -> _Rows:
    yield ["task", "method", "finished", "failed", "measure", "mean", "iqm", "low", "high"]
    for row in record["summary"]:
        head = [row["task"], row["method"], row["finished"], row["failed"]]
        for measure in MEASURES:
            if estimate := row[measure]:
                interval = estimate["interval"] or _NO_INTERVAL
                yield [*head, measure, estimate["mean"], estimate["iqm"], *interval]
            else:
                yield [*head, measure, None, None, *_NO_INTERVAL]
        for spec, share in row["comfort"].items():
            yield [*head, spec, share, None, *_NO_INTERVAL]


def _curves(record: StudyRecord) -> _Rows:
    yield ["task", "method", "measure", "step", "iqm", "low", "high"]
    for curve in record["curves"]:
        head = [curve["task"], curve["method"], curve["measure"]]
        for step, iqm, ends in zip(curve["steps"], curve["iqm"], curve["intervals"], strict=True):
            yield [*head, step, iqm, *(ends or _NO_INTERVAL)]


TABLES = {"results.csv": _results, "summary.csv": _summary, "curves.csv": _curves}


def write_tables(record: StudyRecord, folder: Path) -> None:
    for name, table in TABLES.items():
        header, *rows = table(record)
        write_csv(folder / name, map(str, header), rows)
