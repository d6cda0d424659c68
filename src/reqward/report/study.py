"""Fills the page of a study from its record."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.ticker import EngFormatter

from reqward import files
from reqward.report.charts import Chart, embedded
from reqward.report.findings import MEASURES, Row, by_task, findings, runs_of, with_interval
from reqward.report.html import template

_RANGES = {"S+T": 1.0, "S+T+C": 1.0, "PAM": 1.75}
_DASHES = ("-", "--", "-.", ":")


def write_study_report(study: dict[str, Any], text: str, path: Path) -> None:
    """Write one page that needs no network. `text` is the study file."""
    filters: dict[str, Any] = {"runs": runs_of, "with_interval": with_interval}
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
    page = template("study.html", **filters)
    files.write(path, page.render(study=study, sections=sections, measures=MEASURES, text=text))


def _charts(study: dict[str, Any], task: str | None, rows: list[Row]) -> list[Chart]:
    runs = [r for r in study["runs"] if r["status"] == "finished" and task in (None, r["task"])]
    charts = [_final(rows, runs, measure) for measure in ("S+T", "S+T+C")]
    curves = [curve for curve in study["curves"] if curve["task"] == task]
    return charts + [_learning(rows, curves, measure) for measure in ("S+T", "PAM") if curves]


def _colour(position: int) -> Any:
    return mpl.colormaps["tab10"](position % 10)


def _label(name: str) -> str:
    """Matplotlib leaves a label that begins with an underscore out of the legend."""
    short = name if len(name) <= 20 else f"{name[:19]}…"
    return f" {short}" if short.startswith("_") else short


def _final(rows: list[Row], runs: list[Row], measure: str) -> Chart:
    chart = Chart(f"Final {measure}")
    with embedded(chart, "interquartile mean, 95% interval, and each run", fitted=True) as axes:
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


def _learning(rows: list[Row], curves: list[Row], measure: str) -> Chart:
    chart, methods = Chart(f"{measure} during training"), [row["method"] for row in rows]
    with embedded(chart, "training steps", fitted=True) as axes:
        for curve in (curve for curve in curves if curve["measure"] == measure):
            position, label = methods.index(curve["method"]), _label(curve["method"])
            colour, dashes = _colour(position), _DASHES[position % len(_DASHES)]
            axes.plot(curve["steps"], curve["iqm"], f".{dashes}", c=colour, ms=3, label=label)
            if all(curve["intervals"]):
                low, high = zip(*curve["intervals"], strict=True)
                axes.fill_between(curve["steps"], low, high, color=colour, alpha=0.13, lw=0)
        axes.set_xlim(left=0)
        axes.set_ylim(-0.04 * _RANGES[measure], 1.04 * _RANGES[measure])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return chart
