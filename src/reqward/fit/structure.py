"""Looks for a wrong model: innovations that the state, the action or their past explain."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from reqward.deploy.estimate import ROUNDING
from reqward.expr.numeric import Array
from reqward.fit.confidence import Uncertainty
from reqward.fit.estimate import Solution
from reqward.fit.predictor import Predictor
from reqward.fit.steps import Mask

MORE_DELAY = 8  # steps beyond the task's, up to which earlier actions are looked at

_CHANCE = 1e-5  # that one test finds something in a right model
_LEAST_SHARE = 0.05  # of the innovations' mean square; a long log shows every trifle
_NEARLY = 0.8  # of the best share, from which a simpler explanation is preferred
_MOST_STEPS = 20_000
_PAST = 4  # steps of earlier innovations
_MOST_PRODUCTS = 8  # signals, whose pairs are tried
_RANK = 1e-10
_LEVELS = 20  # different values, from which the least gap between two is a resolution
_OF_RESOLUTION = 0.25  # a rounding error's standard deviation is 0.29 of it


class Pattern(NamedTuple):
    state: str  # whose equation has it
    cause: str
    complexity: int  # of the cause
    share: float  # of the innovations' mean square
    size: float  # its root mean square, over that of the state's change in a step


def patterns(model: Predictor, fit: Solution, doubt: Uncertainty) -> list[Pattern]:
    """Return for each equation the simplest thing that explains its innovations, if any does so
    beyond chance, and beyond what rounding and the declared disturbances can do. A fault in one
    equation spreads to the others within a step, so the largest comes first."""
    chosen, innovations = fit.steps.sample(_MOST_STEPS), fit.innovations
    errors, excused = innovations[chosen], _excused(model, fit, doubt)
    total = (errors**2).sum(axis=0)
    changes = ((fit.steps.after - fit.steps.before)[chosen, : model.size] ** 2).sum(axis=0)
    found: list[list[Pattern]] = [[] for _ in model.names]
    for complexity, cause, regressors in _regressors(model, fit, innovations, chosen):
        basis = _orthonormal(np.column_stack([np.ones(len(errors)), *regressors]))
        explained = ((basis.T @ errors) ** 2).sum(axis=0)
        matters = explained > np.maximum(_LEAST_SHARE * total, len(errors) * excused**2)
        for state in np.flatnonzero(matters).tolist():
            if _chance(basis, errors[:, state]) < _CHANCE:
                share = float(explained[state] / total[state])
                size = float(np.sqrt(explained[state] / changes[state]))
                found[state].append(Pattern(model.names[state], cause, complexity, share, size))
    return sorted(map(_simplest, filter(None, found)), key=lambda pattern: -pattern.size)


def _simplest(found: list[Pattern]) -> Pattern:
    best = max(pattern.share for pattern in found)
    good = (pattern for pattern in found if pattern.share >= _NEARLY * best)
    return min(good, key=lambda pattern: (pattern.complexity, -pattern.share))


def _chance(basis: Array, errors: Array) -> float:
    """Return the p-value of the score test that allows uneven variances (Wooldridge, 1990): with
    the rows s = basis * error, 1's (s's)^-1 s'1 is chi-squared."""
    scores = _orthonormal(basis * errors[:, None])
    return float(chdtrc(scores.shape[1], (scores.sum(axis=0) ** 2).sum()))


def _orthonormal(columns: Array) -> Array:
    gram = columns.T @ columns
    norms = np.sqrt(np.where(np.diag(gram), np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = values > _RANK * values.max()
    return np.asarray(columns @ (vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]))


def _regressors(
    model: Predictor, fit: Solution, innovations: Array, chosen: Mask
) -> Iterator[tuple[int, str, list[Array]]]:
    """Yield each explanation after its complexity, and then its columns."""
    plant, steps = model.plant, fit.steps.take(chosen)
    signals = np.hstack([fit.states[chosen], steps.actions]).T
    scaled = []
    yield 0, "a constant offset", []
    for name, signal in zip([*plant.state, *plant.action], signals, strict=True):
        if np.ptp(signal):
            scaled.append(z := (signal - signal.mean()) / signal.std())
            yield 1, f'"{name}"', [z, z * z, z * z * z, np.sign(signal), np.abs(signal)]
    products = [a * b for a, b in combinations(scaled[:_MOST_PRODUCTS], 2)]
    yield 2, "the state and the action together", [*scaled, *products]
    lags = {
        *range(MORE_DELAY),
        *range(max(plant.delay - MORE_DELAY, 0), plant.delay + MORE_DELAY + 1),
    }
    rows, first = steps.rows, steps.rows.first[steps.at]
    earlier = np.hstack([rows.actions[np.maximum(steps.at - lag, first)] for lag in sorted(lags)])
    yield 3, "the actions of other steps", [*np.where(np.isfinite(earlier), earlier, 0.0).T]
    places = np.flatnonzero(chosen)
    past = [
        innovations[np.maximum(places - lag, 0)] * (places >= lag)[:, None]
        for lag in range(1, _PAST + 1)
    ]
    yield 4, "its own past", [*np.hstack(past).T]


def _excused(model: Predictor, fit: Solution, doubt: Uncertainty) -> Array:
    """Return the root mean square of a pattern in each state's innovations that is no fault: from
    rounding, from the disturbances, and from the bias that those may give the constants."""
    values = fit.steps.after[:, : model.size]
    excused = ROUNDING * (model.units + np.abs(values).mean(axis=0))
    excused += _OF_RESOLUTION * np.array([_resolution(column) for column in values.T])
    if model.plant.disturbances:
        gusts = fit.linear.by_disturbance * model.disturbances.spread
        for effect in np.concatenate([gusts, fit.linear.by_constant * doubt.bias], axis=2).T:
            brief, lasting = effect.T, fit.whitener.innovations(effect.T)
            excused += np.sqrt(np.maximum(brief**2, lasting**2).mean(axis=0))
    return np.asarray(excused)


def _resolution(readings: Array) -> float:
    levels = np.unique(readings)
    return float(np.diff(levels).min()) if len(levels) >= _LEVELS else 0.0
