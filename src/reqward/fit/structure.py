"""Looks for a wrong model: innovations that the state, the action or their past explain."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from reqward.deploy.estimate import ROUNDING
from reqward.expr.numeric import Array, Mask
from reqward.fit.confidence import Uncertainty
from reqward.fit.estimate import Estimation
from reqward.fit.predictor import Predictor

MORE_DELAY = 8  # steps beyond the task's, up to which earlier actions are looked at

_SIGNIFICANCE = 1e-5  # the chance that one test finds a pattern in a right model
_LEAST_SHARE = 0.05  # of the innovations' mean square; in a long log any trifle is significant
_NEARLY = 0.8  # of the best share, from which a simpler explanation is preferred
_MOST_STEPS = 20_000
_PAST = 4  # lags of the innovations that are tried as regressors
_MOST_PRODUCTS = 8  # signals whose pairwise products are tried
_RANK = 1e-10  # of a Gram matrix's largest eigenvalue; a direction with less is dropped
_LEVELS = 20  # distinct readings, from which the least gap between two is taken as the resolution
_OF_RESOLUTION = 0.25  # a quantisation error's standard deviation is 1 / sqrt(12) = 0.29 of it


class _Regressors(NamedTuple):
    """One candidate explanation of the innovations."""

    complexity: int  # its rank: a simpler one is preferred
    cause: str  # in words
    columns: list[Array]  # each is (step)


class Pattern(NamedTuple):
    """A part of one equation's innovations that a regression explains."""

    state: str  # whose equation has it
    cause: str
    complexity: int  # of the cause
    share: float  # of the innovations' mean square
    size: float  # its root mean square, over that of the state's change in a step


def patterns(model: Predictor, fit: Estimation, intervals: Uncertainty) -> list[Pattern]:
    """Return for each equation the simplest regression that explains its innovations, if any.

    It must be significant, and explain more than rounding and the declared disturbances could. A
    fault in one equation spreads to the others within a step, so the largest pattern comes first.
    """
    chosen, innovations = fit.steps.sample(_MOST_STEPS), fit.innovations
    errors, excused = innovations[chosen], _excused(model, fit, intervals)
    total = (errors**2).sum(axis=0)
    changes = ((fit.steps.after - fit.steps.before)[chosen, : model.size] ** 2).sum(axis=0)
    found: list[list[Pattern]] = [[] for _ in model.names]
    for complexity, cause, regressors in _regressors(model, fit, innovations, chosen):
        basis = _orthonormal(np.column_stack([np.ones(len(errors)), *regressors]))
        explained = ((basis.T @ errors) ** 2).sum(axis=0)
        matters = explained > np.maximum(_LEAST_SHARE * total, len(errors) * excused**2)
        for state in np.flatnonzero(matters).tolist():
            if _p_value(basis, errors[:, state]) < _SIGNIFICANCE:
                share = float(explained[state] / total[state])
                size = float(np.sqrt(explained[state] / changes[state]))
                found[state].append(Pattern(model.names[state], cause, complexity, share, size))
    return sorted(map(_simplest, filter(None, found)), key=lambda pattern: -pattern.size)


def _simplest(found: list[Pattern]) -> Pattern:
    best = max(pattern.share for pattern in found)
    good = (pattern for pattern in found if pattern.share >= _NEARLY * best)
    return min(good, key=lambda pattern: (pattern.complexity, -pattern.share))


def _p_value(basis: Array, errors: Array) -> float:
    """Return the p-value of the heteroskedasticity-robust score test (Wooldridge, 1990).

    With the rows s[k] = basis[k] * errors[k], the statistic 1's (s's)^-1 s'1 is chi-squared under
    the null hypothesis. `basis` is (step, regressor).
    """
    scores = _orthonormal(basis * errors[:, None])
    return float(chdtrc(scores.shape[1], (scores.sum(axis=0) ** 2).sum()))


def _orthonormal(columns: Array) -> Array:
    """Return an orthonormal basis of the columns' span."""
    gram = columns.T @ columns
    norms = np.sqrt(np.where(np.diag(gram), np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = values > _RANK * values.max()
    return np.asarray(columns @ (vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]))


def _regressors(
    model: Predictor, fit: Estimation, innovations: Array, chosen: Mask
) -> Iterator[_Regressors]:
    """Yield the candidate explanations for the `chosen` steps. Each also gets a constant term."""
    plant, steps = model.plant, fit.steps.take(chosen)
    signals = np.hstack([fit.states[chosen], steps.actions]).T
    scaled = []
    yield _Regressors(0, "a constant offset", [])
    for name, signal in zip([*plant.state, *plant.action], signals, strict=True):
        if np.ptp(signal):
            scaled.append(z := (signal - signal.mean()) / signal.std())
            columns = [z, z * z, z * z * z, np.sign(signal), np.abs(signal)]
            yield _Regressors(1, f'"{name}"', columns)
    products = [a * b for a, b in combinations(scaled[:_MOST_PRODUCTS], 2)]
    yield _Regressors(2, "the state and the action together", [*scaled, *products])
    lags = {
        *range(MORE_DELAY),
        *range(max(plant.delay - MORE_DELAY, 0), plant.delay + MORE_DELAY + 1),
    }
    rows, first = steps.rows, steps.rows.first[steps.at]
    earlier = np.hstack([rows.actions[np.maximum(steps.at - lag, first)] for lag in sorted(lags)])
    yield _Regressors(
        3, "the actions of other steps", [*np.where(np.isfinite(earlier), earlier, 0.0).T]
    )
    places = np.flatnonzero(chosen)
    past = [
        innovations[np.maximum(places - lag, 0)] * (places >= lag)[:, None]
        for lag in range(1, _PAST + 1)
    ]
    yield _Regressors(4, "its own past", [*np.hstack(past).T])


def _excused(model: Predictor, fit: Estimation, intervals: Uncertainty) -> Array:
    """Return for each state the root mean square of a pattern that would be no fault.

    It adds up rounding, quantisation, the disturbances, and the bias that those may give the
    constants.
    """
    values = fit.steps.after[:, : model.size]
    excused = ROUNDING * (model.units + np.abs(values).mean(axis=0))
    excused += _OF_RESOLUTION * np.array([_resolution(column) for column in values.T])
    if model.plant.disturbances:
        disturbances = fit.linear.disturbance_jacobian * model.disturbances.spread
        for effect in np.concatenate(
            [disturbances, fit.linear.constant_jacobian * intervals.bias], axis=2
        ).T:
            brief, lasting = effect.T, fit.whitener.innovations(effect.T)
            excused += np.sqrt(np.maximum(brief**2, lasting**2).mean(axis=0))
    return np.asarray(excused)


def _resolution(readings: Array) -> float:
    levels = np.unique(readings)
    return float(np.diff(levels).min()) if len(levels) >= _LEVELS else 0.0
