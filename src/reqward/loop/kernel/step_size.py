"""The step-size controller of validated integration.

A step of length h and order p, in a period T, is accepted if for each state

    error(r) h^p <= (tolerance scale + k error(rate) T) h / T,

where r is the remainder's coefficient. That is control of the error per unit step. The rates' own
relaxation error stays however short the step, so the remainder may be a share k of it. A step that
fails is halved, or its order is raised, and one that passes by far is doubled.

Every step is validated by `taylor`, whatever its length. So the constants here are tuned for
tightness and speed, and have no bearing on soundness.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.layout import ReachRecord
from reqward.loop.kernel.taylor import Segment
from reqward.native.compiler import jit
from reqward.sets.forms import is_lost

LOW_ORDER = 3  # the order until a smooth step has to be shortened
TICKS = 4096  # in a period; every step is a power of two of them

_TOLERANCE = 4e-3  # the remainder per period, as a share of a state's scale
_ROUGH_TOLERANCE = 5 * _TOLERANCE  # where a kink or a jump lowered the order
_RATE_ERROR_SHARE = 0.1  # k
_RATE_ERROR_SHARE_AT_1 = 1.2  # at order 1 the remainder is the rate, so it has all of that error
_ROUGH_TICKS = TICKS // 16  # shorter steps gain little across a kink or jump, or on a wide set
_WIDE = 0.25  # a set is wide if the rates' relaxation error is this share of the rates

# A state's scale is its radius, plus:
_MIN_RADIUS = 3e-5  # of its magnitude, so that a thin set does not force tiny steps
_MIN_MAGNITUDE = 1e-7  # of its unit: the floor on that magnitude
_WIDEST_SHARE = 0.05  # of the widest state's radius, in units

# The term h |J| E of `disturbances` shrinks with the step, and has a tolerance of its own.
_FORCING_SHARE = 0.25  # of the greatest forcing, which is added to that tolerance
_DISTURBED_TICKS = TICKS // 64  # the shortest step that is taken for its sake
DISTURBED_GROWTH = 0.4  # a step is doubled only if it uses less of that tolerance


@jit
def set_scales(r: ReachRecord, g: Segment) -> bool:
    """Set each state's scale. Return false if a state is lost or has diverged."""
    n, widest = r.program.moving.count, 0.0
    for i in range(n):
        x = g.start[i]
        g.scales[i] = (x.high - x.low) / 2 + _MIN_RADIUS * max(
            -x.low, x.high, _MIN_MAGNITUDE * r.units[i]
        )
        widest = max(widest, g.scales[i] / r.units[i])
        if is_lost(x) or not (max(-x.low, x.high) < r.program.limit):
            return False
    for i in range(n):
        g.scales[i] += _WIDEST_SHARE * widest * r.units[i]
        if r.tolerances:
            g.scales[i] += r.tolerances[i] / _TOLERANCE
    return True


@jit
def error_ratios(r: ReachRecord, g: Segment, ticks: int, period: float) -> tuple[float, float]:
    """Return the remainder, and the disturbances' term h |J| E, each over its tolerance and for the
    worst state. The step is acceptable if both are at most 1."""
    n, rough = r.program.moving.count, g.order < r.order
    remainder_ratio = rate_error = speed = forcing_in_scales = forcing_in_units = (
        disturbance_ratio
    ) = 0.0
    for i in range(n):
        forcing_in_scales = max(
            forcing_in_scales, _FORCING_SHARE * g.disturbances.forcing[i] / g.scales[i]
        )
        forcing_in_units = max(
            forcing_in_units, _FORCING_SHARE * g.disturbances.forcing[i] / r.units[i]
        )
    for i in range(n if g.order else 0):
        rate, scale = g.start[n + i], g.scales[i]
        tolerated = (_ROUGH_TOLERANCE if rough else _TOLERANCE) * scale
        tolerated += (
            rate.slack * period * (_RATE_ERROR_SHARE_AT_1 if g.order == 1 else _RATE_ERROR_SHARE)
        )
        remainder_ratio = max(
            remainder_ratio, g.remainder[i].slack * g.seconds**g.order / (tolerated * ticks / TICKS)
        )
        if ticks > _DISTURBED_TICKS:
            disturbance_ratio = max(
                disturbance_ratio,
                g.disturbances.propagated[i]
                / (
                    tolerated * ticks / TICKS
                    + max(forcing_in_scales * scale, forcing_in_units * r.units[i])
                ),
            )
        rate_error = max(rate_error, rate.slack / scale)
        speed = max(speed, max(-rate.low, rate.high) / scale)
    if ticks <= _ROUGH_TICKS and (rough or rate_error > _WIDE * speed):
        remainder_ratio = min(remainder_ratio, 1.0)
    return remainder_ratio if g.order else math.inf, disturbance_ratio
