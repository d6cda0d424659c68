"""Finds the noise with which the guard accepts every step of the logs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reqward.deploy.estimate import ROUNDING
from reqward.expr.numeric import Array
from reqward.fit.predictor import Predictor
from reqward.fit.steps import LogSteps

MARGIN = 0.5  # the noise exceeds the largest excess by at least this share of it
_TAIL = 20  # the rank of the excess from which the tail's length is measured


class Misfit(NamedTuple):
    """Each is (step, state)."""

    residuals: Array  # the reading, less the plant's step from the reading before
    excess: Array  # of a residual's size over what the task allows with no noise; may be negative


def misfit(model: Predictor, steps: LogSteps, constants: Array) -> Misfit:
    """Return the residuals r, and their excess = |r| - reach - sensor noise - rounding.

    The reach is how far the plant's step moves towards the reading from the best corner of the
    sensor noise and the disturbances. That corner is simulated, so the guard's bounds include it.
    """
    size, after = model.size, steps.after[:, : model.size]
    model.calibrate(steps.before, steps.actions, constants)
    linear = model.linearise(steps.before, steps.actions, constants)
    residuals = after - linear.value
    excess = np.abs(residuals) - model.sensor_noise - ROUNDING * (model.units + np.abs(after))
    for state in range(size if model.sensor_noise.any() or model.plant.disturbances else 0):
        side = np.sign(residuals[:, state, None])
        corner = steps.before.copy()
        corner[:, :size] += side * np.sign(linear.state_jacobian[:, state]) * model.sensor_noise
        disturbances = (
            side * np.sign(linear.disturbance_jacobian[:, state]) * model.disturbances.spread
        )
        moved = model.predict(corner, steps.actions, constants, disturbances) - linear.value
        excess[:, state] -= np.fmax(side[:, 0] * moved[:, state], 0)
    return Misfit(residuals, excess)


def covering(left: Misfit) -> Array:
    """Return each state's noise: m + max(MARGIN m, tail), or 0 if that is negative.

    m is the largest excess. The tail is the distance from the 20th largest up to m, but no more
    than the largest residual. If the excesses have an exponential tail, adding that distance once
    more makes a greater one about 20 times rarer.
    """
    largest = left.excess.max(axis=0)
    tail = largest - np.partition(left.excess, -_TAIL, axis=0)[-_TAIL]
    tail = np.minimum(tail, np.abs(left.residuals).max(axis=0))
    return np.asarray(np.maximum(largest + np.maximum(MARGIN * largest, tail), 0))
