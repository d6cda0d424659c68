"""Fills the report's template from a run folder. It makes no environment and runs no network."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import jinja2

from reqward import files
from reqward.deploy.folder import StoredRun, stored_run
from reqward.errors import InputError
from reqward.evaluate.episode import ENDS
from reqward.evidence.confidence import at_least, guarantee
from reqward.evidence.run_folder import RECORDS, RunFolder
from reqward.explain.bracket import rounded
from reqward.files import JsonObject
from reqward.report.charts import MAX_CHARTS, learning_curves, variable_chart
from reqward.report.diagram import diagram
from reqward.report.explanations import explanation_chart
from reqward.report.html import template
from reqward.report.response import response_charts
from reqward.report.starts import start_chart
from reqward.task.assumptions import inputs
from reqward.task.task import Task


def write_report(out: str | Path) -> Path:
    """Write a run's report.html, a single page that loads nothing from the internet.

    Args:
        out: A run folder whose training and evaluation have finished.

    Returns:
        The path of the page.

    Examples:
        >>> import reqward
        >>> _ = reqward.train_task("cartpole", out="run")
        >>> reqward.write_report("run").name
        'report.html'
    """
    folder = RunFolder(out)
    with folder.locked() if folder.record("run").exists() else nullcontext():
        return fill_report(folder)


def fill_report(folder: RunFolder) -> Path:
    """As `write_report`, for a caller that holds the folder's lock."""
    if not all(folder.record(name).exists() for name in ("run", "training", "episodes")):
        begun = folder.record("run").exists()
        cause = "the run has not finished training." if begun else "this is not a run folder."
        raise InputError(
            cause, 'Make or finish one with "reqward run TASK --out DIR".', folder.path
        )
    files.write(folder.report, report_page(stored_run(folder.path, RECORDS), folder.path))
    return folder.report


def report_page(stored: StoredRun, place: Path) -> str:
    """Return the page's HTML. `place` is the run's folder, for an error to name."""
    task, records = stored.task, stored.records
    run, training, episodes = (records[name] for name in ("run", "training", "episodes"))
    result = records.get("result")
    filters: dict[str, Callable[..., object]] = {
        "g": lambda x: f"{x:.6g}",
        "percent": lambda x: f"{100 * x:.1f}".removesuffix(".0") + "%",
        "rounded": rounded,
        "at_least": at_least,
        "guarantee": guarantee,
        "ended": ENDS.get,
    }
    try:
        return template("report.html", **filters).render(
            run=run, task=task, training=training, result=result, eval=episodes["eval"],
            **_figures(task, training, episodes, result or {}),
            diagram=task.machine and diagram(task.machine), faults=task.machine_faults(),
            remarks=stored.remarks, inputs=inputs, **_explanation(records.get("explanation", {})),
        )  # fmt: skip
    except (KeyError, TypeError, IndexError, jinja2.UndefinedError) as error:
        raise InputError(f"the run's files do not fit together ({error!r}).", file=place) from None


def _figures(
    task: Task, training: JsonObject, episodes: JsonObject, result: JsonObject
) -> dict[str, object]:
    """Return the template's charts, and its variables about the proof and the episodes."""
    proof, samples = result.get("proof"), episodes["samples"]
    failure = proof and proof["counterexample"]
    task = task.without_machine()  # its events have no limits to draw
    named = dict.fromkeys(name for r in task.requirements for name in r.condition.names())
    shown = [n for n in dict.fromkeys([*named, *task.variables]) if n in samples[0]["variables"]]
    shown = shown[:MAX_CHARTS]
    failing = [n for n in shown if failure and n in failure["variables"]]
    has_curve = training["algorithm"] != "auto" or len(training["curve"]) > 1
    return {
        "proof": proof,
        "ran_in": episodes["eval"]["environment"],
        "verdicts": {r["spec"]: r for r in proof["requirements"]} if proof else {},
        "failure": failure,
        "starts": [start_chart(result["starts"])] if result.get("starts") else [],
        "has_tube": bool(result.get("tube")),
        "curves": learning_curves(training, task.reward.method == "env") if has_curve else [],
        "runs": [variable_chart(task, n, samples, result.get("tube")) for n in shown],
        "failing_runs": [variable_chart(task, n, failure=failure) for n in failing],
        "response": (response := episodes.get("response")),
        "response_charts": task.plant and response and response_charts(task.plant, response),
        "replay": {
            "steps": samples[0]["steps"],
            "variables": [[n, samples[0]["variables"][n]] for n in shown],
            "truths": samples[0]["truths"],
            "frames": episodes["frames"],
            "period": task.period,
        },
    }


def _explanation(record: JsonObject) -> dict[str, object]:
    titles = {"importance": "Importance: shorter matters more", "boundary": "Decision map"}
    drawn = [
        explanation_chart(title, record[key]) for key, title in titles.items() if record.get(key)
    ]
    return {"explanation": record, "explanation_charts": drawn}
