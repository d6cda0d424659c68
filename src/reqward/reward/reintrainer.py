"""How deep a violation lies in a property's region (Yang, Zheng and Chen, "Reinfier and
Reintrainer"). Each argument has one entry per feature of the state."""

from __future__ import annotations

import math

import numpy as np

from reqward.expr.numeric import Array


def raw_distance(state: Array, low: Array, high: Array) -> float:
    """Return the sum of min(|low - s|, |high - s|) (Eq. 15)."""
    return float(np.minimum(np.abs(low - state), np.abs(high - state)).sum())


def middle(low: Array, high: Array, density: Array, limits: Array) -> Array:
    """Return (rho_low * low + rho_high * high) / (rho_low + rho_high) (Eq. 3).

    `density` and `limits`, the environment's own, have a row for each side. A side that lies on
    such a limit offers no way out of the region, so it is itself the deepest point (Eq. 17).
    """
    weighted = (density[0] * low + density[1] * high) / density.sum(axis=0)
    return np.where(low <= limits[0], low, np.where(high >= limits[1], high, weighted))


def distance(state: Array, low: Array, high: Array, deepest: Array, density: Array) -> float:
    """Return sqrt(sum(rho * d^2)) / sum(rho) (Eq. 5, with p1 = 1 and p2 = 2).

    Each d rises from 0 at a side to 1 at `deepest` (Eq. 4), and rho is that side's density.
    """
    below = state < deepest
    side, rho = np.where(below, low, high), np.where(below, density[0], density[1])
    depth = np.divide(state - side, deepest - side, out=np.ones(len(state)), where=deepest != side)
    return float(np.sqrt(rho @ depth.clip(0, 1) ** 2) / rho.sum())


def rate(gap: float) -> float:
    """Return Lr(gap) = 1 / (1 + exp(-gap)), the factor on a penalty (E.2.2)."""
    return 1 / (1 + math.exp(-gap))


def inherited(amount: float, steps: int, traceback: float) -> Array:
    """Return what the `steps` steps before inherit of an amount, the latest first.

    This is F~[t] = F[t] + mu * F~[t + 1] written out, as far back as mu^k is at least 1e-3.
    """
    reach = int(math.log(1e-3) / math.log(traceback)) if traceback else 0
    return amount * traceback ** np.arange(1.0, min(steps, reach) + 1)
