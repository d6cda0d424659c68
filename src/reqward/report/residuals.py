"""Draws what a fitted plant leaves unexplained."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array
from reqward.fit.result import Fit
from reqward.report.charts import AMBER, BLUE, MAX_PANELS, RED, add_legend, file_panels
from reqward.report.log import MinMaxEnvelope


def plot_residuals(
    fit: Fit, residuals: Array, held_out: NDArray[np.bool_], allowed: Array, path: str | Path
) -> None:
    """Draw the residuals (step, state), and the size that is `allowed` for each state. If the
    states are many, those with a wrong equation are kept."""
    wrong = {state for mismatch in fit.mismatches for state in mismatch.states}
    shown = sorted(enumerate(fit.noise), key=lambda pair: pair[1] not in wrong)[:MAX_PANELS]
    with file_panels(path, len(shown), 1.2 + 1.5 * len(shown)) as (figure, panels):
        for axes, (place, state) in zip(panels, sorted(shown), strict=True):
            envelope = MinMaxEnvelope(2)
            envelope.take(np.where([~held_out, held_out], residuals[:, place], np.nan))
            steps = (np.arange(len(envelope.low)) * envelope.width).repeat(2)
            for series, (colour, label) in enumerate([(BLUE, "fitted"), (AMBER, "held out")]):
                ends = np.ravel([envelope.low[:, series], envelope.high[:, series]], "F")
                axes.plot(steps, ends, c=colour, lw=0.6, label=label)
            for end in (-allowed[place], allowed[place]):
                axes.axhline(
                    end, c=RED, ls="--", lw=0.9, label="allowed by the new task, on average"
                )
            title = f"{state}: the equation does not fit" if state in wrong else state
            axes.set(title=title, ylabel="residual")
        figure.suptitle(
            "Each reading, less the plant's step to it. Evidence, and not proof.", size=10
        )
        add_legend(figure, panels[0].lines)
