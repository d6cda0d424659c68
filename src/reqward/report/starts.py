"""Draws which starts a proof covers, which fail and which are open."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from reqward.files import JsonObject
from reqward.report.charts import RED, Chart, chart_axes, file_axes

_OPEN, _PROVEN = "#f6dfae", "#8fd0a6"
_TITLE = "The start set"


def start_chart(starts: JsonObject) -> Chart:
    with chart_axes(chart := Chart(_TITLE), starts["names"][0], fitted=True) as axes:
        _draw(axes, starts)
    return chart


def plot_starts(starts: JsonObject, path: str | Path) -> None:
    with file_axes(path, _TITLE, starts["names"][0]) as axes:
        _draw(axes, starts)


def _draw(axes: Axes, starts: JsonObject) -> None:
    one_axis = len(starts["names"]) == 1
    (left, right), (bottom, top) = [*starts["ranges"], [-1, 1]][:2]
    axes.imshow(
        np.transpose(starts["proven"]), LinearSegmentedColormap.from_list("", [_OPEN, _PROVEN]),
        aspect="auto", interpolation="nearest", vmin=0, vmax=1, origin="lower",
        extent=(left, right, bottom, top),
    )  # fmt: skip
    for colour, label in ((_PROVEN, "proven"), (_OPEN, "open")):
        axes.fill([], [], c=colour, label=label)
    if starts["failing"]:
        x, y = np.array([[*point, 0][:2] for point in starts["failing"]]).T
        axes.plot(x, y, "x", c=RED, ms=4, clip_on=False, label="falsified")
    axes.set(xlim=(left, right), ylim=(bottom, top), ylabel="" if one_axis else starts["names"][1])
    if one_axis:
        axes.set_yticks([])
    if starts["hidden"]:
        axes.set_title(
            f"shaded over {', '.join(starts['hidden'][:6])}", loc="right", size=8, weight="normal"
        )
