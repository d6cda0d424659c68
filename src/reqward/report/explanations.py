"""Draws the answers of `explain`, for the report or into a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from reqward.report.charts import (
    AMBER,
    BLUE,
    FILE_SIZE,
    GREEN,
    GREY,
    RED,
    Chart,
    chart_axes,
    file_axes,
    styled_axes,
    write_figure,
)

MAX_ROWS = 16
Explanation = Mapping[str, Any]  # an answer of `explain`, or a part of one
_VERDICTS = {"proven": (GREEN, "holds"), "falsified": (RED, "fails"), "unknown": (AMBER, "unknown")}


def plot_explanation(answer: Explanation, path: str | Path) -> None:
    """Draw an explanation in a file.

    Args:
        answer: What `explain_network` or `explain_margins` returned.
        path: A .png, .svg or .pdf file, which is replaced if it exists.

    Examples:
        >>> import reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> answer = reqward.explain_network("sensitivity", policy, task="cartpole")
        >>> reqward.plot_explanation(answer, "sensitivity.svg")
    """
    with file_axes(path, answer["question"].capitalize()) as axes:
        _draw(axes, answer)


def boundary_figure(lines: Sequence[Sequence[Explanation]], path: str | Path | None) -> Figure:
    """Draw Reinfier's decision boundary: one curve through the first breakpoints of all lines, one
    through the second ones, and so on."""
    with styled_axes("Decision boundary", "", FILE_SIZE) as axes:
        for rank in range(max(map(len, lines), default=0)):
            points = [line[rank] for line in lines if line[rank:]]
            *outer, last = points[0]
            heights = [point[outer[-1]] if outer else 0 for point in points]
            axes.plot([point[last] for point in points], heights, "-o", c=BLUE, label="breakpoints")
            axes.set(xlabel=last, ylabel=outer[-1] if outer else "")
    if path:
        write_figure(axes, path)
    assert isinstance(axes.figure, Figure)  # and no SubFigure
    return axes.figure


def explanation_chart(title: str, answer: Explanation) -> Chart:
    with chart_axes(chart := Chart(title), "", fitted=True) as axes:
        _draw(axes, answer)
    return chart


def _draw(axes: Axes, answer: Explanation) -> None:
    if "cells" in answer:
        _decision_map(axes, answer)
    elif "lines" in answer:
        _search_lines(axes, answer)
    elif "margins" in answer:
        _margins(axes, answer["margins"])
    elif answer["question"] == "intuitiveness":
        _stretches(axes, answer)
    elif answer["question"] == "counterfactual":
        _moves(axes, answer)
    elif answer["question"] == "sensitivity":
        _brackets(axes, sorted(answer["features"], key=lambda f: -f["lower"]), "witnessed")
        radius = (
            f" when one feature changes by up to {answer['radius']:g}" if "radius" in answer else ""
        )
        axes.set_xlabel(f"change of the output{radius}")
    else:
        ranked = sorted(answer["features"], key=lambda f: (f["upper"] is None, f["upper"] or 0))
        _brackets(axes, ranked, "proven to be too little")
        axes.set_xlabel(f"change before {answer['change']}")


def _label_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [n if len(n) < 34 else f"{n[:31]}..." for n in names])
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)


def _brackets(axes: Axes, features: Sequence[Explanation], label: str) -> None:
    """Each bar is solid up to the lower end, and pale from there to the upper."""
    features = features[:MAX_ROWS]
    ends = [f["upper"] for f in features if f["upper"]] or [f["lower"] or 1 for f in features]
    far = 1.25 * max(ends)
    for row, feature in enumerate(features):
        lower, upper = feature["lower"], feature["upper"]
        axes.barh(row, shown := min(lower, 0.85 * far), color=BLUE, label=label)
        if feature["reason"]:
            open_ = (far if upper is None else upper) - shown
            axes.barh(row, open_, left=shown, color=BLUE, alpha=0.25, label="open")
        text = f" over {lower:.3g}" if upper is None else f" {upper:.3g}"
        axes.text(shown if upper is None else upper, row, text, va="center", fontsize=9)
    axes.set_xlim(0, far)
    _label_rows(axes, [feature["name"] for feature in features])


def _moves(axes: Axes, answer: Explanation) -> None:
    """Draw how far a counterfactual moves each feature."""
    moves = sorted(answer["moves"].items(), key=lambda move: -abs(move[1]))[:MAX_ROWS]
    axes.barh(range(len(moves)), [by for _, by in moves], color=BLUE)
    axes.axvline(0, c=GREY, lw=0.8)
    axes.set_xlabel(f"nearest change at which {answer['change']}" if moves else "no change to show")
    _label_rows(axes, [name for name, _ in moves])


def _colours(count: int) -> list[ColorType]:
    if count > 2:
        return list(mpl.colormaps["viridis"](np.linspace(0.15, 1, count)))
    return ["#8fb4dc", "#f2c879"]


def _decision_map(axes: Axes, answer: Explanation) -> None:
    """Each cell is [left, right, bottom, top, region]; over one feature, [left, right, region]."""
    first, *second = answer["axes"]
    names = [region["name"] for region in answer["regions"]]
    shown = [
        *zip(range(len(names)), names, _colours(len(names)), strict=False),
        (None, "border", GREY),
    ]
    for region, name, colour in shown:
        boxes = [[*cell[:-1], 0, 1][:4] for cell in answer["cells"] if cell[-1] == region]
        if boxes:
            corners = [[(a, c), (b, c), (b, d), (a, d)] for a, b, c, d in boxes]
            cells = PolyCollection(corners, facecolors=colour, lw=0, antialiased=False, label=name)
            axes.add_collection(cells).set_rasterized(True)
    height = second[0]["at"] if second else 0.5
    axes.plot(first["at"], height, "o", c="white", mec="black", clip_on=False, label="the input")
    axes.set(xlabel=first["name"], xlim=first["range"])
    if second:
        axes.set(ylabel=second[0]["name"], ylim=second[0]["range"])
    else:
        axes.set(yticks=[])


def _stretches(axes: Axes, answer: Explanation) -> None:
    """Draw which action is taken along each feature's range."""
    features, names = answer["features"][:MAX_ROWS], answer["regions"]
    colours = dict(zip(names, _colours(len(names)), strict=False))
    for row, feature in enumerate(features):
        low, high = feature["range"]
        axes.barh(row, 1, color=GREY)
        for stretch in feature["stretches"]:
            left, right = (np.array(stretch["range"]) - low) / (high - low)
            action = stretch["action"]
            axes.barh(row, right - left, left=left, color=colours[action], label=action)
        for x, end, side in ((0.02, low, "left"), (0.98, high, "right")):
            axes.text(x, row, f"{end:.3g}", ha=side, va="center", size=9, backgroundcolor="white")
    axes.set(xlim=(0, 1), xticks=[], xlabel="each feature alone, over its range")
    _label_rows(axes, [feature["name"] for feature in features])


def _search_lines(axes: Axes, answer: Explanation) -> None:
    """Draw the verdicts along the last variable. Each line's height is the value of the other
    variable if there is just one, and otherwise its place in the list."""
    *outer, last = answer["variables"]
    lines = answer["lines"]
    heights = [line["values"][outer[0]] for line in lines] if len(outer) == 1 else range(len(lines))
    for height, line in zip(heights, lines, strict=True):
        for stretch in line["stretches"]:
            colour, label = _VERDICTS[stretch["verdict"]]
            sampled = not line["monotone"] and stretch["verdict"] != "unknown"
            width = min(10, 120 / len(lines))
            axes.plot(
                stretch["range"],
                [height] * 2,
                "-|",
                c=colour,
                lw=width,
                solid_capstyle="butt",
                label=f"{label} where tried" if sampled else label,
                alpha=0.55 if sampled else 1,
            )
        for point in line["breakpoints"]:
            ends = [point["lower"], point["upper"]]
            axes.plot(ends, [height] * 2, "-o", c="black", ms=4, lw=1, label="breakpoint")
    axes.set_xlabel(last)
    if len(outer) == 1:
        axes.set_ylabel(outer[0])
    else:
        _label_rows(
            axes, [", ".join(f"{n} = {v:g}" for n, v in line["values"].items()) for line in lines]
        )


def _margins(axes: Axes, margins: Sequence[Explanation]) -> None:
    """Each row has its own scale, from the least of its three numbers to the largest."""
    marks = (
        ("now", GREY, "now", 0.4),
        ("proven", GREEN, "proven", -0.15),
        ("falsified", RED, "a run fails", 0.4),
    )
    for row, margin in enumerate(margins):
        values = [margin[key] for key, *_ in marks if margin[key] is not None]
        axes.axhline(row, c="#e2e8f0", zorder=0)
        for key, colour, label, offset in marks:
            if margin[key] is not None:
                x = abs(margin[key] - margin["now"]) / (np.ptp(values) or 1)
                axes.plot(x, row, "o", c=colour, label=label)
                axes.text(x, row + offset, f"{margin[key]:.3g}", c=colour, ha="center", fontsize=9)
    axes.set(xlim=(-0.1, 1.1), xticks=[])
    _label_rows(axes, [margin["label"] for margin in margins])
