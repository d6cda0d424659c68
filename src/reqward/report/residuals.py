"""Draws what a fitted plant leaves unexplained."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from reqward import files
from reqward.explain.settings import plot_format
from reqward.expr.numeric import Array
from reqward.fit.result import Fit
from reqward.report.charts import AMBER, BLUE, RED, drawn, image
from reqward.report.log import Outline

_MOST_PANELS = 16


def plot_residuals(
    fit: Fit, residuals: Array, held_out: Any, allowed: Array, path: str | Path
) -> None:
    """Draw the residuals (step, state), and the size that is `allowed` for each state. If the
    states are many, those with a wrong equation are kept."""
    wrong = {state for mismatch in fit.mismatches for state in mismatch.states}
    shown = sorted(enumerate(fit.noise), key=lambda pair: pair[1] not in wrong)[:_MOST_PANELS]
    with drawn("", "", (7.5, 1.2 + 1.5 * len(shown))) as whole:
        figure: Any = whole.get_figure()
        whole.remove()
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for axes, (place, state) in zip(panels, sorted(shown), strict=True):
            outline = Outline(2)
            outline.take(np.where([~held_out, held_out], residuals[:, place], np.nan))
            steps = (np.arange(len(outline.low)) * outline.width).repeat(2)
            for series, (colour, label) in enumerate([(BLUE, "fitted"), (AMBER, "held out")]):
                ends = np.ravel([outline.low[:, series], outline.high[:, series]], "F")
                axes.plot(steps, ends, c=colour, lw=0.6, label=label)
            for end in (-allowed[place], allowed[place]):
                axes.axhline(
                    end, c=RED, ls="--", lw=0.9, label="allowed by the new task, on average"
                )
            axes.set(
                title=state + ": the equation does not fit" * (state in wrong), ylabel="residual"
            )
        panels[-1].set_xlabel("steps")
        figure.suptitle(
            "Each reading, less the plant's step to it. Evidence, and not proof.", size=10
        )
        entries = {line.get_label(): line for line in panels[0].lines}
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, frameon=False)
    files.write(path, image(panels[0], plot_format(path)))
