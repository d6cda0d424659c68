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
_BETTER = 0.98  # of the error, which a lag must be below if it does away with every pattern
_FAR_BETTER = 0.7  # and if it does not
_MORE_SURPRISE = 0.25  # by which two honest fits may differ


class _Trial(NamedTuple):
    fit: Solution
    clean: bool  # whether it leaves no pattern
    error: float
    surprise: float  # how far its constants are from the task's, in their sizes


def best_lag(model: Predictor, rows: Rows) -> Solution:
    """Return the fit, on a sample of the steps, for the task's delay, unless another lag is clearly
    better."""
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
    better = [trial for trial in others if _overrules(trial, declared)]
    return min(better, key=lambda trial: (not trial.clean, trial.error), default=declared).fit


def _overrules(trial: _Trial, declared: _Trial) -> bool:
    """Under feedback, the next row's action tells of the next state without having caused it. Such
    a fit has a small error, but gives itself away by constants that are far from the task's."""
    mends = trial.clean and not declared.clean
    if trial.error >= (_BETTER if mends else _FAR_BETTER) * declared.error:
        return False
    if trial.fit.steps.lag != LED_TO_ROW:
        return True
    plausible = trial.surprise <= declared.surprise + _MORE_SURPRISE * (1 + declared.surprise)
    return plausible and (trial.clean or not declared.clean)


def _trial(model: Predictor, rows: Rows, lag: int) -> _Trial:
    steps, nominal = rows.steps(lag), np.array(model.plant.nominal)
    steps = steps.take(~steps.held_out())
    fit = solve_clear_of_jumps(model, steps.take(steps.sample(_TRIAL_STEPS)), nominal)
    surprise = float(np.linalg.norm((fit.constants - nominal) / sizes(model.plant)))
    return _Trial(fit, not patterns(model, fit, uncertainty(model, fit)), fit.error, surprise)
