"""The rule for each kind of neuron: its value, its slope, and two lines that enclose it."""

from __future__ import annotations

import math

from reqward.policy.network import LINEAR, TANH
from reqward.verify.network.kernel.layout import Memory
from reqward.verify.network.kernel.primitives import jit


@jit
def value(m: Memory, j: int, z: float) -> float:
    if m.kind[j] == LINEAR:
        inside = min(max(z, m.low[j]), m.high[j])
        return float(inside + m.leak[j] * (z - inside))
    return math.tanh(z) if m.kind[j] == TANH else 1 / (1 + math.exp(-z))


@jit
def slope(m: Memory, j: int, z: float) -> float:
    if m.kind[j] == LINEAR:
        return 1.0 if m.low[j] < z < m.high[j] else float(m.leak[j])
    h = value(m, j, z)
    return 1 - h * h if m.kind[j] == TANH else h * (1 - h)


@jit
def is_straight(m: Memory, j: int, least: float, most: float) -> bool:
    """Whether the neuron is linear on [least, most]."""
    low, high = m.low[j], m.high[j]
    return bool(m.kind[j] == LINEAR and not (least < low < most or least < high < most))


@jit
def _offsets(m: Memory, j: int, s: float, least: float, most: float) -> tuple[float, float]:
    """The range of f(z) - s z: it is extreme at an end, a kink, or where f'(z) = s."""
    if m.kind[j] == LINEAR:
        first, second = m.low[j], m.high[j]
    else:
        stretch = 1.0 if m.kind[j] == TANH else 2.0
        first = stretch * math.acosh(1 / math.sqrt(min(max(s * stretch**2, 1e-300), 1.0)))
        second = -first
    below, above = math.inf, -math.inf
    for point in (least, most, min(max(first, least), most), min(max(second, least), most)):
        offset = value(m, j, point) - s * point
        below, above = min(below, offset), max(above, offset)
    return below, above


@jit
def relax(m: Memory, j: int, least: float, most: float) -> bool:
    """Set the neuron's lines for [least, most]. Return false if it is 0 throughout.

    Each side takes the chord's slope or the slope at the middle, whichever lies closer there.
    For a ReLU that is CROWN's rule.
    """
    lines, at = m.lines, 4 * j
    m.gap[j] = 0.0
    if is_straight(m, j, least, most):
        edge = m.low[j] if most <= m.low[j] else m.high[j] if least >= m.high[j] else math.inf
        s, offset = (1.0, 0.0) if edge == math.inf else (m.leak[j], edge - m.leak[j] * edge)
        lines[at], lines[at + 1], lines[at + 2], lines[at + 3] = s, offset, s, offset
        return bool(s != 0 or offset != 0)
    if not most - least < math.inf:
        lines[at], lines[at + 1], lines[at + 2], lines[at + 3] = 0.0, -math.inf, 0.0, math.inf
        return True
    middle = (least + most) / 2
    tangent = slope(m, j, middle)
    chord = (value(m, j, most) - value(m, j, least)) / (most - least) if most > least else tangent
    chord_low, chord_high = _offsets(m, j, chord, least, most)
    tangent_low, tangent_high = _offsets(m, j, tangent, least, most)
    lead = (tangent - chord) * middle
    lines[at], lines[at + 1] = (
        (tangent, tangent_low) if lead + tangent_low >= chord_low else (chord, chord_low)
    )
    lines[at + 2], lines[at + 3] = (
        (tangent, tangent_high) if lead + tangent_high < chord_high else (chord, chord_high)
    )
    m.gap[j] = chord_high - chord_low
    return True


@jit
def turn(m: Memory, j: int, least: float, most: float, z: float, side: int, step: float) -> None:
    """Turn a line about the kink on which it rests, so that it is tighter at `z`."""
    low, high, leak = m.low[j], m.high[j], m.leak[j]
    at_low, at_high = least < low < most, least < high < most
    convex = at_low == (leak < 1)
    if m.kind[j] != LINEAR or at_low == at_high or convex != (side == 0):
        return
    kink, at = low if at_low else high, 4 * j + 2 * side
    move = step * abs(1 - leak) * (1 if (z > kink) == convex else -1)
    m.lines[at] = min(max(m.lines[at] + move, min(leak, 1.0)), max(leak, 1.0))
    m.lines[at + 1] = kink - m.lines[at] * kink
