"""Fits a task's plant to logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reqward import files
from reqward.errors import InputError
from reqward.explain.settings import plot_format
from reqward.fit.identify import identify
from reqward.fit.reading import read_rows
from reqward.fit.result import Fit
from reqward.fit.rewrite import fitted_text
from reqward.task.load import Source, load_task


def fit_plant(
    task: Source,
    logs: str | Path | Sequence[str | Path],
    *,
    out: str | Path | None = None,
    plot: str | Path | None = None,
    overwrite: bool = False,
) -> Fit:
    """Estimate a plant's uncertain constants from logs of its state and action.

    `out` gets the task with those that the logs determine narrowed, and with the noise that covers
    what is left. `plot` names a .png, .svg or .pdf file for the residuals. The result is evidence,
    and not proof; its `to_json()` is the object that `fit --json` prints.
    """
    task, logs = load_task(task), [logs] if isinstance(logs, str | Path) else logs
    if not task.plant:
        raise task.error(
            "plant", "the task has no plant to fit.", 'Write its equations under "plant".'
        )
    if not logs:
        raise InputError("a fit needs at least one log.")
    if plot:
        plot_format(plot)
    taken = {Path(log).resolve() for log in logs}
    for path in map(Path, filter(None, (out, plot))):
        if path.resolve() in taken:
            raise InputError("this is a log, or the other output.", "Choose another name.", path)
        files.check_free(path, overwrite)
        taken.add(path.resolve())
    rows = read_rows(task, logs)
    with np.errstate(all="ignore"):  # a trial may leave the equations' domain
        fit, residuals, held_out, allowed = identify(task, rows)
    if out:
        files.write(out, fitted_text(task, fit, Path(out).parent))
    if plot:
        from reqward.report.residuals import plot_residuals  # matplotlib is slow to import

        plot_residuals(fit, residuals, held_out, allowed, plot)
    return replace(fit, out=str(out) if out else None, plot=str(plot) if plot else None)
