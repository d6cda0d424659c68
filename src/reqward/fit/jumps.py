"""Keeps a fit clear of jumps in the equations, such as that of dry friction at rest."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.fit.estimate import Estimation, solve
from reqward.fit.predictor import Predictor
from reqward.fit.steps import LogSteps

_DEVIATIONS = 3.0  # of the sensor noise, within which the true state is
_MOST_LEFT_OUT = 0.5  # of the steps; if more are doubtful, all are kept


def solve_clear_of_jumps(model: Predictor, steps: LogSteps, start: Array) -> Estimation:
    """As `solve`, without the steps whose reading may be on the wrong side of a discontinuity.

    Those are where |f(x + d) - f(x) - A d| exceeds the usual residual, for an error d of one
    sensor. They would bias the estimate, and look like a wrong model.
    """
    fit = solve(model, steps, start)
    usual = np.sqrt((fit.residuals**2).mean(axis=0)) + fit.rounding
    doubtful = np.zeros(len(steps), bool)
    for state, deviation in enumerate(np.sqrt(fit.whitener.noise.sensor)):
        for error in (-_DEVIATIONS * deviation, _DEVIATIONS * deviation) if deviation else ():
            moved = fit.states.copy()
            moved[:, state] += error
            linear = fit.linear.value + error * fit.linear.state_jacobian[:, :, state]
            remainder = np.abs(model.predict(moved, steps.actions, fit.constants) - linear)
            doubtful |= (remainder > usual).any(axis=1)
    if 0 < doubtful.mean() <= _MOST_LEFT_OUT:
        return solve(model, steps.take(~doubtful), fit.constants)
    return fit
