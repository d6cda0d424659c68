"""A study's record: a row for each run, statistics for each method, and notes on their limits."""

from __future__ import annotations

from collections.abc import Iterator
from math import comb
from pathlib import Path
from statistics import fmean

import numpy as np

from reqward.evidence.study_record import (
    MEASURES,
    Estimate,
    FailedRun,
    FinishedRun,
    LearningCurve,
    Measure,
    MethodComparison,
    Scores,
    StudyRecord,
    SummaryRow,
)
from reqward.files import JsonObject
from reqward.study.folder import StudyFolder, StudyRun
from reqward.study.plan import Experiment, Study
from reqward.study.pool import Failure
from reqward.study.schema import Conditions
from reqward.study.statistics import difference, estimate, interval, iqm

ENOUGH_SEEDS = 10  # with fewer, a note warns that the intervals are too narrow
_CURVE_RESAMPLES = 1000  # for each point of a curve, whose band is only drawn
_COMPARED: tuple[Measure, ...] = ("S+T", "S+T+C")

_ByTask = list[list[FinishedRun]]  # one method's runs on each task: the bootstrap's strata


def summarise(study: Study, folder: StudyFolder, failures: dict[Path, Failure]) -> StudyRecord:
    """Return the record of a study whose runs have all finished, or are among the `failures`."""
    runs: list[FinishedRun | FailedRun] = []
    summary: list[SummaryRow] = []
    curves: list[LearningCurve] = []
    finished: dict[str | None, dict[str, _ByTask]] = {}  # by task, and then by method
    for experiment in study.experiments:
        done, training_curves = [], []
        for run in (StudyRun(experiment, seed) for seed in study.seeds):
            if failure := failures.get(run.place):
                runs.append(_failed_run(run, failure))
                continue
            training = folder.run(run).read("training") or {}
            done.append(_finished_run(run, run.evaluation(folder.run(run)) or {}, training))
            runs.append(done[-1])
            training_curves.append(training["curve"])
        curves += _learning_curves(experiment, training_curves)
        finished.setdefault(experiment.task, {})[experiment.method] = [done]
        row = _summary_row(experiment.task, experiment.method, [done], len(study.seeds))
        row["steps"] = experiment.steps
        for spec in experiment.comfort if done else ():
            row["comfort"][spec] = fmean(run["requirements"][spec] for run in done)
        summary.append(row)
    tasks, methods = list(finished), list(finished[study.experiments[0].task])
    if len(tasks) > 1:
        finished[None] = {m: [finished[task][m][0] for task in tasks] for m in methods}
        planned = len(tasks) * len(study.seeds)
        summary += [_summary_row(None, m, finished[None][m], planned) for m in methods]
    return {
        "name": study.name,
        "description": study.description,
        "seeds": study.seeds,
        "episodes": study.experiments[0].episodes,
        "failed": len(failures),
        "summary": summary,
        "comparisons": [c for task in finished for c in _comparisons(task, finished[task])],
        "notes": list(_notes(study, runs, summary)),
        "runs": runs,
        "curves": curves,
    }


def _scores(evaluation: JsonObject) -> Scores:
    rates, pam = evaluation["rates"], evaluation["score"]
    return {"S": rates["S"], "S+T": rates["S+T"], "S+T+C": rates["S+T+C"], "PAM": pam}


def _failed_run(run: StudyRun, failure: Failure) -> FailedRun:
    return {
        "task": run.experiment.task,
        "method": run.experiment.method,
        "seed": run.seed,
        "folder": run.place.as_posix(),
        "status": "failed",
        "cause": failure.cause,
        "traceback": failure.traceback,
    }


def _finished_run(run: StudyRun, evaluation: JsonObject, training: JsonObject) -> FinishedRun:
    return {
        "task": run.experiment.task,
        "method": run.experiment.method,
        "seed": run.seed,
        "folder": run.place.as_posix(),
        "status": "finished",
        **_scores(evaluation),
        "env_return": evaluation["env_return"],
        "requirements": evaluation["requirements"],
        "steps": training["steps"],
        "best_step": training["best_step"],
        "seconds": training["seconds"],
        "resumed": training.get("resumed", False),
    }


def _values(strata: _ByTask, measure: Measure) -> list[list[float]]:
    return [[run[measure] for run in runs] for runs in strata]


def _summary_row(task: str | None, method: str, strata: _ByTask, planned: int) -> SummaryRow:
    """A method with no finished run on one of the tasks gets no estimates, since they would cover
    other tasks than those of its rivals."""

    def of(measure: Measure) -> Estimate | None:
        return estimate(_values(strata, measure)) if all(strata) else None

    count = sum(map(len, strata))
    return {
        "task": task,
        "method": method,
        "steps": None,
        "finished": count,
        "failed": planned - count,
        "S": of("S"),
        "S+T": of("S+T"),
        "S+T+C": of("S+T+C"),
        "PAM": of("PAM"),
        "comfort": {},
    }


def _comparisons(task: str | None, methods: dict[str, _ByTask]) -> Iterator[MethodComparison]:
    """Compare the method with the greatest IQM with each other one."""
    for measure in _COMPARED:
        values = {name: _values(runs, measure) for name, runs in methods.items() if all(runs)}
        iqms = {name: float(iqm(np.concatenate(values[name]))) for name in values}
        ranked = sorted(iqms, key=lambda name: -iqms[name])
        for other in ranked[1:]:
            ends = difference(values[ranked[0]], values[other])
            yield {
                "task": task,
                "measure": measure,
                "leader": ranked[0],
                "other": other,
                "difference": iqms[ranked[0]] - iqms[other],
                "interval": ends,
                "distinct": bool(ends and ends[0] > 0),
            }


def _learning_curves(
    experiment: Experiment, curves: list[list[JsonObject]]
) -> Iterator[LearningCurve]:
    """Combine the seeds' curves. A resumed run may have been evaluated at other steps, so all are
    interpolated at the steps of the run with the most evaluations."""
    if not curves:
        return
    steps = [point["step"] for point in max(curves, key=len)]
    for measure in MEASURES:
        by_step = np.transpose(  # (step, seed)
            [
                np.interp(steps, [p["step"] for p in curve], [_scores(p)[measure] for p in curve])
                for curve in curves
            ]
        )
        yield {
            "task": experiment.task,
            "method": experiment.method,
            "measure": measure,
            "steps": steps,
            "iqm": iqm(by_step).tolist(),
            "intervals": [interval([values], _CURVE_RESAMPLES) for values in by_step],
        }


def _notes(
    study: Study, runs: list[FinishedRun | FailedRun], summary: list[SummaryRow]
) -> Iterator[str]:
    if failed := sum(run["status"] == "failed" for run in runs):
        yield (
            f"{failed} of {len(runs)} runs failed, and are left out of every figure. That flatters "
            "a method whose bad runs are the ones that fail."
        )
    if any(row["finished"] == 1 for row in summary):
        yield "One seed shows no spread: such a row has no interval, and cannot be ranked."
    seeds = min((row["finished"] for row in summary if row["finished"] > 1), default=ENOUGH_SEEDS)
    if seeds < ENOUGH_SEEDS and len(study.seeds) > 1:
        # Of the C(2n, n) orders of two methods' n runs each, two have one method wholly ahead.
        yield (
            f"With {seeds} seeds the intervals are too narrow, and every lead is tentative: use "
            f"{ENOUGH_SEEDS} or more. Of two equal methods, one beats the other in all its runs "
            f"by chance about 1 time in {comb(2 * seeds, seeds) // 2:,}."
        )
    intervals = (row["S+T"]["interval"] for row in summary if row["S+T"])
    if any(ends and ends[0] == ends[1] for ends in intervals):
        yield "An interval of no width says that these seeds agreed, not that all seeds would."
    if resumed := sum(run["resumed"] for run in runs if run["status"] == "finished"):
        yield (
            f"{resumed} run(s) went on from a checkpoint, and differ from an unbroken run of "
            "the same seed."
        )
    conditions: dict[str, list[list[object]]] = {}
    for experiment in study.experiments:
        given = [experiment.evaluation.definition.get(key) for key in Conditions.model_fields]
        conditions.setdefault(experiment.task, []).append(given)
    for task, (first, *others) in conditions.items():
        if any(other != first for other in others):
            yield f"The methods of {task} were evaluated under different conditions."
