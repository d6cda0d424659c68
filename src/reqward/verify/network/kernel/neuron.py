"""A neuron's value, its slope, and two lines that enclose it, from the table of functions."""

from __future__ import annotations

import math

import numba

from reqward.expr.functions import FUNCTIONS
from reqward.native.compiler import OPTIONS, at, jit
from reqward.native.memory import Floats
from reqward.sets import functions
from reqward.sets.layout import SATURATION, Curve
from reqward.verify.network.kernel import difference
from reqward.verify.network.kernel.layout import UNDEFINED, Memory

# The table's row for saturations again, so that these, the commonest, are inlined.
_saturation = numba.njit(FUNCTIONS["saturation"].value, **OPTIONS)
_saturation_slope = numba.njit(FUNCTIONS["saturation"].derivative, **OPTIONS)


@jit
def curve(m: Memory, j: int) -> Curve:
    return at(m.curves, m.curve[j])


@jit
def value(m: Memory, j: int, z: float) -> float:
    f = curve(m, j)
    if m.twin[j] >= 0:
        return functions.value(f, m.sums[m.twin[j]] + z) - functions.value(f, m.sums[m.twin[j]])
    if f.row <= SATURATION:
        return float(_saturation(f, z))
    return functions.value(f, z)


@jit
def slope(m: Memory, j: int, z: float) -> float:
    f, z = curve(m, j), z + (m.sums[m.twin[j]] if m.twin[j] >= 0 else 0.0)
    if f.row <= SATURATION:
        return float(_saturation_slope(f, z, z))
    return functions.derivative(f, z)


@jit
def is_linear(f: Curve, least: float, most: float) -> bool:
    """Whether f is linear on [least, most]."""
    kinked = (least < f.low) & (f.low < most) | (least < f.high) & (f.high < most)
    return (f.row <= SATURATION) & (not kinked)


@jit
def straight_line(f: Curve, least: float, most: float) -> tuple[float, float]:
    """Return the slope and offset of f, which is linear on [least, most]."""
    edge = f.low if most <= f.low else f.high if least >= f.high else math.inf
    return (1.0, 0.0) if abs(edge) == math.inf else (f.leak, edge - f.leak * edge)


@jit
def is_straight(m: Memory, j: int, lower: Floats, upper: Floats) -> bool:
    if m.twin[j] >= 0:
        return is_linear(curve(m, j), *difference.hull(m, j, lower, upper))
    return is_linear(curve(m, j), lower[j], upper[j])


@jit
def offsets(m: Memory, j: int, s: float, least: float, most: float) -> tuple[float, float]:
    """Return the range of f(z) - s z. `scale` pays for the rounding that a saturation's slopes
    bring; any other function may be steeper, and pays here."""
    f = curve(m, j)
    below, above = functions.offsets(f, s, least, most)
    extra = 4 * m.margin * abs(s) * m.total[j] if f.row > SATURATION and abs(s) > 1 else 0.0
    return below - extra, above + extra


@jit
def slopes(f: Curve, least: float, most: float) -> tuple[float, float]:
    """Return the slope of the tangent at the middle, and that of the chord."""
    tangent = functions.derivative(f, (least + most) / 2)
    rise = functions.value(f, most) - functions.value(f, least)
    return tangent, rise / (most - least) if most > least else tangent


@jit
def _is_defined(f: Curve, least: float, most: float) -> bool:
    """Whether f is a number on all of [least, most], even if that is unbounded."""
    if f.periodic or f.searched or f.row <= SATURATION:
        return True
    for end in (least, most):
        h = functions.value(f, end)
        if math.isnan(h) or (math.isinf(h) and abs(end) < math.inf):
            return False
    return not functions.has_pole(f, least, most)


@jit
def relax(m: Memory, j: int, lower: Floats, upper: Floats) -> bool:
    """Set the neuron's lines for its bounds. Return false if it is 0 throughout.

    Each side takes the chord's slope or the slope at the middle, whichever lies closer there.
    For a ReLU that is CROWN's rule.
    """
    f, lines, least, most = curve(m, j), at(m.lines, 4 * j), lower[j], upper[j]
    m.gap[j] = 0.0
    if is_straight(m, j, lower, upper):
        s, offset = straight_line(f, least, most)
        if m.twin[j] >= 0:
            s, offset = straight_line(f, *difference.hull(m, j, lower, upper))[0], 0.0
        lines[0], lines[1], lines[2], lines[3] = s, offset, s, offset
        return bool(s != 0 or offset != 0)
    if m.twin[j] >= 0:
        difference.relax(m, j, f, lower, upper)
    else:
        middle, (tangent, chord) = (least + most) / 2, slopes(f, least, most)
        chord_low, chord_high = offsets(m, j, chord, least, most)
        tangent_low, tangent_high = offsets(m, j, tangent, least, most)
        lead = (tangent - chord) * middle
        lines[0], lines[1] = (
            (tangent, tangent_low) if lead + tangent_low >= chord_low else (chord, chord_low)
        )
        lines[2], lines[3] = (
            (tangent, tangent_high) if lead + tangent_high < chord_high else (chord, chord_high)
        )
        m.gap[j] = chord_high - chord_low
    if not m.gap[j] < math.inf:
        lines[0], lines[1], lines[2], lines[3], m.gap[j] = 0.0, -math.inf, 0.0, math.inf, math.inf
        if not m.control[UNDEFINED] and not _is_defined(f, least, most):
            m.control[UNDEFINED] = j
    return True


@jit
def value_range(m: Memory, j: int, lower: Floats, upper: Floats) -> tuple[float, float]:
    """Return bounds on the neuron's value, to a few roundings. Its lines must be set."""
    f, lines, least, most = curve(m, j), at(m.lines, 4 * j), lower[j], upper[j]
    if m.twin[j] >= 0 or not m.gap[j]:
        low = lines[0] * (least if lines[0] > 0 else most) if lines[0] else 0.0
        high = lines[2] * (most if lines[2] > 0 else least) if lines[2] else 0.0
        slack = m.margin * (abs(lines[1]) + abs(lines[3]))
        return low + lines[1] - slack, high + lines[3] + slack
    if f.row == SATURATION and not f.leak:
        return functions.value(f, least), functions.value(f, most)
    low, high = functions.offsets(f, 0.0, least, most)
    return (low, high) if low <= high else (-math.inf, math.inf)


@jit
def lone_kink(f: Curve, least: float, most: float, side: int) -> float:
    """Return the one kink on which the lower (0) or upper (1) line rests, or NaN."""
    at_low, at_high = least < f.low < most, least < f.high < most
    convex = at_low == (f.leak < 1)
    if f.row != SATURATION or at_low == at_high or convex != (side == 0):
        return math.nan
    return f.low if at_low else f.high


@jit
def turn(m: Memory, j: int, least: float, most: float, z: float, side: int, step: float) -> None:
    """Turn a line about the kink on which it rests, so that it is tighter at `z`."""
    f, line = curve(m, j), at(m.lines, 4 * j + 2 * side)
    kink = lone_kink(f, least, most, side)
    if math.isnan(kink) or m.twin[j] >= 0:
        return
    move = step * abs(1 - f.leak) * (1 if (z > kink) == (side == 0) else -1)
    line[0] = min(max(line[0] + move, min(f.leak, 1.0)), max(f.leak, 1.0))
    line[1] = kink - line[0] * kink
