"""A study from end to end: check, train and evaluate every run, and compare them."""

from __future__ import annotations

import shutil
import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from reqward.errors import InputError
from reqward.evidence.run_folder import RunFolder
from reqward.progress import Progress, silent
from reqward.study.folder import Run, StudyFolder
from reqward.study.job import Job, check, pack, unpack, work
from reqward.study.plan import Study, load_study
from reqward.study.pool import Failure, open_workers, run_jobs
from reqward.study.summary import summarise, write_tables
from reqward.study.workers import Workers


def run_study(
    study: str | Path,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Run a study file, or a bundled study. Return the object that `study --json` prints.

    `jobs` runs train at once: in local processes, by default one per core, or on the Ray
    cluster at the address `ray`. `out` defaults to a folder under runs/. Finished runs in it are
    kept and others resume; one whose definition has changed is replaced only if `overwrite` is
    set. A run that fails is reported as failed, and raises nothing.
    """
    plan = load_study(study)
    folder = StudyFolder(out or Path("runs", f"study-{plan.name}"))
    # Seed by seed, so that a study that is cut short has treated its methods alike.
    runs = [Run(cell, seed) for seed in plan.seeds for cell in plan.cells]
    folder.check(plan.name, overwrite)
    with closing(open_workers(jobs, ray)) as workers, RunFolder(folder.path).locked():
        folder.check(plan.name, overwrite)  # another study may have come and gone meanwhile
        outdated = _outdated(folder, runs, overwrite)
        left = [r for r in runs if r.place in outdated or not r.evaluation(folder.run(r))]
        _check(plan, left, workers, progress)
        if outdated or not folder.record.exists():
            _withdraw(folder, plan, outdated)
        failures = _finish(folder, left, workers, progress, len(runs))
        progress("writing the report", 0, 0)
        result = summarise(plan, folder, failures)
        folder.write(result)
        write_tables(result, folder.path)
        from reqward.report.study import write_study_report  # matplotlib is slow to import

        write_study_report(result, plan.text, folder.report)
    return {"out": str(folder.path), "report": str(folder.report), **result}


def _outdated(folder: StudyFolder, runs: list[Run], overwrite: bool) -> set[Path]:
    found = [(run, keys) for run in runs if (keys := run.differences(folder.run(run)))]
    if found and not overwrite:
        run, keys = found[0]
        raise InputError(
            f"{len(found)} run(s) here were defined otherwise, such as {run.place}, "
            f"which differs in {', '.join(keys)}.",
            "Choose another --out, or pass --overwrite to train those again and keep the rest.",
            folder.path,
        )
    return {run.place for run, _ in found}


def _check(plan: Study, runs: list[Run], workers: Workers, progress: Progress) -> None:
    """Try each method on each task where it will run, and raise for the first that fails."""
    cells = list({run.place.parent: run.cell for run in runs}.values())
    failures = {}
    for done, (position, result) in enumerate(run_jobs(workers, check, cells), 1):
        progress("checking tasks and methods", done, len(cells))
        if isinstance(result, Failure):
            failures[position] = result
            if result.lost:
                break
    if failures:
        cell, failure = cells[min(failures)], failures[min(failures)]
        failing = Counter(cells[position].task for position in failures)[cell.task]
        whole_task = failing == sum(other.task == cell.task for other in plan.cells)
        cause, fix = (e.cause, e.fix) if (e := failure.error) else (failure.cause, "")
        if failure.lost and workers.share_disk:
            fix = 'In a script, call run_study under: if __name__ == "__main__":'
        line = cell.lines[0 if whole_task else 1]
        raise InputError(f"{cell.task}, {cell.method}: {cause}", fix, plan.file, line)


def _withdraw(folder: StudyFolder, plan: Study, outdated: set[Path]) -> None:
    """Mark the folder as this study's. Remove outdated runs, and first what sums them up."""
    folder.write({"name": plan.name})
    for name in (folder.report.name, "results.csv", "summary.csv", "curves.csv"):
        (folder.path / name).unlink(missing_ok=True)
    for place in outdated:
        discarded = (folder.path / place).with_name(".discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        (folder.path / place).rename(discarded)  # at once, or half a run could be left
        shutil.rmtree(discarded)


def _finish(
    folder: StudyFolder, runs: list[Run], workers: Workers, progress: Progress, total: int
) -> dict[Path, Failure]:
    paths = [folder.run(run).path.absolute() for run in runs]
    jobs = (
        Job(run, path if workers.share_disk else pack(path))
        for run, path in zip(runs, paths, strict=True)
    )
    failures, kept = {}, total - len(runs)
    progress(f"training: {len(runs)} of {total} runs are left", 0, 0)
    for done, (position, result) in enumerate(run_jobs(workers, work, jobs), kept + 1):
        run = runs[position]
        label = f"{run.cell.task}, {run.cell.method}, seed {run.seed}"
        if isinstance(result, Failure):
            if result.disk_full and workers.share_disk:  # every other run would fail too
                raise result.disk_full
            failures[run.place] = result
            warnings.warn(f"{label} failed: {result.cause}", stacklevel=3)
            progress(f"{label}: failed", done, total)
        else:
            unpack(result, paths[position])
            rates = (run.evaluation(folder.run(run)) or {})["rates"]
            progress(f"{label}: S+T {rates['S+T']:.2f}", done, total)
    return failures
