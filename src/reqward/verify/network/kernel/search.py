"""Depth-first branch and bound over the input box."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.attack import try_point
from reqward.verify.network.kernel.ball import clip_to_ball
from reqward.verify.network.kernel.bounds import bound_neurons, lowest_at
from reqward.verify.network.kernel.clause import atom_line, clip, refuted_by_one, tighten
from reqward.verify.network.kernel.layout import (
    CLIP,
    FLAT_RUN,
    HEAD,
    HEIGHT,
    LOG_ROWS,
    LOGGED,
    LOSS,
    NEXT_NODE,
    NODE,
    STACK_ROWS,
    STALLED,
    UNDEFINED,
    WANTED,
    WORK,
    Memory,
)
from reqward.verify.network.kernel.primitives import copy, fill, vector

_FLAT_SPLITS = 6  # of a box on which the network is linear, before a linear program takes over


@jit
def _blame_domain(m: Memory, lower: Floats, upper: Floats) -> None:
    """No clause is closed while a function may be outside its domain. Blame the inputs that
    spread it; or none, if it is outside at the box's middle."""
    blame, middle, j = vector(m, 0), vector(m, 1), m.control[UNDEFINED]
    for i in range(m.size[0]):
        middle[i] = (lower[i] + upper[i]) / 2
    try_point(m, middle, -1)
    for i in range(m.size[0]):
        blame[i] = m.pull[j * m.size[0] + i] * (upper[i] - lower[i]) * math.isfinite(m.values[j])


@jit
def _clip_clause(m: Memory, clause: int, constant: float, lower: Floats, upper: Floats) -> bool:
    for position in range(m.clause_start[clause], m.clause_start[clause + 1]):
        line = atom_line(m, m.clause_atoms[position])
        if not clip(m, line, line[m.size[0]], lower, upper):
            return False
    return clip(m, m.coefficients, constant, lower, upper)


@jit
def _blame(m: Memory, blame: Floats, lower: Floats, upper: Floats) -> bool:
    """Trace each neuron's part of the relaxation error back to the inputs that spread it."""
    inputs, bent = m.size[0], False
    for j in range(m.start[1], m.neurons):
        if m.gap[j] > 0 and m.coefficients[j] != 0:
            pull, spread = at(m.pull, j * inputs), 1e-300
            for i in range(inputs):
                spread += pull[i] * (upper[i] - lower[i])
            error, bent = abs(m.coefficients[j]) * m.gap[j] / spread, True
            for i in range(inputs):
                blame[i] += error * pull[i] * (upper[i] - lower[i])
    for i in range(inputs):
        blame[i] += 0.02 * abs(m.coefficients[i]) * (upper[i] - lower[i])
    return bent


@jit
def _examine(m: Memory, lower: Floats, upper: Floats, is_open: Floats) -> tuple[bool, bool, bool]:
    """Close what clauses can be closed, and clip the box to where the others may hold.

    Return whether any is left; whether all of those miss a proof only by the rounding margin;
    and whether relaxed neurons are to blame. Vector 0 gets each input's share of the blame,
    and vector 1 the most promising point.
    """
    inputs, blame, promising = m.size[0], vector(m, 0), vector(m, 1)
    hull_low, hull_high, part_low, part_high = (
        vector(m, 2),
        vector(m, 5),
        vector(m, 6),
        vector(m, 7),
    )
    for atom in range(m.atoms):
        m.known[atom] = 0
    for clause in range(m.clauses):
        if is_open[clause] and refuted_by_one(m, clause, lower, upper):
            is_open[clause] = 0
    copy(m.first_lines, m.lines, 4 * m.neurons)
    fill(blame, 0.0, inputs)
    copy(hull_low, upper, inputs)
    copy(hull_high, lower, inputs)
    left, hairline, bent, worst = False, True, False, math.inf
    for clause in range(m.clauses):
        if not is_open[clause]:
            continue
        bound, margin, constant = tighten(m, clause, lower, upper, 14 if inputs < 16 else 30)
        copy(part_low, lower, inputs)
        copy(part_high, upper, inputs)
        if bound > 0 or (
            m.control[CLIP] and not _clip_clause(m, clause, constant, part_low, part_high)
        ):
            is_open[clause] = 0
            continue
        for i in range(inputs):
            hull_low[i], hull_high[i] = (
                min(hull_low[i], part_low[i]),
                max(hull_high[i], part_high[i]),
            )
        if bound < worst or not left:
            worst = bound
            lowest_at(m, promising, m.coefficients, 0.0, part_low, part_high)
        left, hairline = True, hairline and bound > -3 * margin
        bent |= _blame(m, blame, part_low, part_high)
    if left:
        copy(lower, hull_low, inputs)
        copy(upper, hull_high, inputs)
        try_point(m, promising, -1)
    return left, hairline, bent


@jit
def _split(m: Memory, row: Floats, lower: Floats, upper: Floats) -> bool:
    """Replace the top box by its halves, the more promising on top, if it can be halved."""
    control, blame, axis, most = m.control, vector(m, 0), -1, -1.0
    for i in range(m.size[0]):
        if upper[i] - lower[i] > 1e-9 * m.scale[i] and blame[i] > most:
            axis, most = i, blame[i]
    if axis < 0 or not most > 0 or control[HEIGHT] == STACK_ROWS:
        return False
    middle, child = (lower[axis] + upper[axis]) / 2, control[NEXT_NODE]
    entry, top = at(m.log, 4 * control[LOGGED]), at(row, m.row)
    entry[0], entry[1], entry[2], entry[3] = row[NODE], axis, middle, child
    copy(top, row, m.row)
    first, second = (top, row) if vector(m, 1)[axis] < middle else (row, top)
    first[NODE], first[HEAD + m.neurons + axis] = child, middle
    second[NODE], second[HEAD + axis] = child + 1, middle
    control[HEIGHT] += 1
    control[LOGGED] += 1
    control[NEXT_NODE] += 2
    return True


@jit
def search(m: Memory) -> None:
    """Work off the stack until it is empty, the work is used up, a wanted point turns up, or
    the top box has STALLED: halving it further would not help."""
    control = m.control
    while control[HEIGHT] and control[WORK] > 0 and control[LOGGED] < LOG_ROWS:
        row = at(m.stack, (control[HEIGHT] - 1) * m.row)
        lower, upper = at(row, HEAD), at(row, HEAD + m.neurons)
        if not clip_to_ball(m, lower, upper):
            control[HEIGHT] -= 1
            continue
        bound_neurons(m, lower, upper, False)
        if m.stop[0]:
            return
        if control[UNDEFINED]:
            _blame_domain(m, lower, upper)
            left, hairline, bent = True, False, True
        else:
            left, hairline, bent = _examine(m, lower, upper, at(upper, m.neurons))
        if not left:
            control[HEIGHT] -= 1
            continue
        row[FLAT_RUN] = 0 if bent else row[FLAT_RUN] + 1
        if hairline or row[FLAT_RUN] > _FLAT_SPLITS or not _split(m, row, lower, upper):
            control[STALLED] = 1
            return
        if m.best[LOSS] <= m.best[WANTED]:
            return
