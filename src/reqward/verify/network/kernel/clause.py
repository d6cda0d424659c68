"""Tries to show that no point of a box meets all the atoms of one clause."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.attack import atom_row, atom_value, forward
from reqward.verify.network.kernel.bounds import backward, corner, lowest, lowest_at, with_margin
from reqward.verify.network.kernel.layout import Memory
from reqward.verify.network.kernel.levels import clear, use
from reqward.verify.network.kernel.neuron import turn
from reqward.verify.network.kernel.primitives import add_scaled, copy, dot, fill, vector

_MIXES = 6


@jit
def atom_line(m: Memory, atom: int) -> Floats:
    return at(m.atom_lines, atom * (m.size[0] + 1))


@jit
def _bound_mix(m: Memory, first: int, count: int) -> tuple[float, float]:
    """Bound the sum of `count` atoms, from clause_atoms[first] on, weighted by `mix`. It is at
    most 0 wherever they all hold. Return its constant and margin, as `with_margin` does."""
    inputs, top, outputs = m.size[0], m.start[m.layers], m.size[m.layers]
    clear(m)
    constant = handled = 0.0
    for k in range(count):
        weight = m.mix[k]
        if weight > 0:
            atom = m.clause_atoms[first + k]
            row = atom_row(m, atom)
            add_scaled(use(m, m.layers), weight, at(row, inputs), outputs)
            constant -= weight * m.atom_bounds[atom]
            handled += weight * abs(m.atom_bounds[atom])
            for i in range(inputs + outputs):
                handled += weight * abs(row[i]) * m.scale[i if i < inputs else top + i - inputs]
    constant, handled = backward(m, m.layers, constant, handled)
    for k in range(count):
        if m.mix[k] > 0:
            add_scaled(use(m, 0), m.mix[k], atom_row(m, m.clause_atoms[first + k]), inputs)
    return with_margin(m, constant, handled)


@jit
def refuted_by_one(m: Memory, clause: int, lower: Floats, upper: Floats) -> bool:
    """Whether a single atom fails on the whole box. Sets `atom_lines`, which clauses share."""
    inputs = m.size[0]
    for fresh in (0, 1):  # first those that are known already
        for position in range(m.clause_start[clause], m.clause_start[clause + 1]):
            atom = m.clause_atoms[position]
            line = atom_line(m, atom)
            if fresh and not m.known[atom]:
                m.mix[0], m.known[atom] = 1.0, 1
                line[inputs] = _bound_mix(m, position, 1)[0]
                copy(line, m.coefficients, inputs)
            if m.known[atom] and lowest(m, line, line[inputs], lower, upper) > 0:
                return True
    return False


@jit
def _choose_mix(m: Memory, first: int, count: int, lower: Floats, upper: Floats) -> None:
    """Weigh the atoms so that the sum of their lines is high. This is a small linear program,
    which a few steps of line search solve well enough: any weights give a true bound."""
    inputs, line, x = m.size[0], vector(m, 3), vector(m, 4)
    fill(line, 0.0, inputs)
    fill(m.mix, 0.0, count)
    constant = 0.0
    for attempt in range(min(_MIXES, 2 * count - 1)):
        corner(m, x, line, lower, upper)
        chosen, highest = 0, -math.inf
        for k in range(count):
            other = atom_line(m, m.clause_atoms[first + k])
            level = (
                other[inputs] + dot(other, x, inputs)
                if attempt
                else lowest(m, other, other[inputs], lower, upper)
            )
            if level > highest:
                chosen, highest = k, level
        other = atom_line(m, m.clause_atoms[first + chosen])
        least, most = 0.0 if attempt else 1.0, 1.0
        for _ in range(10 if attempt else 0):  # bisect on the slope of a concave function
            share, rise = (least + most) / 2, other[inputs] - constant
            for i in range(inputs):
                change = other[i] - line[i]
                rise += change * (lower[i] if line[i] + share * change > 0 else upper[i])
            least, most = (share, most) if rise > 0 else (least, share)
        for k in range(count):
            m.mix[k] = (1 - most) * m.mix[k] + most * (k == chosen)
        for i in range(inputs):
            line[i] += most * (other[i] - line[i])
        constant += most * (other[inputs] - constant)


@jit
def _shift_mix(m: Memory, first: int, count: int, step: float) -> float:
    """Move weight to the atom that is highest at the relaxed point; return by how much it is."""
    chosen, highest, mean = 0, -math.inf, 0.0
    for k in range(count):
        level = atom_value(m, m.clause_atoms[first + k])
        mean += m.mix[k] * level
        if level > highest:
            chosen, highest = k, level
    for k in range(count):
        m.mix[k] = (1 - step) * m.mix[k] + step * (k == chosen)
    return highest - mean


@jit
def tighten(
    m: Memory, clause: int, lower: Floats, upper: Floats, rounds: int
) -> tuple[float, float, float]:
    """Optimise the atoms' weights and the neurons' slopes together, by ascent on the bound.

    Return the best bound, its margin, and the constant of the last one, whose coefficients are
    left in place. A bound above 0 refutes the clause.
    """
    first, x = m.clause_start[clause], vector(m, 4)
    count = m.clause_start[clause + 1] - first
    _choose_mix(m, first, count, lower, upper)
    copy(m.lines, m.first_lines, 4 * m.neurons)
    best, step, attempt = -math.inf, 0.35, 0
    while True:
        constant, margin = _bound_mix(m, first, count)
        best = max(best, lowest_at(m, x, m.coefficients, constant, lower, upper))
        if best > 0 or attempt == rounds or m.stop[0]:
            return best, margin, constant
        forward(m, x, True)
        gain = 0.0  # at most this much, by the bound's concavity
        for j in range(m.start[1], m.neurons):
            c = m.coefficients[j]
            if m.gap[j] > 0 and c != 0:
                line = 4 * j + 2 * (c < 0)
                before = m.lines[line] * m.sums[j] + m.lines[line + 1]
                turn(m, j, lower[j], upper[j], m.sums[j], int(c < 0), step)
                gain += c * (m.lines[line] * m.sums[j] + m.lines[line + 1] - before) / step
        gain += _shift_mix(m, first, count, step / 4)
        attempt, step = attempt + 1, step * (1 - 2 / (rounds + 3))
        if best + gain < -4 * margin:
            attempt = rounds


@jit
def clip(m: Memory, line: Floats, constant: float, lower: Floats, upper: Floats) -> bool:
    """Shrink the box to the part where line . x + constant <= 0. Return whether any is left."""
    room = -lowest(m, line, constant, lower, upper)
    if not room >= 0:
        return not room < 0
    for i in range(m.size[0]):
        if line[i] != 0:
            reach = room / abs(line[i]) * (1 + 1e-9) + 1e-15 * m.scale[i]
            if line[i] > 0:
                upper[i] = min(upper[i], lower[i] + reach)
            else:
                lower[i] = max(lower[i], upper[i] - reach)
    return True
