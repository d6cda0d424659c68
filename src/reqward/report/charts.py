"""The style of all plots, and a run's charts of its training and its variables."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from reqward import files
from reqward.explain.settings import plot_format
from reqward.expr.tree import Expr, name
from reqward.files import JsonObject
from reqward.task.task import Task

BLUE, RED, GREEN, AMBER, GREY = "#2563a8", "#c0392b", "#1e8449", "#b9770e", "#4a5568"
_SIZE, FILE_SIZE, _PANELS_WIDTH = (4.8, 3.2), (6.4, 4.4), 7.5  # inches: in a page, and alone
MAX_CHARTS = 12  # in one section of a page
MAX_PANELS = 16  # in one figure
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_LIMIT_STYLES = {
    "ensure": (RED, "safety limit"),
    "achieve": (GREEN, "target"),
    "conquer": (GREEN, "target"),
    "encourage": (AMBER, "comfort"),
}
_STYLE: Any = {
    "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "reqward", "font.size": 10,
    "axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left",
    "axes.titleweight": "bold", "axes.titlesize": 11,
}  # fmt: skip


@dataclass
class Chart:
    title: str
    uri: str = ""  # the image as a data URI, once `chart_axes` has drawn it


@contextmanager
def styled_axes(
    title: str, label: str, size: tuple[float, float] = _SIZE, fitted: bool = True
) -> Iterator[Axes]:
    """Give axes in the report's style, and add the legend afterwards.

    `label` is that of the x axis. With `fitted`, the layout makes room for the labels, which takes
    as long as the drawing does. Without it the margins are fixed, so the labels must be short.
    """
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained" if fitted else None)
        if not fitted:
            figure.subplots_adjust(left=0.15, right=0.97, bottom=0.29, top=0.88)
        axes = figure.add_subplot(title=title, xlabel=label)
        yield axes
        entries = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        if entries:
            figure.legend(
                entries.values(),
                entries,
                loc="outside lower center" if fitted else "lower center",
                ncols=3,
                frameon=False,
                fontsize=9,
            )


def render(axes: Axes, kind: str) -> bytes:
    """Return the figure as "svg", "png" or "pdf"."""
    figure, stream = axes.get_figure(root=True), io.BytesIO()
    assert figure
    with mpl.rc_context(_STYLE):
        undated = {"Date": None, "Creator": None} if kind == "svg" else None
        figure.savefig(stream, format=kind, dpi=150, metadata=undated)
    # One control character in a name would make the whole SVG unreadable as XML.
    return _CONTROL.sub(b"?", stream.getvalue()) if kind == "svg" else stream.getvalue()


@contextmanager
def chart_axes(chart: Chart, label: str, fitted: bool = False) -> Iterator[Axes]:
    """As `styled_axes`, and then store the drawing in the chart."""
    with styled_axes(chart.title, label, fitted=fitted) as axes:
        yield axes
    chart.uri = "data:image/svg+xml;base64," + base64.b64encode(render(axes, "svg")).decode()


@contextmanager
def file_axes(path: str | Path, title: str, label: str = "") -> Iterator[Axes]:
    """As `styled_axes`, and then write the drawing to a .png, .svg or .pdf file."""
    with styled_axes(title, label, FILE_SIZE) as axes:
        yield axes
    write_figure(axes, path)


@contextmanager
def file_panels(path: str | Path, count: int, height: float) -> Iterator[tuple[Figure, list[Axes]]]:
    """Give `count` axes above each other that share the steps as their x axis, in a figure that is
    `height` inches high, and then write that to a file."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(_PANELS_WIDTH, height), layout="constrained")
        panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
        panels[-1].set_xlabel("steps")
        yield figure, panels
    write_figure(panels[0], path)


def add_legend(figure: Figure, lines: Iterable[Line2D]) -> None:
    """Put a legend below the panels, with each label once."""
    entries = {str(line.get_label()): line for line in lines}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, frameon=False)


def write_figure(axes: Axes, path: str | Path) -> None:
    files.write(path, render(axes, plot_format(path)))


def learning_curves(training: JsonObject, own_reward: bool) -> list[Chart]:
    """Plot the rates and the returns. With the environment's `own_reward`, none is shaped."""
    curve, charts = training["curve"], [Chart("Requirements met"), Chart("Return per episode")]
    steps = [point["step"] for point in curve]
    with chart_axes(charts[0], "training steps") as axes:
        for key, colour, width in (("S", RED, 4), ("S+T", GREEN, 2.5), ("S+T+C", AMBER, 1.2)):
            axes.plot(steps, [p["rates"][key] for p in curve], ".-", c=colour, lw=width, label=key)
        axes.set_ylim(-0.04, 1.04)
        _mark_kept(axes, training)
    with chart_axes(charts[1], "training steps") as axes:
        axes.plot(steps, [p["env_return"] for p in curve], ".-", c=GREY, label="environment's own")
        if not own_reward:
            axes.plot(steps, [p["shaped_return"] for p in curve], ".-", c=BLUE, label="shaped")
        _mark_kept(axes, training)
    return charts


def _mark_kept(axes: Axes, training: JsonObject) -> None:
    axes.axvline(training["best_step"], c=GREY, ls=":", label="policy kept")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def variable_chart(
    task: Task,
    variable: str,
    samples: Sequence[JsonObject] = (),
    tube: JsonObject | None = None,
    failure: JsonObject | None = None,
) -> Chart:
    """Plot a variable over time against its limits: its tube and sample runs, or a failing run."""
    period, chart = (task.plant and task.plant.period) or 1, Chart(variable)
    with chart_axes(chart, "seconds" if task.plant and task.plant.period else "steps") as axes:
        if tube and variable in tube["bounds"]:
            low, high = tube["bounds"][variable]
            times = np.arange(len(low)) * tube["stride"] * period
            step: Literal["post"] | None = "post" if tube["stride"] > 1 else None
            axes.fill_between(
                times, low, high, step=step, color=BLUE, alpha=0.22, lw=0, label="reachable"
            )
        for sample in samples:
            times = np.array(sample["steps"]) * period
            axes.plot(times, sample["variables"][variable], c=BLUE, lw=0.8, label="sample runs")
        if failure:
            values = failure["variables"][variable]
            times = np.minimum(np.arange(len(values)) * period, failure["time"])
            axes.plot(times, values, "-o", markevery=[-1], c=GREY, label="failing run")
        end = axes.dataLim.x1 or 1.0
        for requirement in task.requirements:
            colour, label = _LIMIT_STYLES[requirement.kind]
            first, last = requirement.during or (0, end)
            shown = first <= end and not requirement.cost
            for limit in _limits(requirement.condition, variable) if shown else ():
                axes.plot([first, min(last, end)], [limit] * 2, "--", c=colour, lw=1.1, label=label)
    return chart


def _limits(condition: Expr, variable: str) -> Iterator[float]:
    """Yield the constants with which a condition compares a variable or its absolute value."""
    if condition.op in ("and", "or", "not"):
        for part in condition.args:
            yield from _limits(part, variable)
        return
    if condition.args[0].op == "waiting":
        yield from _limits(condition.args[0].args[0], variable)
    for side, other in (condition.args, condition.args[::-1]):
        if other.op == "number" and side == name(variable):
            yield other.number
        elif other.op == "number" and side.op == "abs":
            inner, centre = side.args[0], 0.0
            if inner.op in ("add", "sub") and inner.args[1].op == "number":
                centre = inner.args[1].number * (1 if inner.op == "sub" else -1)
                inner = inner.args[0]
            if inner == name(variable):
                yield from (centre - other.number, centre + other.number)
