"""Draws a controller's actuators over time and its phase plane, over an LQR's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from reqward.files import JsonObject
from reqward.plant.model import Plant
from reqward.report.charts import AMBER, BLUE, GREY, MAX_CHARTS, Chart, chart_axes


def response_charts(plant: Plant, response: JsonObject) -> list[Chart]:
    """Draw the entry "response" of episodes.json."""
    charts = [Chart(action) for action in list(plant.action)[:MAX_CHARTS]]
    step = response["stride"] * (plant.period or 1)
    for chart in charts:
        with chart_axes(chart, "seconds" if plant.period else "steps") as axes:
            for measured, style in _compared(response):
                for line in measured["actions"][chart.title]:
                    axes.plot(np.arange(len(line)) * step, line, drawstyle="steps-post", **style)
            for limit in plant.action[chart.title] or ():
                axes.axhline(limit, c=GREY, ls="--", lw=1.1, label="range")
    if response["plane"]:
        across, up = response["plane"]
        with chart_axes(chart := Chart(f"Phase plane: {up} over {across}"), across) as axes:
            for measured, style in _compared(response):
                for x, y in zip(*measured["states"], strict=True):
                    axes.plot(x[: len(y)], y[: len(x)], "-o", markevery=[0], ms=3, **style)
        charts.append(chart)
    return charts


def _compared(response: JsonObject) -> Iterator[tuple[JsonObject, dict[str, Any]]]:
    """Yield each controller's metrics, with matplotlib's arguments for its lines."""
    if response["lqr"]:
        yield response["lqr"], {"c": AMBER, "lw": 0.8, "alpha": 0.7, "label": "LQR"}
    yield response["controller"], {"c": BLUE, "lw": 1.0, "label": "this controller"}
