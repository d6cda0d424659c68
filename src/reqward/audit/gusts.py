"""Rechecks how far a disturbance that varies within a step can take a run from that under its mean.

Their difference has e' = J e + B (w - mean), for some J and B among the rates' derivatives over the
step. Of w - mean, with w within r of its middle, the integral is 0 over the step and at most
r h / 2 over a part of it, and that of its size is at most r h.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING

_ROUNDS = 8


class Strays(NamedTuple):
    """Each is (box, state), and NaN where no bound was found."""

    within: Any  # bounds |e| during the step
    at_end: Any
    coupled: Any  # the part of both that is due to J
    pushed: Any  # the rest of the first


def strays(along: Callable[[Any, Any], Any], radii: Any, h: float, scales: Any) -> Strays:
    """`along(low, high)` bounds the rates' derivatives, as (low or high, box, state), along any
    direction between those two, which have the states and then the disturbances."""
    count, size = scales.shape
    steady, unsteady = np.zeros((2, count, size))
    for place, radius in enumerate(radii):
        unit = np.tile(np.eye(size + len(radii))[size + place], (count, 1))
        low, high = along(unit, unit)
        steady += h * radius * np.abs(low + high) / 4
        unsteady += h * radius * (high - low) / 2
    pushed, coupled = (steady + unsteady) * (1 + ROUNDING), 0 * steady
    floor = 1e-3 * (pushed / scales).max(axis=1, keepdims=True) * scales + 1e-200
    for _ in range(_ROUNDS):
        within = 1.1 * (pushed + coupled) + floor
        ends = np.pad(within, ((0, 0), (0, len(radii))))
        coupled = h * np.abs(along(-ends, ends)).max(axis=0) * (1 + ROUNDING)
        # A run that keeps strictly within the bound cannot be the first to pass it.
        enough = ((pushed + coupled) * (1 + ROUNDING) < within).all(axis=1, keepdims=True)
        if np.all(enough | np.isnan(coupled).any(axis=1, keepdims=True)):
            break
    lost = np.where(enough, 0, np.nan)
    return Strays(within + lost, (unsteady + coupled) * (1 + ROUNDING) + lost, coupled, pushed)
