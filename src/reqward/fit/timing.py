"""Finds which row's action each step of the logs applied."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.fit.confidence import uncertainty
from reqward.fit.estimate import Solution, sizes
from reqward.fit.jumps import solve_clear_of_jumps
from reqward.fit.predictor import Predictor
from reqward.fit.steps import Rows
from reqward.fit.structure import MORE_DELAY, patterns

LED_TO_ROW = -1
"""The lag of a log whose action is the applied one that led to the row, as a spec sees it."""

_LEAST_STEPS, _STEPS_PER_CONSTANT = 50, 10
_TRIAL_STEPS = 2000
_BETTER = 0.98  # of the error, which a lag that leaves no pattern must be below
_FAR_BETTER = 0.7  # and one that leaves some


class _Trial(NamedTuple):
    fit: Solution
    clean: bool  # whether it leaves no pattern
    error: float
    surprise: float  # how far its constants are from the task's, in their sizes


def best_lag(model: Predictor, rows: Rows) -> Solution:
    """Return the fit, on a sample of the steps, for the task's delay, unless another lag is clearly
    better.

    Under feedback, the next row's action tells of the next state without having caused it. So
    where the task's delay leaves no pattern, a smaller error alone does not overrule it.
    """
    delay = model.plant.delay
    least = max(_LEAST_STEPS, _STEPS_PER_CONSTANT * len(model.plant.uncertain))
    if (count := len(rows.steps(delay))) < least:
        raise InputError(
            f"there are {count} usable steps in {len(rows.lines):,} rows; the fit needs {least}.",
            "A step needs two rows one period apart, with every state and the action. Log for "
            "longer, or give more logs.",
            rows.files[0] if len(rows.files) == 1 else None,
        )
    declared = _trial(model, rows, delay)
    near = range(max(delay - MORE_DELAY, 0), delay + MORE_DELAY + 1)
    lags = [LED_TO_ROW] if declared.clean else sorted({LED_TO_ROW, 0, *near} - {delay})
    others = [_trial(model, rows, lag) for lag in lags if len(rows.steps(lag)) >= least]
    better = [
        trial
        for trial in others
        if trial.error < (_BETTER if trial.clean else _FAR_BETTER) * declared.error
        if not declared.clean or (trial.clean and trial.surprise < declared.surprise)
        if trial.clean or trial.fit.steps.lag != LED_TO_ROW or trial.surprise <= declared.surprise
    ]
    return min(better, key=lambda trial: (not trial.clean, trial.error), default=declared).fit


def _trial(model: Predictor, rows: Rows, lag: int) -> _Trial:
    steps, nominal = rows.steps(lag), np.array(model.plant.nominal)
    steps = steps.take(~steps.held_out())
    fit = solve_clear_of_jumps(model, steps.take(steps.sample(_TRIAL_STEPS)), nominal)
    surprise = float(np.linalg.norm((fit.constants - nominal) / sizes(model.plant)))
    return _Trial(fit, not patterns(model, fit, uncertainty(model, fit)), fit.error, surprise)
