"""A study from end to end: check, train and evaluate every run, and compare them."""

from __future__ import annotations

import shutil
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from reqward.errors import InputError
from reqward.evidence.run_folder import RunFolder
from reqward.progress import Progress, silent
from reqward.study.folder import StudyFolder, StudyRun
from reqward.study.job import Job, check, pack, unpack, work
from reqward.study.plan import Study, load_study
from reqward.study.pool import Failure, open_workers, run_jobs
from reqward.study.summary import summarise
from reqward.study.tables import TABLES, write_tables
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
    """Train every method of a study on every task with every seed, and compare the methods.

    Finished runs in the folder are kept, and others resume. A run that fails is reported as
    failed, and raises nothing. A script must call this under `if __name__ == "__main__":`.

    Args:
        study: A study file, or a bundled study's name.
        out: The study's folder; by default one under runs/.
        jobs: How many runs train at once; by default one per core.
        ray: The HOST:PORT of a running Ray cluster, to use in place of local processes.
        overwrite: Whether to train again the runs whose definition has changed.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.

    Returns:
        The object that `study --json` prints.

    Examples:
        >>> import pathlib, reqward
        >>> text = '''
        ... tasks: [cartpole]
        ... methods: [hprs, sparse]
        ... seeds: 1
        ... steps: 64  # enough to see it work
        ... train: {envs: 1, options: {n_steps: 64, batch_size: 64}}
        ... '''
        >>> _ = pathlib.Path("rewards.yaml").write_text(text)
        >>> result = reqward.run_study("rewards.yaml", jobs=1)
        >>> [(run["method"], run["status"]) for run in result["runs"]]
        [('hprs', 'finished'), ('sparse', 'finished')]
    """
    plan = load_study(study)
    folder = StudyFolder(out or Path("runs", f"study-{plan.name}"))
    # Seed by seed, so that a study that is cut short has treated its methods alike.
    runs = [StudyRun(experiment, seed) for seed in plan.seeds for experiment in plan.experiments]
    folder.check(plan.name, overwrite)
    with closing(open_workers(jobs, ray)) as workers, RunFolder(folder.path).locked():
        folder.check(plan.name, overwrite)  # another study may have come and gone meanwhile
        outdated = _outdated(folder, runs, overwrite)
        left = [r for r in runs if r.place in outdated or not r.evaluation(folder.run(r))]
        _check_all(plan, left, workers, progress)
        if outdated or not folder.record.exists():
            _remove_outdated(folder, plan, outdated)
        failures = _train_all(folder, left, workers, progress, len(runs))
        progress("writing the report", 0, 0)
        result = summarise(plan, folder, failures)
        folder.write(result)
        write_tables(result, folder.path)
        from reqward.report.study import write_study_report  # matplotlib is slow to import

        write_study_report(result, plan.text, folder.report)
    return {"out": str(folder.path), "report": str(folder.report), **result}


def _outdated(folder: StudyFolder, runs: list[StudyRun], overwrite: bool) -> set[Path]:
    """Return the folders of runs that were defined otherwise, or raise unless `overwrite`."""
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


def _check_all(plan: Study, runs: list[StudyRun], workers: Workers, progress: Progress) -> None:
    """Try each method on each task where it will run, and raise for the first that fails."""
    experiments = list({run.place.parent: run.experiment for run in runs}.values())
    failures = {}
    for done, (position, result) in enumerate(run_jobs(workers, check, experiments), 1):
        progress("checking tasks and methods", done, len(experiments))
        if isinstance(result, Failure):
            failures[position] = result
            if result.lost:
                break
    if failures:
        experiment, failure = experiments[min(failures)], failures[min(failures)]
        failing = sum(experiments[position].task == experiment.task for position in failures)
        whole_task = failing == sum(other.task == experiment.task for other in plan.experiments)
        cause, fix = (e.cause, e.fix) if (e := failure.error) else (failure.cause, "")
        if failure.lost and workers.share_disk:
            fix = 'In a script, call run_study under: if __name__ == "__main__":'
        line = experiment.task_line if whole_task else experiment.method_line
        raise InputError(f"{experiment.task}, {experiment.method}: {cause}", fix, plan.file, line)


def _remove_outdated(folder: StudyFolder, plan: Study, outdated: set[Path]) -> None:
    """Mark the folder as this study's. Remove the summary, and then the outdated runs."""
    folder.write({"name": plan.name})
    for name in (folder.report.name, *TABLES):
        (folder.path / name).unlink(missing_ok=True)
    for place in outdated:
        discarded = (folder.path / place).with_name(".discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        (folder.path / place).rename(discarded)  # atomic, so no half of a run is left
        shutil.rmtree(discarded)


def _train_all(
    folder: StudyFolder, runs: list[StudyRun], workers: Workers, progress: Progress, total: int
) -> dict[Path, Failure]:
    """Train and evaluate these runs, of a `total` in the study. Return those that failed."""
    paths = [folder.run(run).path.absolute() for run in runs]
    jobs = (
        Job(run, path if workers.share_disk else pack(path))
        for run, path in zip(runs, paths, strict=True)
    )
    failures, kept = {}, total - len(runs)
    progress(f"training: {len(runs)} of {total} runs are left", 0, 0)
    for done, (position, result) in enumerate(run_jobs(workers, work, jobs), kept + 1):
        run = runs[position]
        label = f"{run.experiment.task}, {run.experiment.method}, seed {run.seed}"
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
