"""Finds which row's action each step of the logs applied."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.fit.confidence import uncertainty
from reqward.fit.estimate import Estimation, sizes
from reqward.fit.jumps import solve_clear_of_jumps
from reqward.fit.predictor import Predictor
from reqward.fit.steps import LogRows
from reqward.fit.structure import MORE_DELAY, patterns

LED_TO_ROW = -1
"""The lag of a log whose action is the applied one that led to the row, as a spec sees it."""

_LEAST_STEPS, _STEPS_PER_CONSTANT = 50, 10
_TRIAL_STEPS = 2000  # about the most on which a lag is tried
# Heuristics: another lag's error must be below this share of the declared one's.
_BETTER = 0.98  # if it removes every pattern
_FAR_BETTER = 0.7  # otherwise
_MORE_DISTANCE = 0.25  # by which the `distance` of two right fits may differ, times 1 + distance


class _LagFit(NamedTuple):
    fit: Estimation
    clean: bool  # whether it leaves no pattern
    error: float
    distance: float  # how far its constants are from the task's, in their sizes


def best_lag(model: Predictor, rows: LogRows) -> Estimation:
    """Return the fit for the task's delay, unless another lag is clearly better.

    Each lag is fitted on a sample of the steps.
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
    better = [trial for trial in others if _overrules(trial, declared)]
    return min(better, key=lambda trial: (not trial.clean, trial.error), default=declared).fit


def _overrules(trial: _LagFit, declared: _LagFit) -> bool:
    """Whether a lag is clearly better than the declared one.

    Under feedback, the next row's action is correlated with the next state without having caused
    it. So `LED_TO_ROW` can have a small error and be wrong. It then has constants far from the
    task's.
    """
    mends = trial.clean and not declared.clean
    if trial.error >= (_BETTER if mends else _FAR_BETTER) * declared.error:
        return False
    if trial.fit.steps.lag != LED_TO_ROW:
        return True
    plausible = trial.distance <= declared.distance + _MORE_DISTANCE * (1 + declared.distance)
    return plausible and (trial.clean or not declared.clean)


def _trial(model: Predictor, rows: LogRows, lag: int) -> _LagFit:
    steps, nominal = rows.steps(lag), np.array(model.plant.nominal)
    steps = steps.take(~steps.held_out())
    fit = solve_clear_of_jumps(model, steps.take(steps.sample(_TRIAL_STEPS)), nominal)
    distance = float(np.linalg.norm((fit.constants - nominal) / sizes(model.plant)))
    return _LagFit(fit, not patterns(model, fit, uncertainty(model, fit)), fit.error, distance)
