"""Linear bounds by back-substitution (CROWN), with an outward margin for rounding."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.sets.functions import value
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel.ball import by_dual_norm, by_lagrange
from reqward.verify.network.kernel.layout import ON_EVERY_BOX, UNDEFINED, WORK, Memory
from reqward.verify.network.kernel.levels import clear, pass_back, source
from reqward.verify.network.kernel.neuron import curve, is_straight, relax, value_range
from reqward.verify.network.kernel.primitives import add_scaled, fill


@jit
def backward(m: Memory, top: int, constant: float, handled: float) -> tuple[float, float]:
    """Bound `coefficients` . (values up to level `top`) + `constant` from below, linearly in the
    input.

    Leaves each level's coefficients in place, and returns the new constant. `handled` adds up
    the magnitude of every term, which times `margin` covers all rounding.
    """
    coefficients, lines, live, picks, factors = m.coefficients, m.lines, m.live, m.picks, m.factors
    bias, scale = m.bias, m.scale
    for level in range(top, 0, -1):
        start, first, last, count = m.start[level], m.used_from[level], m.used_to[level], 0
        whole = last - first == m.size[level]
        for position in range(first, first + m.live_count[level] if whole else last):
            j = live[position] if whole else position
            c = coefficients[j]
            if c != 0:
                line = 4 * j + 2 * (c < 0)
                passed = c * lines[line]
                constant += c * lines[line + 1] + passed * bias[j]
                handled += abs(c) * scale[j]
                picks[count], factors[count] = j - start, passed
                count += passed != 0
        pass_back(m, level, count)
    return constant, handled


@jit
def with_margin(m: Memory, constant: float, handled: float) -> tuple[float, float]:
    """Return the constant of the input's linear bound, less the margin; and that margin."""
    for i in range(m.size[0]):
        if m.coefficients[i] != 0:
            handled += abs(m.coefficients[i]) * m.scale[i]
    margin = m.margin * handled + 1e-300
    return constant - margin, margin


@jit
def lowest(m: Memory, line: Floats, constant: float, lower: Floats, upper: Floats) -> float:
    """Return the least of line . x + constant on the box."""
    for i in range(m.size[0]):
        if line[i] != 0:
            constant += line[i] * (lower[i] if line[i] > 0 else upper[i])
    return constant


@jit
def corner(m: Memory, x: Floats, line: Floats, lower: Floats, upper: Floats) -> None:
    """Set `x` to where the line is least on the box."""
    for i in range(m.size[0]):
        x[i] = lower[i] if line[i] > 0 else upper[i] if line[i] < 0 else (lower[i] + upper[i]) / 2


@jit
def lowest_at(
    m: Memory, x: Floats, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """As `lowest`, but within the ball too, if there is one. Set `x` to where that is."""
    corner(m, x, line, lower, upper)
    bound = lowest(m, line, constant, lower, upper)
    return max(bound, by_lagrange(m, x, line, constant, lower, upper)) if m.groups else bound


@jit
def _narrow(m: Memory, level: int, j: int, lower: Floats, upper: Floats) -> None:
    """Tighten one neuron's bounds, and note on which inputs they depend."""
    inputs = m.size[0]
    pull, first = at(m.pull, j * inputs), -1.0 if lower[j] + upper[j] < 0 else 1.0
    fill(pull, 0.0, inputs)
    for sign in (first, -first):
        clear(m)
        m.picks[0], m.factors[0] = j - m.start[level], sign
        pass_back(m, level, 1)
        constant, handled = backward(m, level - 1, sign * m.bias[j], 4 * m.total[j])
        constant = with_margin(m, constant, handled)[0]
        bound = lowest(m, m.coefficients, constant, lower, upper)
        if m.groups:
            bound = max(bound, by_dual_norm(m, m.coefficients, constant, lower, upper))
        if sign > 0 and bound > lower[j]:
            lower[j] = bound
        elif sign < 0 and -bound < upper[j]:
            upper[j] = -bound
        for i in range(inputs):
            pull[i] += abs(m.coefficients[i])
        if is_straight(m, j, lower, upper):
            return
    if m.twin[j] >= 0:
        add_scaled(pull, 1.0, at(m.pull, m.twin[j] * inputs), inputs)


@jit
def _by_intervals(m: Memory, level: int, j: int, lower: Floats, upper: Floats) -> None:
    """Set the neuron's `total`, and tighten its bounds by the ranges of what it reads."""
    low = high = m.bias[j]
    total = of_low = of_high = abs(m.bias[j])
    for k in range(m.terms[j]):
        weight, i = m.weights[m.weight_at[j] + k], source(m, level, j, k)
        if weight != 0:
            a, b = weight * m.floor[i], weight * m.ceiling[i]
            a, b = min(a, b), max(a, b)
            low, of_low, high, of_high = low + a, of_low + abs(a), high + b, of_high + abs(b)
            total += max(-a, b)
    m.control[WORK] -= 24 * m.terms[j]
    m.total[j] = total
    if not m.intervals:
        low, of_low, high, of_high = -total, total, total, total
    if low - m.margin * of_low > lower[j]:
        lower[j] = low - m.margin * of_low
    if high + m.margin * of_high < upper[j]:
        upper[j] = high + m.margin * of_high


@jit
def _measure(m: Memory, j: int, lower: Floats, upper: Floats) -> None:
    """Set the range of the neuron's value, and its `scale`."""
    f, (low, high) = curve(m, j), value_range(m, j, lower, upper)
    at_zero = abs(value(f, 0.0)) * (m.twin[j] < 0) if f.row <= SATURATION else 1.0
    m.scale[j] = 4 * max(max(1.0, abs(f.leak)) * (m.total[j] + at_zero), -low, high)
    slack = m.margin * m.scale[j] if f.leak and m.gap[j] else 0.0
    m.floor[j] = max(low - m.margin * abs(low) - slack, f.least if m.twin[j] < 0 else -math.inf)
    m.ceiling[j] = high + m.margin * abs(high) + slack


@jit
def bound_neurons(m: Memory, lower: Floats, upper: Floats, root: bool) -> None:
    """Tighten the bounds that a box inherits, of the neurons that still bend on it, and set
    every neuron's lines. The `scale` of a root holds for all boxes inside it."""
    measure, m.control[UNDEFINED] = root or m.intervals == ON_EVERY_BOX, 0
    for i in range(m.size[0] if measure else 0):
        m.floor[i], m.ceiling[i] = lower[i], upper[i]
        m.scale[i] = max(abs(lower[i]), abs(upper[i])) if root else m.scale[i]
    for level in range(1, m.layers + 1):
        first, count = m.start[level], 0
        for j in range(first, first + m.size[level]):
            if measure:
                _by_intervals(m, level, j, lower, upper)
            if not is_straight(m, j, lower, upper) and not m.stop[0]:
                twin = m.twin[j]
                if twin >= 0 and is_straight(m, twin, lower, upper):
                    _narrow(m, m.level[twin], twin, lower, upper)  # it may move off the kink
                _narrow(m, level, j, lower, upper)
            m.live[first + count] = j
            count += relax(m, j, lower, upper)
            if measure:
                _measure(m, j, lower, upper)
        m.live_count[level] = count
    m.control[WORK] -= 30 * m.neurons
