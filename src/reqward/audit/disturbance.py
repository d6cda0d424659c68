"""Bounds how far a disturbance that varies within a step takes a run from the run under its mean.

By the mean value theorem their difference has e' = J e + B (w - mean), where J and B lie among the
rates' derivatives over the step. Let w be within r of its middle, on a step of length h. Then the
integral of w - mean is 0 over the step and at most r h / 2 over a first part of it, and the
integral of |w - mean| is at most r h. So, with B as its middle plus a part within its radius,

    |e(t)| <= r h |mid B| / 2 + r h rad B + h max |J e|,

and at t = h the first term is 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING, rounding
from reqward.expr.numeric import Array

# Tuned, for the Picard iteration on |e|: its rounds, the factor on each guess, and the guess's
# least size, as a share of the largest direct term and absolutely.
_ROUNDS, _INFLATION, _LEAST_SHARE, _LEAST = 8, 1.1, 1e-3, 1e-200


class Deviation(NamedTuple):
    """Each is (box, state). The first two are NaN where no bound was found."""

    within: Array  # bounds |e| during the step
    at_end: Array  # bounds |e(h)|
    coupled: Array  # the term of J
    direct: Array  # the two terms of B


def uncertain_gain(jacobian: Array, radii: Array, h: float) -> Array:
    """Return the term r h rad B, as (box, state). The arguments are those of `deviation`."""
    low, high = jacobian[..., jacobian.shape[2] :]
    term: Array = h * (high - low) @ radii / 2
    return term


def deviation(jacobian: Array, radii: Array, h: float, scales: Array) -> Deviation:
    """Return the bounds for disturbances with these `radii`.

    `jacobian` is an interval for [J B], as (2, box, state, state + disturbance). `scales`
    (box, state) are the states' usual sizes.
    """
    size, upwards = scales.shape[1], 1 + rounding(jacobian.shape[-1])
    gains, (low, high) = np.abs(jacobian[..., :size]).max(axis=0), jacobian[..., size:]
    of_middle, of_radius = h * np.abs(low + high) @ radii / 4, uncertain_gain(jacobian, radii, h)
    direct, coupled = (of_middle + of_radius) * upwards, 0 * of_middle
    floor = _LEAST_SHARE * (direct / scales).max(axis=1, keepdims=True) * scales + _LEAST
    for _ in range(_ROUNDS):
        within = _INFLATION * (direct + coupled) + floor
        coupled = h * (gains * within[:, None]).sum(axis=2) * upwards
        # Until e first reaches the guess it obeys the bound, so if that is smaller, it never does.
        enough = ((direct + coupled) * (1 + ROUNDING) < within).all(axis=1, keepdims=True)
        if np.all(enough | np.isnan(coupled).any(axis=1, keepdims=True)):
            break
    lost = np.where(enough, 0, np.nan)
    return Deviation(within + lost, (of_radius + coupled) * upwards + lost, coupled, direct)
