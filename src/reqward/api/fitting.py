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

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        logs: One log or several: CSV files or ROS 2 bags, each of one episode.
        out: Where to write the task, with the constants that the logs determine narrowed, and with
            the noise that covers what is left.
        plot: A .png, .svg or .pdf file for the residuals.
        overwrite: Whether `out` and `plot` may replace files.

    Returns:
        The fit, which is evidence and not proof. Its `to_json()` is what `fit --json` prints.

    Examples:
        >>> import numpy as np, reqward
        >>> task = {
        ...     "plant": {
        ...         "state": ["x"],
        ...         "action": ["u"],
        ...         "uncertain": {"gain": [0, 1]},
        ...         "next": {"x": "x + gain * u"},
        ...     },
        ...     "specs": ["ensure x <= 9"],
        ...     "prove": {"start": {"x": 0}},
        ... }
        >>> u = np.random.default_rng(0).uniform(-1, 1, 200)
        >>> x = 0.3 * (np.cumsum(u) - u)
        >>> np.savetxt("log.csv", np.c_[x, u], delimiter=",", header="x,u", comments="")
        >>> round(reqward.fit_plant(task, "log.csv").constants["gain"].estimate, 3)
        0.3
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
