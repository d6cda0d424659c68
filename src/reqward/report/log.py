"""Draws each requirement's margin along a log, from an envelope whose size does not grow."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.report.charts import BLUE, GREY, MAX_PANELS, RED, add_legend, file_panels

_POINTS = 2000  # of an envelope


class MinMaxEnvelope:
    """Min-max decimation: the least and greatest of each series in each stretch of `width` rows,
    so that a violation of one row in a million still shows. `low` and `high` are (stretch, series).
    """

    def __init__(self, series: int) -> None:
        self.width, self.rows = 1, 0
        self.low, self.high = np.full((2, _POINTS, series), np.nan)

    def take(self, values: Array) -> None:
        """Add the next rows, as (series, row). Infinite values are left out."""
        steps = self.rows + np.arange(values.shape[1])
        self.rows += len(steps)
        while self.rows > self.width * _POINTS:
            self.width *= 2
            for ends, merge in ((self.low, np.fmin), (self.high, np.fmax)):
                ends[: _POINTS // 2], ends[_POINTS // 2 :] = merge(ends[::2], ends[1::2]), np.nan
        points, starts = np.unique(steps // self.width, return_index=True)
        values = np.where(np.isfinite(values), values, np.nan).T
        for ends, merge in ((self.low, np.fmin), (self.high, np.fmax)):
            ends[points] = merge(ends[points], merge.reduceat(values, starts))


def plot_log(result: JsonObject, envelope: MinMaxEnvelope, path: str | Path) -> None:
    """Draw an answer of `monitor_log`. Of too many requirements, the violated ones are kept."""
    shown = list(enumerate(result["requirements"]))
    shown = sorted(sorted(shown, key=lambda r: not r[1]["first_violation"])[:MAX_PANELS])
    steps = np.arange(_POINTS) * envelope.width
    with file_panels(path, len(shown), 1 + 1.4 * len(shown)) as (figure, panels):
        for axes, (series, requirement) in zip(panels, shown, strict=True):
            low, high = envelope.low[:, series], envelope.high[:, series]
            axes.plot(steps.repeat(2), np.ravel([low, high], "F"), c=BLUE, lw=0.9)
            axes.axhline(0, c=GREY, ls="--", lw=0.9, label="holds above this")
            if result["ended"] != "log":
                axes.axvline(result["steps"], c=GREY, ls=":", label="end of the episode")
            if place := requirement["first_violation"]:
                axes.axvline(place["step"], c=RED, lw=1.1, label="first violation")
            axes.set(title=requirement["spec"][:80], ylabel="margin")
        add_legend(figure, (line for axes in panels for line in axes.lines[1:]))
