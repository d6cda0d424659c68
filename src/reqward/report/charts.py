"""The report's charts, each an SVG image."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from reqward.expr.tree import Expr, name
from reqward.task.task import Task

BLUE, RED, GREEN, AMBER, GREY = "#2563a8", "#c0392b", "#1e8449", "#b9770e", "#4a5568"
_SIZE = (4.8, 3.2)  # inches
MAX_CHARTS = 12  # in one section
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_KIND = {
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
    uri: str = ""


@contextmanager
def drawn(
    title: str, label: str, size: tuple[float, float] = _SIZE, fitted: bool = True
) -> Iterator[Axes]:
    """Give axes in the report's style, and then add the legend. Unless they are `fitted` to their
    labels, which takes as long as drawing them, those must be short."""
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


def image(axes: Axes, kind: str) -> bytes:
    """Return the figure as "svg", "png" or "pdf"."""
    figure, stream = axes.get_figure(root=True), io.BytesIO()
    assert figure
    with mpl.rc_context(_STYLE):
        undated = {"Date": None, "Creator": None} if kind == "svg" else None
        figure.savefig(stream, format=kind, dpi=150, metadata=undated)
    # One control character in a name would make the whole SVG unreadable as XML.
    return _CONTROL.sub(b"?", stream.getvalue()) if kind == "svg" else stream.getvalue()


@contextmanager
def embedded(chart: Chart, label: str, fitted: bool = False) -> Iterator[Axes]:
    with drawn(chart.title, label, fitted=fitted) as axes:
        yield axes
    chart.uri = "data:image/svg+xml;base64," + base64.b64encode(image(axes, "svg")).decode()


def learning_curves(training: dict[str, Any], own_reward: bool) -> list[Chart]:
    curve, charts = training["curve"], [Chart("Requirements met"), Chart("Return per episode")]
    steps = [point["step"] for point in curve]
    with embedded(charts[0], "training steps") as axes:
        for key, colour, width in (("S", RED, 4), ("S+T", GREEN, 2.5), ("S+T+C", AMBER, 1.2)):
            axes.plot(steps, [p["rates"][key] for p in curve], ".-", c=colour, lw=width, label=key)
        axes.set_ylim(-0.04, 1.04)
        _mark_kept(axes, training)
    with embedded(charts[1], "training steps") as axes:
        axes.plot(steps, [p["env_return"] for p in curve], ".-", c=GREY, label="environment's own")
        if not own_reward:
            axes.plot(steps, [p["shaped_return"] for p in curve], ".-", c=BLUE, label="shaped")
        _mark_kept(axes, training)
    return charts


def _mark_kept(axes: Axes, training: dict[str, Any]) -> None:
    axes.axvline(training["best_step"], c=GREY, ls=":", label="policy kept")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def variable_chart(
    task: Task,
    variable: str,
    samples: Sequence[dict[str, Any]] = (),
    tube: dict[str, Any] | None = None,
    failure: dict[str, Any] | None = None,
) -> Chart:
    """Plot a variable over time against its limits: its tube and sample runs, or a failing run."""
    period, chart = (task.plant and task.plant.period) or 1, Chart(variable)
    with embedded(chart, "seconds" if task.plant and task.plant.period else "steps") as axes:
        if tube and variable in tube["bounds"]:
            low, high = tube["bounds"][variable]
            times = np.arange(len(low)) * tube["stride"] * period
            step: Any = "post" if tube["stride"] > 1 else None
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
            colour, label = _KIND[requirement.kind]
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
                inner, centre = (
                    inner.args[0],
                    inner.args[1].number * (1 if inner.op == "sub" else -1),
                )
            if inner == name(variable):
                yield from (centre - other.number, centre + other.number)
