"""Sums a study's runs up: a row for each, statistics for each method, and what they do not show."""

from __future__ import annotations

from collections.abc import Iterator
from math import comb
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from reqward.report.findings import MEASURES, Row
from reqward.study.folder import Run, StudyFolder
from reqward.study.plan import Cell, Study
from reqward.study.pool import Failure
from reqward.study.schema import Conditions
from reqward.study.statistics import difference, estimate, interval, iqm
from reqward.tables import write_csv

ENOUGH_SEEDS = 10


def summarise(study: Study, folder: StudyFolder, failures: dict[Path, Failure]) -> dict[str, Any]:
    """Return the study's record. A task of None stands for all tasks together."""
    runs, summary, curves = list[Row](), list[Row](), list[Row]()
    finished: dict[str | None, dict[str, list[list[Row]]]] = {}  # by task and method, then task
    for cell in study.cells:
        members = [Run(cell, seed) for seed in study.seeds]
        rows = [_row(run, folder, failures.get(run.place)) for run in members]
        done = [row for row in rows if row["status"] == "finished"]
        curves += _curves(cell, [row.pop("curve") for row in done])
        runs += rows
        finished.setdefault(cell.task, {})[cell.method] = [done]
        comfort = {s: fmean(row["requirements"][s] for row in done) for s in cell.comfort if done}
        head = {"task": cell.task, "method": cell.method, "steps": cell.steps}
        summary.append(head | _statistics([done], len(rows)) | {"comfort": comfort})
    tasks, methods = list(finished), list(finished[study.cells[0].task])
    if len(tasks) > 1:
        finished[None] = {m: [finished[task][m][0] for task in tasks] for m in methods}
        for method, strata in finished[None].items():
            figures = _statistics(strata, len(tasks) * len(study.seeds))
            summary.append(
                {"task": None, "method": method, "steps": None, **figures, "comfort": {}}
            )
    return {
        "name": study.name,
        "description": study.description,
        "seeds": study.seeds,
        "episodes": study.cells[0].episodes,
        "failed": len(failures),
        "summary": summary,
        "comparisons": [c for task in finished for c in _comparisons(task, finished[task])],
        "notes": list(_notes(study, runs, summary)),
        "runs": runs,
        "curves": curves,
    }


def _measures(result: dict[str, Any]) -> dict[str, float]:
    return {**result["rates"], "PAM": result["score"]}


def _row(run: Run, study: StudyFolder, failure: Failure | None) -> Row:
    row = {"task": run.cell.task, "method": run.cell.method, "seed": run.seed}
    row["folder"] = run.place.as_posix()
    if failure:
        return row | {"status": "failed", "cause": failure.cause, "traceback": failure.traceback}
    folder = study.run(run)
    result, training = run.evaluation(folder) or {}, folder.read("training") or {}
    return {
        **row,
        "status": "finished",
        **_measures(result),
        **{key: result[key] for key in ("env_return", "requirements")},
        **{key: training[key] for key in ("steps", "best_step", "seconds", "curve")},
        "resumed": training.get("resumed", False),
    }


def _values(strata: list[list[Row]], measure: str) -> list[list[float]]:
    return [[row[measure] for row in rows] for rows in strata]


def _statistics(strata: list[list[Row]], planned: int) -> Row:
    """A method with no finished run on some task has no figures: it would be judged on others."""
    count = sum(map(len, strata))
    figures = {m: estimate(_values(strata, m)) if all(strata) else None for m in MEASURES}
    return {"finished": count, "failed": planned - count, **figures}


def _comparisons(task: str | None, methods: dict[str, list[list[Row]]]) -> Iterator[Row]:
    """Set the method with the greatest IQM against each other one."""
    for measure in ("S+T", "S+T+C"):
        values = {name: _values(rows, measure) for name, rows in methods.items() if all(rows)}
        centres = {name: float(iqm(np.concatenate(values[name]))) for name in values}
        ranked = sorted(centres, key=lambda name: -centres[name])
        for other in ranked[1:]:
            ends = difference(values[ranked[0]], values[other])
            yield {
                "task": task,
                "measure": measure,
                "leader": ranked[0],
                "other": other,
                "difference": centres[ranked[0]] - centres[other],
                "interval": ends,
                "distinct": bool(ends and ends[0] > 0),
            }


def _curves(cell: Cell, curves: list[list[Row]]) -> Iterator[Row]:
    """A resumed run may have been evaluated at other steps, so all are read at one run's."""
    if not curves:
        return
    steps = [point["step"] for point in max(curves, key=len)]
    for measure in MEASURES:
        columns = np.transpose(
            [
                np.interp(steps, [p["step"] for p in curve], [_measures(p)[measure] for p in curve])
                for curve in curves
            ]
        )
        yield {
            "task": cell.task,
            "method": cell.method,
            "measure": measure,
            "steps": steps,
            "iqm": iqm(columns).tolist(),
            "intervals": [interval([column], 1000) for column in columns],
        }


def _notes(study: Study, runs: list[Row], summary: list[Row]) -> Iterator[str]:
    if failed := sum(row["status"] == "failed" for row in runs):
        yield (
            f"{failed} of {len(runs)} runs failed, and are left out of every figure. That flatters "
            "a method whose bad runs are the ones that fail."
        )
    seeds = min((row["finished"] for row in summary if row["finished"]), default=ENOUGH_SEEDS)
    if seeds == 1:
        yield "One seed shows no spread: such a row has no interval, and cannot be ranked."
    seeds = min((row["finished"] for row in summary if row["finished"] > 1), default=ENOUGH_SEEDS)
    if seeds < ENOUGH_SEEDS and len(study.seeds) > 1:
        yield (
            f"With {seeds} seeds the intervals are too narrow, and every lead is tentative: use "
            f"{ENOUGH_SEEDS} or more. Of two equal methods, one beats the other in all its runs "
            f"by chance about 1 time in {comb(2 * seeds, seeds) // 2:,}."
        )
    ends = (row["S+T"]["interval"] for row in summary if row["S+T"])
    if any(pair and pair[0] == pair[1] for pair in ends):
        yield "An interval of no width says that these seeds agreed, not that all seeds would."
    if resumed := sum(row.get("resumed", False) for row in runs):
        yield (
            f"{resumed} run(s) went on from a checkpoint, and differ from an unbroken run of "
            "the same seed."
        )
    conditions: dict[str, list[list[Any]]] = {}
    for cell in study.cells:
        given = [cell.evaluation.definition.get(key) for key in Conditions.model_fields]
        conditions.setdefault(cell.task, []).append(given)
    for task, (first, *others) in conditions.items():
        if any(other != first for other in others):
            yield f"The methods of {task} were evaluated under different conditions."


def write_tables(record: dict[str, Any], folder: Path) -> None:
    """Write results.csv, summary.csv and curves.csv. What is unknown is an empty cell."""
    keys = ["task", "method", "seed", "status", *MEASURES, "env_return", "steps", "best_step"]
    keys += ["seconds", "resumed", "folder", "cause"]
    specs = list(dict.fromkeys(s for run in record["runs"] for s in run.get("requirements", ())))
    rows: list[list[Any]] = [
        [*map(run.get, keys), *map(run.get("requirements", {}).get, specs)]
        for run in record["runs"]
    ]
    write_csv(folder / "results.csv", [*keys, *specs], rows)
    keys, rows = ["task", "method", "finished", "failed"], []
    for row in record["summary"]:
        head = [row[key] for key in keys]
        for measure in MEASURES:
            figures = row[measure] or {}
            ends = figures.get("interval") or [None, None]
            rows.append([*head, measure, figures.get("mean"), figures.get("iqm"), *ends])
        rows += [[*head, spec, share, None, None, None] for spec, share in row["comfort"].items()]
    write_csv(folder / "summary.csv", [*keys, "measure", "mean", "iqm", "low", "high"], rows)
    keys = ["task", "method", "measure"]
    rows = [
        [*map(curve.get, keys), step, value, *(ends or [None, None])]
        for curve in record["curves"]
        for step, value, ends in zip(curve["steps"], curve["iqm"], curve["intervals"], strict=True)
    ]
    write_csv(folder / "curves.csv", [*keys, "step", "iqm", "low", "high"], rows)
