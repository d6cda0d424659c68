"""Simulates an ode by classical Runge-Kutta steps, shortened where they would be unstable."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from reqward.expr.numeric import Array

_STABLE = 2.2  # step times fastest rate: the method's limit is 2.78, and a jump looks like 2
_MOST_PARTS = 256


@np.errstate(all="ignore")
def integrate(slope: Callable[[Array], Array], x: Array, times: Array, limit: float) -> list[Array]:
    """Return the state at each of the `times` after the first. x is one state, or one per row.
    One that reaches `limit` in size stays there."""
    states, share = [], 1.0
    for span in np.diff(times).tolist():
        done = 0.0
        while done < 1:
            h = span * min(share, 1 - done)
            k1 = slope(x)
            k2 = slope(x + h / 2 * k1)
            k3 = slope(x + h / 2 * k2)
            # The second change of the slope is h / 2 times the Jacobian of the first.
            first, second, speed, size = np.abs([k2 - k1, k3 - k2, k1, x]).max(axis=-1)
            calm, over = 2 * second <= _STABLE * first + 1e-9 * speed, ~(size < limit)
            if share > 1 / _MOST_PARTS and not (calm | over).all():
                share /= 2
                continue
            after = x + h / 6 * (k1 + 2 * (k2 + k3) + slope(x + h * k3))
            after = np.minimum(np.maximum(after, -limit), limit)  # clip takes thrice as long
            x, done = np.where(over[..., None], x, after), done + share
            if share < 1 and np.all((6 * second <= _STABLE * first) | over):
                share *= 2
        states.append(x)
    return states
