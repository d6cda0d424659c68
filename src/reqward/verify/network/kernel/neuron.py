"""A neuron's value, derivative and linear relaxation, from the table of functions.

A relaxation on the range l <= z <= u of the pre-activation is two lines with

    s0 z + o0 <= f(z) <= s1 z + o1.

Any slope is sound, since its offset is the least or greatest f(z) - s z on [l, u]. A saturation is
the identity on [f.low, f.high] and has the slope f.leak outside: a ReLU, leaky ReLU, abs or clip.
"""

from __future__ import annotations

import math

import numba

from reqward.expr.functions import FUNCTIONS
from reqward.native.compiler import OPTIONS, at, jit
from reqward.native.memory import Floats
from reqward.sets import functions
from reqward.sets.layout import SATURATION, CurveRecord
from reqward.verify.network.kernel import difference
from reqward.verify.network.kernel.layout import (
    HEADROOM,
    LINE,
    RELAXATION,
    UNDEFINED,
    NetworkMemory,
)

# The table's row for saturations again, so that these, the commonest, are inlined.
_saturation = numba.njit(FUNCTIONS["saturation"].value, **OPTIONS)
_saturation_slope = numba.njit(FUNCTIONS["saturation"].derivative, **OPTIONS)


@jit
def curve(m: NetworkMemory, j: int) -> CurveRecord:
    return at(m.curves, m.curve[j])


@jit
def value(m: NetworkMemory, j: int, z: float) -> float:
    """Return f(z), or for a neuron whose twin has the pre-activation t, f(t + z) - f(t)."""
    f = curve(m, j)
    if m.twin[j] >= 0:
        return functions.value(f, m.pre_activations[m.twin[j]] + z) - functions.value(
            f, m.pre_activations[m.twin[j]]
        )
    if f.row <= SATURATION:
        return float(_saturation(f, z))
    return functions.value(f, z)


@jit
def derivative(m: NetworkMemory, j: int, z: float) -> float:
    f, z = curve(m, j), z + (m.pre_activations[m.twin[j]] if m.twin[j] >= 0 else 0.0)
    if f.row <= SATURATION:
        return float(_saturation_slope(f, z, z))
    return functions.derivative(f, z)


@jit
def is_linear(f: CurveRecord, least: float, most: float) -> bool:
    """Whether f is linear on [least, most]."""
    kinked = (least < f.low) & (f.low < most) | (least < f.high) & (f.high < most)
    return (f.row <= SATURATION) & (not kinked)


@jit
def linear_piece(f: CurveRecord, least: float, most: float) -> tuple[float, float]:
    """Return the slope and offset of f, which is linear on [least, most]."""
    edge = f.low if most <= f.low else f.high if least >= f.high else math.inf
    return (1.0, 0.0) if abs(edge) == math.inf else (f.leak, edge - f.leak * edge)


@jit
def is_stable(m: NetworkMemory, j: int, lower: Floats, upper: Floats) -> bool:
    """Whether the neuron is linear on the box, so that its relaxation is exact."""
    if m.twin[j] >= 0:
        return is_linear(curve(m, j), *difference.hull(m, j, lower, upper))
    return is_linear(curve(m, j), lower[j], upper[j])


@jit
def offsets(m: NetworkMemory, j: int, s: float, least: float, most: float) -> tuple[float, float]:
    """Return the least and greatest f(z) - s z on [least, most].

    `scale` covers the rounding that a slope brings up to 1, or up to a saturation's leak. A steeper
    line of any other function is moved outwards here.
    """
    f = curve(m, j)
    below, above = functions.offsets(f, s, least, most)
    extra = (
        HEADROOM * m.roundoff * abs(s) * m.term_sum[j] if f.row > SATURATION and abs(s) > 1 else 0.0
    )
    return below - extra, above + extra


@jit
def slopes(f: CurveRecord, least: float, most: float) -> tuple[float, float]:
    """Return the slope of the tangent at the middle, and that of the chord."""
    tangent = functions.derivative(f, (least + most) / 2)
    rise = functions.value(f, most) - functions.value(f, least)
    return tangent, rise / (most - least) if most > least else tangent


@jit
def _is_defined(f: CurveRecord, least: float, most: float) -> bool:
    """Whether f is a number on all of [least, most], even if that is unbounded."""
    if f.periodic or f.searched or f.row <= SATURATION:
        return True
    for end in (least, most):
        h = functions.value(f, end)
        if math.isnan(h) or (math.isinf(h) and abs(end) < math.inf):
            return False
    return not functions.has_pole(f, least, most)


@jit
def relax(m: NetworkMemory, j: int, lower: Floats, upper: Floats) -> bool:
    """Set the neuron's `relaxation` and `gap`. Return false if it is 0 on the whole box.

    Each side takes the chord's slope or the tangent's at the middle, whichever line lies closer to
    f there. For a ReLU that is CROWN's adaptive rule (Zhang et al., 2018): the chord above, and
    below it z if u > -l, else 0. Where f is unbounded or undefined, the lines are infinite.
    """
    f, lines, least, most = curve(m, j), at(m.relaxation, RELAXATION * j), lower[j], upper[j]
    m.gap[j] = 0.0
    if is_stable(m, j, lower, upper):
        s, offset = linear_piece(f, least, most)
        if m.twin[j] >= 0:
            s, offset = linear_piece(f, *difference.hull(m, j, lower, upper))[0], 0.0
        lines[0], lines[1], lines[2], lines[3] = s, offset, s, offset
        return bool(s != 0 or offset != 0)
    if m.twin[j] >= 0:
        difference.relax(m, j, f, lower, upper)
    else:
        middle, (tangent, chord) = (least + most) / 2, slopes(f, least, most)
        chord_low, chord_high = offsets(m, j, chord, least, most)
        tangent_low, tangent_high = offsets(m, j, tangent, least, most)
        difference_at_middle = (tangent - chord) * middle
        lines[0], lines[1] = (
            (tangent, tangent_low)
            if difference_at_middle + tangent_low >= chord_low
            else (chord, chord_low)
        )
        lines[2], lines[3] = (
            (tangent, tangent_high)
            if difference_at_middle + tangent_high < chord_high
            else (chord, chord_high)
        )
        m.gap[j] = chord_high - chord_low
    if not m.gap[j] < math.inf:
        lines[0], lines[1], lines[2], lines[3], m.gap[j] = 0.0, -math.inf, 0.0, math.inf, math.inf
        if not m.control[UNDEFINED] and not _is_defined(f, least, most):
            m.control[UNDEFINED] = j
    return True


@jit
def value_range(m: NetworkMemory, j: int, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Return bounds on the neuron's value, to a few roundings. Its relaxation must be set."""
    f, lines, least, most = curve(m, j), at(m.relaxation, RELAXATION * j), lower[j], upper[j]
    if m.twin[j] >= 0 or not m.gap[j]:
        low = lines[0] * (least if lines[0] > 0 else most) if lines[0] else 0.0
        high = lines[2] * (most if lines[2] > 0 else least) if lines[2] else 0.0
        slack = m.roundoff * (abs(lines[1]) + abs(lines[3]))
        return low + lines[1] - slack, high + lines[3] + slack
    if f.row == SATURATION and not f.leak:
        return functions.value(f, least), functions.value(f, most)
    low, high = functions.offsets(f, 0.0, least, most)
    return (low, high) if low <= high else (-math.inf, math.inf)


@jit
def lone_kink(f: CurveRecord, least: float, most: float, side: int) -> float:
    """Return the kink on which the lower (`side` 0) or upper (1) line rests, or NaN.

    That takes a saturation with just one kink in the range, which is convex for the lower line or
    concave for the upper. Every line through it with a slope between f.leak and 1 is then sound.
    """
    at_low, at_high = least < f.low < most, least < f.high < most
    convex = at_low == (f.leak < 1)
    if f.row != SATURATION or at_low == at_high or convex != (side == 0):
        return math.nan
    return f.low if at_low else f.high


@jit
def step_slope(
    m: NetworkMemory, j: int, least: float, most: float, z: float, side: int, step: float
) -> None:
    """Take one projected sign-gradient step on the slope of a line that rests on a kink, so that it
    is tighter at `z` (alpha-CROWN: Xu et al., 2021)."""
    f, line = curve(m, j), at(m.relaxation, RELAXATION * j + LINE * side)
    kink = lone_kink(f, least, most, side)
    if math.isnan(kink) or m.twin[j] >= 0:
        return
    move = step * abs(1 - f.leak) * (1 if (z > kink) == (side == 0) else -1)
    line[0] = min(max(line[0] + move, min(f.leak, 1.0)), max(f.leak, 1.0))
    line[1] = kink - line[0] * kink
