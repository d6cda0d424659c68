"""Tries to show that no point of a box meets all the atoms g_k <= 0 of one clause.

Where they all hold, sum(lambda_k g_k) <= 0 for any `multipliers` lambda >= 0. So a lower bound
above 0 on that sum refutes the clause. The bound is sound for any multipliers and any admissible
slopes; the search for good ones is a heuristic, with tuned constants.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.attack import atom_row, atom_value, forward
from reqward.verify.network.kernel.bounds import backward, corner, lowest, lowest_at, with_margin
from reqward.verify.network.kernel.layout import (
    COMBINED,
    LINE,
    MINIMISER,
    RELAXATION,
    NetworkMemory,
)
from reqward.verify.network.kernel.levels import clear, coefficients_of
from reqward.verify.network.kernel.neuron import step_slope
from reqward.verify.network.kernel.primitives import add_scaled, copy, dot, fill, vector

_LINE_SEARCHES, _BISECTIONS = 6, 10  # for the first multipliers, and within each search
_FIRST_STEP = 0.35  # of the slopes
_MULTIPLIER_SLOWDOWN = 4  # the multipliers' steps are so many times smaller
_HOPELESS = 4  # rounding margins below 0, if the ascent cannot get further than that
# These widen a clipped side, to cover the roundings of `clip`.
_CLIP_RELATIVE = 1e-9  # of its new width
_CLIP_ABSOLUTE = 1e-15  # of the input's magnitude


@jit
def atom_line(m: NetworkMemory, atom: int) -> Floats:
    """Return the atom's linear lower bound: (inputs + 1,), the constant last."""
    return at(m.atom_lines, atom * (m.size[0] + 1))


@jit
def _bound_combination(m: NetworkMemory, first: int, count: int) -> tuple[float, float]:
    """Back-substitute sum(lambda_k g_k) over `count` atoms, from clause_atoms[first] on. Return its
    constant and rounding margin, as `with_margin` does."""
    inputs, top, outputs = m.size[0], m.start[m.levels], m.size[m.levels]
    clear(m)
    constant = magnitude = 0.0
    for k in range(count):
        weight = m.multipliers[k]
        if weight > 0:
            atom = m.clause_atoms[first + k]
            row = atom_row(m, atom)
            add_scaled(coefficients_of(m, m.levels), weight, at(row, inputs), outputs)
            constant -= weight * m.atom_bounds[atom]
            magnitude += weight * abs(m.atom_bounds[atom])
            for i in range(inputs + outputs):
                magnitude += weight * abs(row[i]) * m.scale[i if i < inputs else top + i - inputs]
    constant, magnitude = backward(m, m.levels, constant, magnitude)
    for k in range(count):
        if m.multipliers[k] > 0:
            add_scaled(
                coefficients_of(m, 0),
                m.multipliers[k],
                atom_row(m, m.clause_atoms[first + k]),
                inputs,
            )
    return with_margin(m, constant, magnitude)


@jit
def refuted_by_one(m: NetworkMemory, clause: int, lower: Floats, upper: Floats) -> bool:
    """Whether a single atom fails on the whole box. Sets `atom_lines`, which clauses share."""
    inputs = m.size[0]
    for fresh in (0, 1):  # first those that are bounded already
        for position in range(m.clause_start[clause], m.clause_start[clause + 1]):
            atom = m.clause_atoms[position]
            line = atom_line(m, atom)
            if fresh and not m.atom_bounded[atom]:
                m.multipliers[0], m.atom_bounded[atom] = 1.0, 1
                line[inputs] = _bound_combination(m, position, 1)[0]
                copy(line, m.coefficients, inputs)
            if m.atom_bounded[atom] and lowest(m, line, line[inputs], lower, upper) > 0:
                return True
    return False


@jit
def _choose_multipliers(
    m: NetworkMemory, first: int, count: int, lower: Floats, upper: Floats
) -> None:
    """Set `multipliers` on the simplex that make the least of sum(lambda_k line_k) on the box high.

    This is a small linear program. It starts from the best single atom, and takes a few Frank-Wolfe
    steps, each towards the atom whose line is highest at the present minimiser.
    """
    inputs, line, x = m.size[0], vector(m, COMBINED), vector(m, MINIMISER)
    fill(line, 0.0, inputs)
    fill(m.multipliers, 0.0, count)
    constant = 0.0
    for attempt in range(min(_LINE_SEARCHES, 2 * count - 1)):
        corner(m, x, line, lower, upper)
        chosen, highest = 0, -math.inf
        for k in range(count):
            other = atom_line(m, m.clause_atoms[first + k])
            value = (
                other[inputs] + dot(other, x, inputs)
                if attempt
                else lowest(m, other, other[inputs], lower, upper)
            )
            if value > highest:
                chosen, highest = k, value
        other = atom_line(m, m.clause_atoms[first + chosen])
        least, most = 0.0 if attempt else 1.0, 1.0
        for _ in range(_BISECTIONS if attempt else 0):  # bisect on the slope of a concave function
            share, rise = (least + most) / 2, other[inputs] - constant
            for i in range(inputs):
                change = other[i] - line[i]
                rise += change * (lower[i] if line[i] + share * change > 0 else upper[i])
            least, most = (share, most) if rise > 0 else (least, share)
        for k in range(count):
            m.multipliers[k] = (1 - most) * m.multipliers[k] + most * (k == chosen)
        for i in range(inputs):
            line[i] += most * (other[i] - line[i])
        constant += most * (other[inputs] - constant)


@jit
def _step_multipliers(m: NetworkMemory, first: int, count: int, step: float) -> float:
    """Move weight to the atom that is highest at the minimiser of the relaxation. Return by how
    much it exceeds the weighted mean there."""
    chosen, highest, mean = 0, -math.inf, 0.0
    for k in range(count):
        value = atom_value(m, m.clause_atoms[first + k])
        mean += m.multipliers[k] * value
        if value > highest:
            chosen, highest = k, value
    for k in range(count):
        m.multipliers[k] = (1 - step) * m.multipliers[k] + step * (k == chosen)
    return highest - mean


@jit
def tighten(
    m: NetworkMemory, clause: int, lower: Floats, upper: Floats, rounds: int
) -> tuple[float, float, float]:
    """Optimise the multipliers and the neurons' slopes together, by up to `rounds` steps of ascent
    on the bound (alpha-CROWN: Xu et al., 2021).

    Return the best bound, and the last one's rounding margin and constant; its coefficients stay in
    place. A bound above 0 refutes the clause.
    """
    first, x = m.clause_start[clause], vector(m, MINIMISER)
    count = m.clause_start[clause + 1] - first
    _choose_multipliers(m, first, count, lower, upper)
    copy(m.relaxation, m.initial_relaxation, RELAXATION * m.neurons)
    best, step, attempt = -math.inf, _FIRST_STEP, 0
    while True:
        constant, margin = _bound_combination(m, first, count)
        best = max(best, lowest_at(m, x, m.coefficients, constant, lower, upper))
        if best > 0 or attempt == rounds or m.stop[0]:
            return best, margin, constant
        forward(m, x, True)
        gain = 0.0  # a first-order estimate of what further steps could add
        for j in range(m.start[1], m.neurons):
            c = m.coefficients[j]
            if m.gap[j] > 0 and c != 0:
                line = RELAXATION * j + LINE * (c < 0)
                before = m.relaxation[line] * m.pre_activations[j] + m.relaxation[line + 1]
                step_slope(m, j, lower[j], upper[j], m.pre_activations[j], int(c < 0), step)
                gain += (
                    c
                    * (m.relaxation[line] * m.pre_activations[j] + m.relaxation[line + 1] - before)
                    / step
                )
        gain += _step_multipliers(m, first, count, step / _MULTIPLIER_SLOWDOWN)
        attempt, step = attempt + 1, step * (1 - 2 / (rounds + 3))
        if best + gain < -_HOPELESS * margin:
            attempt = rounds


@jit
def clip(m: NetworkMemory, line: Floats, constant: float, lower: Floats, upper: Floats) -> bool:
    """Shrink the box to the part where line . x + constant <= 0. Return whether any is left.

    If the line's least value on the box is -slack, no such x is further than slack / |line_i| from
    the minimising corner along input i. A NaN leaves the box as it is.
    """
    slack = -lowest(m, line, constant, lower, upper)
    if not slack >= 0:
        return not slack < 0
    for i in range(m.size[0]):
        if line[i] != 0:
            reach = slack / abs(line[i]) * (1 + _CLIP_RELATIVE) + _CLIP_ABSOLUTE * m.scale[i]
            if line[i] > 0:
                upper[i] = min(upper[i], lower[i] + reach)
            else:
                lower[i] = max(lower[i], upper[i] - reach)
    return True
