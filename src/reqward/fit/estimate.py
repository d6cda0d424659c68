"""Estimates the uncertain constants by the prediction-error method (Ljung, 1999, chapter 7).

Gauss-Newton steps minimise |L^-1 r|^2, for the residuals r and the factor L of `whitening`. The
plant is linearised at the filter's states, and not at the readings: those share their noise with
the residuals, which would bias the estimate.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.fit.covariances import by_likelihood, by_moments
from reqward.fit.predictor import Linearised, Predictor
from reqward.fit.steps import Steps
from reqward.fit.whitening import Whitener
from reqward.plant.model import DIVERGED, Plant

_MOST_ITERATIONS, _MOST_HALVINGS = 40, 12
_SETTLED = 0.5  # standard errors: a step so small is the last
_NEAR = 3.0  # and after one so small, the residuals are mostly noise
_RANK = 1e-8  # of the largest singular value, below which a direction has no effect
_PRIOR = 3.0  # sizes: a pull so weak to the start only holds what the logs do not
_RECALIBRATED = 0.1  # sizes by which a constant moves before an ode's steps are chosen again
_FLOAT32 = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Solution:
    steps: Steps
    constants: Array
    states: Array  # (step, state): the filter's, before each step
    linear: Linearised  # at those
    whitener: Whitener
    residuals: Array  # (step, state)
    floor: Array  # each state's rounding
    settled: bool

    @property
    def innovations(self) -> Array:
        return self.whitener.innovations(self.residuals)

    @property
    def error(self) -> float:
        """The geometric mean over the states of the innovations' root mean square."""
        variances = (self.innovations**2).mean(axis=0) + self.floor**2
        return float(np.exp(np.log(variances).mean() / 2))


class Directions(NamedTuple):
    """J = U diag(`gains`) `seen`, without the directions that have no effect."""

    basis: Array  # U, as (residual, direction)
    gains: Array
    seen: Array  # (direction, constant)


def directions(jacobian: Array) -> Directions:
    basis, gains, seen = np.linalg.svd(jacobian, full_matrices=False)
    rank = np.count_nonzero(gains > _RANK * gains.max(initial=0))
    return Directions(basis[:, :rank], gains[:rank], seen[:rank])


def sizes(plant: Plant) -> Array:
    """Return the unit in which each constant is compared with the others."""
    return np.array([max(map(abs, ends)) or 1.0 for ends in plant.uncertain.values()])


def solve(model: Predictor, steps: Steps, start: Array, bounds: Array | None = None) -> Solution:
    """Return the best constants near `start`, and within `bounds` (constant, low or high)."""
    size, scale = model.size, sizes(model.plant)
    bounds = np.outer(scale, [-np.inf, np.inf]) if bounds is None else bounds
    constants = calibrated = np.clip(start, *bounds.T)
    floor = _FLOAT32 * (model.units + np.abs(steps.after[:, :size]).mean(axis=0))
    states, iteration, length, near, settled = steps.before, 0, np.inf, False, False
    model.calibrate(states, steps.actions, constants)
    while True:
        linear = model.linearise(states, steps.actions, constants)
        if not (defined := np.abs(linear.value) < DIVERGED / 2).all():
            if states is steps.before:
                raise _undefined(model, steps, linear, constants)
            # The filter has left the domain of f.
            states = np.where(defined.all(axis=1, keepdims=True), states, steps.before)
            linear = model.linearise(states, steps.actions, constants)
        errors = (steps.before - states)[:, :size]
        targets = steps.after[:, :size] - np.einsum("kij,kj->ki", linear.by_state, errors)
        residuals = targets - linear.value
        if not near:
            noise = by_moments(residuals, linear.by_state, steps, floor)
            if near := length < _NEAR:  # from here on the noise stays, so that the steps converge
                noise = by_likelihood(noise, residuals, linear.by_state, steps, floor)
        whitener = Whitener(noise, linear.by_state, steps.linked)
        found = Solution(steps, constants, states, linear, whitener, residuals, floor, settled)
        if settled or iteration == _MOST_ITERATIONS:
            return found
        if iteration:  # the first only runs the filter
            constants, white, length = _descend(model, found, targets, start, bounds)
            settled = near and length < _SETTLED
        else:
            white = whitener.whiten(residuals)
        states, iteration = steps.before.copy(), iteration + 1
        states[:, :size] -= whitener.sensor_errors(white)
        if (np.abs(constants - calibrated) > _RECALIBRATED * np.abs(calibrated)).any():
            model.calibrate(steps.before, steps.actions, calibrated := constants)


def _descend(
    model: Predictor, now: Solution, targets: Array, start: Array, bounds: Array
) -> tuple[Array, Array, float]:
    """Take one Gauss-Newton step, halved until it lowers the cost. Return the constants, their
    innovations, and the step's length in standard errors."""
    scale, white = sizes(model.plant), now.whitener.whiten(now.residuals)
    jacobian = now.whitener.whiten(now.linear.by_constant * scale).reshape(white.size, len(scale))

    def cost(constants: Array, innovations: Array) -> float:
        return float((innovations**2).sum() + (((constants - start) / scale / _PRIOR) ** 2).sum())

    free = np.ones(len(scale), bool)
    while True:  # until no constant at a bound is pushed beyond it
        basis, gains, seen = directions(jacobian[:, free])
        pull = seen @ ((start - now.constants) / scale)[free] / _PRIOR**2
        along = (gains * (white.ravel() @ basis) + pull) / (gains**2 + 1 / _PRIOR**2)
        step = np.zeros(len(scale))
        step[free] = along @ seen * scale[free]
        stuck = np.where(step < 0, now.constants <= bounds[:, 0], now.constants >= bounds[:, 1])
        if not (stuck & free).any():
            break
        free &= ~stuck
    length, before = float(np.linalg.norm(gains * along)), cost(now.constants, white)
    for share in 0.5 ** np.arange(_MOST_HALVINGS):
        constants = np.clip(now.constants + share * step, *bounds.T)
        predicted = model.predict(now.states, now.steps.actions, constants)
        if cost(constants, after := now.whitener.whiten(targets - predicted)) < before:
            return constants, after, float(share * length)
        if share * length < _SETTLED:
            break
    return now.constants, white, 0.0


def _undefined(model: Predictor, steps: Steps, linear: Linearised, constants: Array) -> InputError:
    step, state = np.argwhere(~(np.abs(linear.value) < DIVERGED / 2))[0]
    named = zip(model.plant.uncertain, constants, strict=True)
    return InputError(
        f'the equation of "{model.names[state]}" has no finite value in this row'
        + "".join(f", with {name} = {value:g}" for name, value in named)
        + ".",
        "Check the row and its units. The fit starts from the middle of each uncertain range.",
        *steps.rows.place(steps.at[step]),
    )
