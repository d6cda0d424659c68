"""Depth-first branch and bound over the input box.

Each box is bounded, clipped to where a clause may still hold, and halved along the input with the
highest score. The scores and the constants here steer the search, and cannot make it unsound.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.attack import try_point
from reqward.verify.network.kernel.ball import clip_to_ball
from reqward.verify.network.kernel.bounds import bound_neurons, lowest_at
from reqward.verify.network.kernel.clause import atom_line, clip, refuted_by_one, tighten
from reqward.verify.network.kernel.layout import (
    CANDIDATE,
    CLIP,
    HEAD,
    HEIGHT,
    HULL_HIGH,
    HULL_LOW,
    LINEAR_SPLITS,
    LOG_ENTRY,
    LOG_ROWS,
    LOGGED,
    LOSS,
    NEAR_MISS,
    NEXT_NODE,
    NODE,
    PART_HIGH,
    PART_LOW,
    RELAXATION,
    SCORES,
    STACK_ROWS,
    STALLED,
    TARGET_LOSS,
    UNDEFINED,
    UNDERFLOW,
    WORK,
    NetworkMemory,
)
from reqward.verify.network.kernel.primitives import copy, fill, vector

_MOST_LINEAR_SPLITS = 6  # in a row with no unstable neuron, before a linear program takes over
_LINEAR_WEIGHT = 0.02  # in an input's score, of the bound's own variation along it
_NARROWEST = 1e-9  # of an input's magnitude: a narrower side is not halved
_MANY_INPUTS = 16
_ASCENT_STEPS, _ASCENT_STEPS_FOR_MANY = 14, 30


@jit
def _score_undefined(m: NetworkMemory, lower: Floats, upper: Floats) -> None:
    """Score the inputs by how far they spread the pre-activation that may be outside its function's
    domain. All get 0 if it is outside at the box's middle, since no split can help then."""
    scores, middle, j = vector(m, SCORES), vector(m, CANDIDATE), m.control[UNDEFINED]
    for i in range(m.size[0]):
        middle[i] = (lower[i] + upper[i]) / 2
    try_point(m, middle, -1)
    for i in range(m.size[0]):
        scores[i] = (
            m.sensitivity[j * m.size[0] + i] * (upper[i] - lower[i]) * math.isfinite(m.values[j])
        )


@jit
def _clip_clause(
    m: NetworkMemory, clause: int, constant: float, lower: Floats, upper: Floats
) -> bool:
    """Clip the box by each atom's linear bound, and by that of their combination. Return whether
    any is left."""
    for position in range(m.clause_start[clause], m.clause_start[clause + 1]):
        line = atom_line(m, m.clause_atoms[position])
        if not clip(m, line, line[m.size[0]], lower, upper):
            return False
    return clip(m, m.coefficients, constant, lower, upper)


@jit
def _add_scores(m: NetworkMemory, scores: Floats, lower: Floats, upper: Floats) -> bool:
    """Add one clause's part to each input's score. Return whether an unstable neuron has a part.

    Neuron j loosens the bound by about |c_j| gap_j. That is shared among the inputs in proportion
    to sensitivity_ji * width_i.
    """
    inputs, unstable = m.size[0], False
    for j in range(m.start[1], m.neurons):
        if m.gap[j] > 0 and m.coefficients[j] != 0:
            sensitivity, spread = at(m.sensitivity, j * inputs), UNDERFLOW
            for i in range(inputs):
                spread += sensitivity[i] * (upper[i] - lower[i])
            error, unstable = abs(m.coefficients[j]) * m.gap[j] / spread, True
            for i in range(inputs):
                scores[i] += error * sensitivity[i] * (upper[i] - lower[i])
    for i in range(inputs):
        scores[i] += _LINEAR_WEIGHT * abs(m.coefficients[i]) * (upper[i] - lower[i])
    return unstable


@jit
def _examine(
    m: NetworkMemory, lower: Floats, upper: Floats, is_open: Floats
) -> tuple[bool, bool, bool]:
    """Refute what clauses can be refuted, and clip the box to the hull of where the others may
    hold.

    Return whether any is left; whether all of those miss a proof only by the rounding margin; and
    whether unstable neurons loosen their bounds. Sets the vector SCORES, and CANDIDATE to the
    minimiser of the lowest bound.
    """
    inputs, scores, candidate = m.size[0], vector(m, SCORES), vector(m, CANDIDATE)
    hull_low, hull_high, part_low, part_high = (
        vector(m, HULL_LOW),
        vector(m, HULL_HIGH),
        vector(m, PART_LOW),
        vector(m, PART_HIGH),
    )
    for atom in range(m.atoms):
        m.atom_bounded[atom] = 0
    for clause in range(m.clauses):
        if is_open[clause] and refuted_by_one(m, clause, lower, upper):
            is_open[clause] = 0
    copy(m.initial_relaxation, m.relaxation, RELAXATION * m.neurons)
    fill(scores, 0.0, inputs)
    copy(hull_low, upper, inputs)
    copy(hull_high, lower, inputs)
    left, within_rounding, unstable, worst = False, True, False, math.inf
    for clause in range(m.clauses):
        if not is_open[clause]:
            continue
        steps = _ASCENT_STEPS if inputs < _MANY_INPUTS else _ASCENT_STEPS_FOR_MANY
        bound, margin, constant = tighten(m, clause, lower, upper, steps)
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
            lowest_at(m, candidate, m.coefficients, 0.0, part_low, part_high)
        left, within_rounding = True, within_rounding and bound > -NEAR_MISS * margin
        unstable |= _add_scores(m, scores, part_low, part_high)
    if left:
        copy(lower, hull_low, inputs)
        copy(upper, hull_high, inputs)
        try_point(m, candidate, -1)
    return left, within_rounding, unstable


@jit
def _split(m: NetworkMemory, row: Floats, lower: Floats, upper: Floats) -> bool:
    """Replace the top box by its halves, with the one that holds CANDIDATE on top. Return false if
    it cannot be halved."""
    control, scores, axis, most = m.control, vector(m, SCORES), -1, -1.0
    for i in range(m.size[0]):
        if upper[i] - lower[i] > _NARROWEST * m.scale[i] and scores[i] > most:
            axis, most = i, scores[i]
    if axis < 0 or not most > 0 or control[HEIGHT] == STACK_ROWS:
        return False
    middle, child = (lower[axis] + upper[axis]) / 2, control[NEXT_NODE]
    entry, top = at(m.log, LOG_ENTRY * control[LOGGED]), at(row, m.row)
    entry[0], entry[1], entry[2], entry[3] = row[NODE], axis, middle, child
    copy(top, row, m.row)
    first, second = (top, row) if vector(m, CANDIDATE)[axis] < middle else (row, top)
    first[NODE], first[HEAD + m.neurons + axis] = child, middle
    second[NODE], second[HEAD + axis] = child + 1, middle
    control[HEIGHT] += 1
    control[LOGGED] += 1
    control[NEXT_NODE] += 2
    return True


@jit
def split_inputs(m: NetworkMemory) -> None:
    """Work off the stack until it is empty, the work or the log is used up, a point reaches the
    TARGET_LOSS, or the top box has STALLED: halving it further would not help."""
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
            _score_undefined(m, lower, upper)
            left, within_rounding, unstable = True, False, True
        else:
            left, within_rounding, unstable = _examine(m, lower, upper, at(upper, m.neurons))
        if not left:
            control[HEIGHT] -= 1
            continue
        row[LINEAR_SPLITS] = 0 if unstable else row[LINEAR_SPLITS] + 1
        if (
            within_rounding
            or row[LINEAR_SPLITS] > _MOST_LINEAR_SPLITS
            or not _split(m, row, lower, upper)
        ):
            control[STALLED] = 1
            return
        if m.best[LOSS] <= m.best[TARGET_LOSS]:
            return
