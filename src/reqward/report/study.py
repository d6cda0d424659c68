"""Fills the page of a study from its record."""

from __future__ import annotations

from pathlib import Path

import matplotlib as mpl
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from reqward import files
from reqward.evidence.study_record import (
    MEASURES,
    FinishedRun,
    LearningCurve,
    Measure,
    StudyRecord,
    SummaryRow,
)
from reqward.report.charts import Chart, chart_axes
from reqward.report.findings import by_task, findings, run_count, with_interval
from reqward.report.html import template

_FINAL: tuple[Measure, ...] = ("S+T", "S+T+C")  # the measures whose final values are drawn
_CURVES: dict[Measure, float] = {"S+T": 1.0, "PAM": 1.75}  # those with curves, and their maxima
_MAX_LABEL = 20  # characters
_DASHES = ("-", "--", "-.", ":")


def write_study_report(study: StudyRecord, text: str, path: Path) -> None:
    """Write one page that needs no network. `text` is the study file."""
    sections = [
        {
            "task": task,
            "rows": rows,
            "findings": list(findings(study, task)),
            "specs": list(dict.fromkeys(spec for row in rows for spec in row["comfort"])),
            "charts": _charts(study, task, rows) if any(row["S"] for row in rows) else [],
        }
        for task, rows in by_task(study).items()
    ]
    sections.sort(key=lambda section: section["task"] is not None)
    page = template("study.html", runs=run_count, with_interval=with_interval)
    files.write(path, page.render(study=study, sections=sections, measures=MEASURES, text=text))


def _charts(study: StudyRecord, task: str | None, rows: list[SummaryRow]) -> list[Chart]:
    runs = [r for r in study["runs"] if r["status"] == "finished" and task in (None, r["task"])]
    charts = [_final_chart(rows, runs, measure) for measure in _FINAL]
    curves = [curve for curve in study["curves"] if curve["task"] == task]
    return charts + [_learning_chart(rows, curves, measure) for measure in _CURVES if curves]


def _colour(position: int) -> ColorType:
    return mpl.colormaps["tab10"](position % 10)


def _label(name: str) -> str:
    """Matplotlib leaves a label that begins with an underscore out of the legend."""
    short = name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 1]}…"
    return f" {short}" if short.startswith("_") else short


def _final_chart(rows: list[SummaryRow], runs: list[FinishedRun], measure: Measure) -> Chart:
    chart = Chart(f"Final {measure}")
    with chart_axes(chart, "interquartile mean, 95% interval, and each run", fitted=True) as axes:
        for position, row in enumerate(rows):
            if not (figures := row[measure]):
                axes.text(0, position, "failed", va="center")
                continue
            colour = _colour(position)
            if ends := figures["interval"]:
                axes.barh(position, ends[1] - ends[0], 0.6, ends[0], color=colour, alpha=0.3)
            axes.vlines(figures["iqm"], position - 0.35, position + 0.35, color=colour, lw=2.5)
            values = [run[measure] for run in runs if run["method"] == row["method"]]
            axes.plot(values, [position] * len(values), ".", c="black", ms=4, alpha=0.6)
        axes.set_yticks(range(len(rows)), [_label(row["method"]) for row in rows])
        axes.set(xlim=(-0.04, 1.04), ylim=(len(rows) - 0.5, -0.5))
    return chart


def _learning_chart(rows: list[SummaryRow], curves: list[LearningCurve], measure: Measure) -> Chart:
    chart, methods = Chart(f"{measure} during training"), [row["method"] for row in rows]
    with chart_axes(chart, "training steps", fitted=True) as axes:
        for curve in (curve for curve in curves if curve["measure"] == measure):
            position, label = methods.index(curve["method"]), _label(curve["method"])
            colour, dashes = _colour(position), _DASHES[position % len(_DASHES)]
            axes.plot(curve["steps"], curve["iqm"], f".{dashes}", c=colour, ms=3, label=label)
            if all(curve["intervals"]):
                low, high = zip(*filter(None, curve["intervals"]), strict=True)
                axes.fill_between(curve["steps"], low, high, color=colour, alpha=0.13, lw=0)
        axes.set_xlim(left=0)
        axes.set_ylim(-0.04 * _CURVES[measure], 1.04 * _CURVES[measure])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return chart
