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
from reqward.fit.predictor import Jacobians, Predictor
from reqward.fit.steps import LogSteps
from reqward.fit.whitening import Whitener
from reqward.plant.model import DIVERGED, Plant

_MOST_ITERATIONS, _MOST_HALVINGS = 40, 12  # of Gauss-Newton, and of its line search
# The lengths of Gauss-Newton steps, in standard errors.
_SETTLED = 0.5  # a shorter step is the last
_NEAR = 3.0  # after a shorter step, the residuals are mostly noise
_RANK = 1e-8  # of the largest singular value; a direction with less has no effect
# The deviation of a weak Gaussian prior around the start, in each constant's `sizes`. It matters
# only for what the logs do not determine.
_PRIOR = 3.0
_RECALIBRATED = 0.1  # the relative move of a constant after which an ode's substeps are chosen anew
_FLOAT32 = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Estimation:
    """The estimated constants, with the filter and the linearisation that go with them."""

    steps: LogSteps
    constants: Array  # (constant)
    states: Array  # (step, state): the filter's estimates, before each step
    linear: Jacobians  # at those
    whitener: Whitener
    residuals: Array  # (step, state)
    rounding: Array  # (state): the size of float32's rounding
    settled: bool  # whether the iteration converged

    @property
    def innovations(self) -> Array:
        return self.whitener.innovations(self.residuals)

    @property
    def error(self) -> float:
        """The geometric mean over the states of the innovations' root mean square."""
        variances = (self.innovations**2).mean(axis=0) + self.rounding**2
        return float(np.exp(np.log(variances).mean() / 2))


class TruncatedSvd(NamedTuple):
    """J = left diag(singular) right, without the directions that have no effect."""

    left: Array  # (residual, direction)
    singular: Array  # (direction)
    right: Array  # (direction, constant)


def truncated_svd(jacobian: Array) -> TruncatedSvd:
    left, singular, right = np.linalg.svd(jacobian, full_matrices=False)
    rank = np.count_nonzero(singular > _RANK * singular.max(initial=0))
    return TruncatedSvd(left[:, :rank], singular[:rank], right[:rank])


def sizes(plant: Plant) -> Array:
    """Return the unit in which each constant is compared with the others."""
    return np.array([max(map(abs, ends)) or 1.0 for ends in plant.uncertain.values()])


def solve(
    model: Predictor, steps: LogSteps, start: Array, bounds: Array | None = None
) -> Estimation:
    """Return the best constants near `start`, and within `bounds` (constant, low or high).

    Each iteration linearises the plant at the filter's states, estimates the noise, takes one
    Gauss-Newton step, and updates the filter's states.
    """
    size, scale = model.size, sizes(model.plant)
    bounds = np.outer(scale, [-np.inf, np.inf]) if bounds is None else bounds
    constants = calibrated = np.clip(start, *bounds.T)
    rounding = _FLOAT32 * (model.units + np.abs(steps.after[:, :size]).mean(axis=0))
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
        targets = steps.after[:, :size] - np.einsum("kij,kj->ki", linear.state_jacobian, errors)
        residuals = targets - linear.value
        if not near:
            noise = by_moments(residuals, linear.state_jacobian, steps, rounding)
            if near := length < _NEAR:  # from here on the noise stays, so that the steps converge
                noise = by_likelihood(noise, residuals, linear.state_jacobian, steps, rounding)
        whitener = Whitener(noise, linear.state_jacobian, steps.linked)
        found = Estimation(steps, constants, states, linear, whitener, residuals, rounding, settled)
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
    model: Predictor, now: Estimation, targets: Array, start: Array, bounds: Array
) -> tuple[Array, Array, float]:
    """Take one Gauss-Newton step on |L^-1 r|^2 + |(constants - start) / (size _PRIOR)|^2.

    Constants that press against a bound are held there (an active set), and the step is halved
    until it lowers the cost. Return the constants, their whitened residuals, and the step's length
    in standard errors.
    """
    scale, white = sizes(model.plant), now.whitener.whiten(now.residuals)
    jacobian = now.whitener.whiten(now.linear.constant_jacobian * scale).reshape(
        white.size, len(scale)
    )

    def cost(constants: Array, innovations: Array) -> float:
        return float((innovations**2).sum() + (((constants - start) / scale / _PRIOR) ** 2).sum())

    free = np.ones(len(scale), bool)
    while True:  # until no constant at a bound is pushed beyond it
        left, singular, right = truncated_svd(jacobian[:, free])
        pull = right @ ((start - now.constants) / scale)[free] / _PRIOR**2
        along = (singular * (white.ravel() @ left) + pull) / (singular**2 + 1 / _PRIOR**2)
        step = np.zeros(len(scale))
        step[free] = along @ right * scale[free]
        stuck = np.where(step < 0, now.constants <= bounds[:, 0], now.constants >= bounds[:, 1])
        if not (stuck & free).any():
            break
        free &= ~stuck
    length, before = float(np.linalg.norm(singular * along)), cost(now.constants, white)
    for share in 0.5 ** np.arange(_MOST_HALVINGS):
        constants = np.clip(now.constants + share * step, *bounds.T)
        predicted = model.predict(now.states, now.steps.actions, constants)
        if cost(constants, after := now.whitener.whiten(targets - predicted)) < before:
            return constants, after, float(share * length)
        if share * length < _SETTLED:
            break
    return now.constants, white, 0.0


def _undefined(
    model: Predictor, steps: LogSteps, linear: Jacobians, constants: Array
) -> InputError:
    step, state = np.argwhere(~(np.abs(linear.value) < DIVERGED / 2))[0]
    named = zip(model.plant.uncertain, constants, strict=True)
    return InputError(
        f'the equation of "{model.names[state]}" has no finite value in this row'
        + "".join(f", with {name} = {value:g}" for name, value in named)
        + ".",
        "Check the row and its units. The fit starts from the middle of each uncertain range.",
        *steps.rows.place(steps.at[step]),
    )
