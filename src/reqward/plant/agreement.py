"""How far a real system may be from its plant, and still count as following it."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.plant.model import Plant

# Relative tolerances. Each is a pair: for "next", and for an ode,
# which an environment may integrate coarsely.
OF_CHANGE = 1e-3, 2e-2
OF_VALUE = 2e-6, 1e-3
_ROUNDINGS = 2  # of the state before and of the state after


def step_tolerance(
    plant: Plant, change: Array | float, usual: Array | float, value: Array | float
) -> Array:
    """Return min(OF_CHANGE (|change| + usual), OF_VALUE (1 + |value|)), for each state.

    A step is compared with its own change, so that the test is as strict for a fast or a tiny plant
    as for any. The state's `usual` change covers steps whose terms cancel.
    """
    of_change, of_value = OF_CHANGE[plant.continuous], OF_VALUE[plant.continuous]
    by_change, by_value = of_change * (np.abs(change) + usual), of_value * (1 + np.abs(value))
    return np.asarray(np.minimum(by_change, by_value))


def rounding(before: Array, after: Array) -> Array:
    """Return a bound on rounding in each (step, state). It is float32's for a state all of whose
    values are float32 numbers, and else float64's."""
    single = np.all(after.astype(np.float32) == after, axis=0)
    precision = np.where(single, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    return np.asarray(_ROUNDINGS * precision * (np.abs(before) + np.abs(after)))


def observation_tolerance(plant: Plant, observed: Array) -> Array:
    """Return OF_VALUE (u + |value|) for each (step, observation), where u is the observation's
    greatest magnitude, or 1 if that is less."""
    sizes = np.abs(observed)
    return np.asarray(OF_VALUE[plant.continuous] * (np.minimum(sizes.max(axis=0), 1) + sizes))
