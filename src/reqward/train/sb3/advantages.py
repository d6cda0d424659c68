"""Advantages where steps differ in length: the semi-Markov form of GAE (Schulman et al., 2016)."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from reqward.expr.numeric import Array


def present_value(payments: Iterable[tuple[float, float]], gamma: float) -> float:
    """Return the sum of gamma^t * r over rewards r that come t units of time from now."""
    return float(sum(gamma**delay * amount for delay, amount in payments))


def advantages(
    rewards: Array, values: Array, next_values: Array, discounts: Array, traces: Array
) -> Array:
    """Return A_t = r_t + d_t * V'_t - V_t + d_t * lambda_t * A_(t+1).

    d_t is gamma to the power of the step's length. V'_t is 0 after a true end, and lambda_t is 0
    after any end, and in the last row. All arrays have the shape (step,).
    """
    result = rewards + discounts * next_values - values
    for t in reversed(range(len(result) - 1)):
        result[t] += discounts[t] * traces[t] * result[t + 1]
    return np.asarray(result)
