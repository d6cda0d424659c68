"""How far a real system may be from its plant, and still count as following it."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.plant.model import Plant

# Each is a pair: for "next", and for an ode, which an environment may integrate coarsely.
OF_CHANGE = 1e-3, 2e-2
OF_VALUE = 2e-6, 1e-3
_ROUNDINGS = 2  # of the state before and of the state after


def step_tolerance(plant: Plant, change: Any, usual: Any, value: Any) -> Any:
    """Return min(a (|change| + usual), b (1 + |value|)). A step is judged against its own change,
    so that a fast or tiny plant is held to as much as any. The state's `usual` change covers steps
    whose terms cancel."""
    of_change, of_value = OF_CHANGE[plant.continuous], OF_VALUE[plant.continuous]
    return np.minimum(of_change * (np.abs(change) + usual), of_value * (1 + np.abs(value)))


def rounding(before: Array, after: Array) -> Array:
    """Return what rounding adds to each (step, state): float32's, for a state that is kept or shown
    in that."""
    single = np.all(after.astype(np.float32) == after, axis=0)
    precision = np.where(single, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    return np.asarray(_ROUNDINGS * precision * (np.abs(before) + np.abs(after)))


def observation_tolerance(plant: Plant, observed: Array) -> Array:
    """Return b (u + |value|) for each (step, observation), where u is 1, or less if all are."""
    sizes = np.abs(observed)
    return np.asarray(OF_VALUE[plant.continuous] * (np.minimum(sizes.max(axis=0), 1) + sizes))
