"""Linear bounds by back-substitution (CROWN: Zhang et al., 2018; DeepPoly: Singh et al., 2019).

To bound sum(c_j h_j) from below, each value h_j = f(z_j) gives way to the line of its relaxation on
the side that the sign of c_j asks for, and then z_j to w_j . h + b_j:

    c_j h_j >= c_j (s_j z_j + o_j) = c_j s_j (w_j . h + b_j) + c_j o_j.

From the top level down, that leaves a linear function of the input, which is least at a corner.

Rounding: a float64 sum of n products is off by at most about n 2^-53 times the sum of their
magnitudes (Higham, 2002, chapter 3). `roundoff` is at least that factor for every sum here. So each
bound adds up the `magnitude` of its terms, and is lowered by the margin `roundoff * magnitude`.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.sets.functions import value
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel.ball import dual_norm_bound, lagrangian_bound
from reqward.verify.network.kernel.layout import (
    HEADROOM,
    LINE,
    ON_EVERY_BOX,
    RELAXATION,
    UNDEFINED,
    UNDERFLOW,
    WORK,
    NetworkMemory,
)
from reqward.verify.network.kernel.levels import clear, pass_back, source
from reqward.verify.network.kernel.neuron import curve, is_stable, relax, value_range
from reqward.verify.network.kernel.primitives import add_scaled, fill

_INTERVAL_WORK, _RELAXING_WORK = 24, 30  # estimates, for one weight and for one neuron


@jit
def backward(m: NetworkMemory, top: int, constant: float, magnitude: float) -> tuple[float, float]:
    """Back-substitute `coefficients` . (values up to level `top`) + `constant` to the input.

    Return the new constant and `magnitude`. Each level's coefficients stay in place, and those of
    level 0 are the bound's.
    """
    coefficients, lines, live, picks, factors = (
        m.coefficients,
        m.relaxation,
        m.live,
        m.picks,
        m.factors,
    )
    bias, scale = m.bias, m.scale
    for level in range(top, 0, -1):
        start, first, last, count = m.start[level], m.used_from[level], m.used_to[level], 0
        whole = last - first == m.size[level]
        for position in range(first, first + m.live_count[level] if whole else last):
            j = live[position] if whole else position
            c = coefficients[j]
            if c != 0:
                line = RELAXATION * j + LINE * (c < 0)
                on_z = c * lines[line]
                constant += c * lines[line + 1] + on_z * bias[j]
                magnitude += abs(c) * scale[j]
                picks[count], factors[count] = j - start, on_z
                count += on_z != 0
        pass_back(m, level, count)
    return constant, magnitude


@jit
def with_margin(m: NetworkMemory, constant: float, magnitude: float) -> tuple[float, float]:
    """Return the constant of a linear bound on the input, less its rounding margin; and that
    margin."""
    for i in range(m.size[0]):
        if m.coefficients[i] != 0:
            magnitude += abs(m.coefficients[i]) * m.scale[i]
    margin = m.roundoff * magnitude + UNDERFLOW
    return constant - margin, margin


@jit
def lowest(m: NetworkMemory, line: Floats, constant: float, lower: Floats, upper: Floats) -> float:
    """Return the least of line . x + constant on the box."""
    for i in range(m.size[0]):
        if line[i] != 0:
            constant += line[i] * (lower[i] if line[i] > 0 else upper[i])
    return constant


@jit
def corner(m: NetworkMemory, x: Floats, line: Floats, lower: Floats, upper: Floats) -> None:
    """Set `x` to where the line is least on the box."""
    for i in range(m.size[0]):
        x[i] = lower[i] if line[i] > 0 else upper[i] if line[i] < 0 else (lower[i] + upper[i]) / 2


@jit
def lowest_at(
    m: NetworkMemory, x: Floats, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """As `lowest`, but within the ball too, if there is one. Set `x` to where that is."""
    corner(m, x, line, lower, upper)
    bound = lowest(m, line, constant, lower, upper)
    return max(bound, lagrangian_bound(m, x, line, constant, lower, upper)) if m.groups else bound


@jit
def _tighten_by_crown(m: NetworkMemory, level: int, j: int, lower: Floats, upper: Floats) -> None:
    """Tighten one neuron's pre-activation bounds, and set its `sensitivity` to each input.

    The bound nearer to 0 comes first: if it makes the neuron stable, the other is not needed.
    """
    inputs = m.size[0]
    sensitivity, first = at(m.sensitivity, j * inputs), -1.0 if lower[j] + upper[j] < 0 else 1.0
    fill(sensitivity, 0.0, inputs)
    for sign in (first, -first):
        clear(m)
        m.picks[0], m.factors[0] = j - m.start[level], sign
        pass_back(m, level, 1)
        constant, magnitude = backward(m, level - 1, sign * m.bias[j], HEADROOM * m.term_sum[j])
        constant = with_margin(m, constant, magnitude)[0]
        bound = lowest(m, m.coefficients, constant, lower, upper)
        if m.groups:
            bound = max(bound, dual_norm_bound(m, m.coefficients, constant, lower, upper))
        if sign > 0 and bound > lower[j]:
            lower[j] = bound
        elif sign < 0 and -bound < upper[j]:
            upper[j] = -bound
        for i in range(inputs):
            sensitivity[i] += abs(m.coefficients[i])
        if is_stable(m, j, lower, upper):
            return
    if m.twin[j] >= 0:
        add_scaled(sensitivity, 1.0, at(m.sensitivity, m.twin[j] * inputs), inputs)


@jit
def _tighten_by_intervals(
    m: NetworkMemory, level: int, j: int, lower: Floats, upper: Floats
) -> None:
    """Set the neuron's `term_sum`, and tighten its bounds by interval arithmetic:

        b + sum(min(w_i lo_i, w_i hi_i)) <= z <= b + sum(max(w_i lo_i, w_i hi_i)),

    where [lo_i, hi_i] is the range of each value that it reads. Without `intervals` it uses only
    |z| <= `term_sum`.
    """
    low = high = m.bias[j]
    total = low_magnitude = high_magnitude = abs(m.bias[j])
    for k in range(m.terms[j]):
        weight, i = m.weights[m.weight_at[j] + k], source(m, level, j, k)
        if weight != 0:
            a, b = weight * m.value_low[i], weight * m.value_high[i]
            a, b = min(a, b), max(a, b)
            low, low_magnitude, high, high_magnitude = (
                low + a,
                low_magnitude + abs(a),
                high + b,
                high_magnitude + abs(b),
            )
            total += max(-a, b)
    m.control[WORK] -= _INTERVAL_WORK * m.terms[j]
    m.term_sum[j] = total
    if not m.intervals:
        low, low_magnitude, high, high_magnitude = -total, total, total, total
    if low - m.roundoff * low_magnitude > lower[j]:
        lower[j] = low - m.roundoff * low_magnitude
    if high + m.roundoff * high_magnitude < upper[j]:
        upper[j] = high + m.roundoff * high_magnitude


@jit
def _set_value_range(m: NetworkMemory, j: int, lower: Floats, upper: Floats) -> None:
    """Set the range of the neuron's value, and its `scale`."""
    f, (low, high) = curve(m, j), value_range(m, j, lower, upper)
    at_zero = abs(value(f, 0.0)) * (m.twin[j] < 0) if f.row <= SATURATION else 1.0
    m.scale[j] = HEADROOM * max(max(1.0, abs(f.leak)) * (m.term_sum[j] + at_zero), -low, high)
    slack = m.roundoff * m.scale[j] if f.leak and m.gap[j] else 0.0
    m.value_low[j] = max(
        low - m.roundoff * abs(low) - slack, f.least if m.twin[j] < 0 else -math.inf
    )
    m.value_high[j] = high + m.roundoff * abs(high) + slack


@jit
def bound_neurons(m: NetworkMemory, lower: Floats, upper: Floats, root: bool) -> None:
    """Tighten the bounds that a box inherits, level by level, and set every neuron's relaxation.

    Only neurons that are still unstable are bounded again. The `scale` that is set for the `root`
    box holds for all boxes inside it.
    """
    measure, m.control[UNDEFINED] = root or m.intervals == ON_EVERY_BOX, 0
    for i in range(m.size[0] if measure else 0):
        m.value_low[i], m.value_high[i] = lower[i], upper[i]
        m.scale[i] = max(abs(lower[i]), abs(upper[i])) if root else m.scale[i]
    for level in range(1, m.levels + 1):
        first, count = m.start[level], 0
        for j in range(first, first + m.size[level]):
            if measure:
                _tighten_by_intervals(m, level, j, lower, upper)
            if not is_stable(m, j, lower, upper) and not m.stop[0]:
                twin = m.twin[j]
                if twin >= 0 and is_stable(m, twin, lower, upper):
                    _tighten_by_crown(
                        m, m.level[twin], twin, lower, upper
                    )  # it may move off the kink
                _tighten_by_crown(m, level, j, lower, upper)
            m.live[first + count] = j
            count += relax(m, j, lower, upper)
            if measure:
                _set_value_range(m, j, lower, upper)
        m.live_count[level] = count
    m.control[WORK] -= _RELAXING_WORK * m.neurons
