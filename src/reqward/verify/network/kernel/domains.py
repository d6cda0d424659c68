"""Moves domains between the pool and the lanes, relaxes their unstable nodes, and chooses the node
to split."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, where
from reqward.native.memory import LANES, Floats, Lanes, Rows
from reqward.sets import functions
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel.layout import NetworkMemory
from reqward.verify.network.kernel.neuron import (
    curve,
    is_linear,
    linear_piece,
    lone_kink,
    offsets,
    slopes,
)
from reqward.verify.network.kernel.tree_layout import (
    ALPHA,
    BETA,
    CANDIDATE_AT,
    COEFFICIENT,
    DOMAIN_HEAD,
    FIELDS,
    GAP,
    HIGH,
    IN_OBJECTIVE,
    LINE_ROWS,
    LOW,
    LOWER_LINE,
    OFFSET,
    OFFSET_BY_ALPHA,
    SLOPE,
    SLOPE_BY_ALPHA,
    STATE,
    STUCK,
    UPPER_LINE,
    Tree,
)

# Heuristics for splitting a smooth node.
_LEAST_GAP = 0.01  # the share of its relaxation's width that counts even where a line touches f
_FINEST = 1e-7  # of its first range: it is not split further
_BLEND_ROUNDING = 1e-15  # of a blend of two lines, relative to their terms
numbers = viewing(Floats)


@jit
def domain(t: Tree, position: int) -> Floats:
    """Return the row of the domain at this place in the pool."""
    return at(t.domains, t.order[position] * (DOMAIN_HEAD + FIELDS * t.unstable))


@jit
def fields(row: Floats, k: int) -> Floats:
    """Return the FIELDS of the unstable node k in a domain."""
    return at(row, DOMAIN_HEAD + FIELDS * k)


@jit
def in_lane(t: Tree, k: int, lane: int) -> Floats:
    """Return the state of the unstable node k in one lane. Its rows are LANES apart."""
    return at(numbers(at(t.state, STATE * k)), lane)


@jit
def set_range(m: NetworkMemory, t: Tree, k: int, lane: int, least: float, most: float) -> None:
    """Set a node's bounds in a lane, and its relaxation unless that is for these bounds already.

    Each side is a convex combination, by alpha, of two sound lines, and so is sound. A line that
    rests on a kink goes from the slope f.leak to 1. The line opposite to it is the chord. Any other
    goes from the chord's slope to the tangent's at the middle.
    """
    state, j = in_lane(t, k, lane), t.neuron[k]
    if state[LANES * LOW] == least and state[LANES * HIGH] == most:
        return
    state[LANES * LOW], state[LANES * HIGH] = least, most
    f = curve(m, max(j, 0))  # an input's is the identity
    stable, split_at = is_linear(f, least, most), (least + most) / 2
    if f.row == SATURATION:
        split_at = f.low if least < f.low < most else f.high
    state[LANES * CANDIDATE_AT] = split_at
    for side in range(2):
        line, sign = at(state, LANES * (LOWER_LINE + LINE_ROWS * side)), 1 - 2 * side
        if stable:
            line[LANES * SLOPE], line[LANES * OFFSET] = linear_piece(f, least, most)
            line[LANES * SLOPE_BY_ALPHA] = line[LANES * OFFSET_BY_ALPHA] = line[LANES * GAP] = 0.0
            continue
        last, first = slopes(f, least, most)
        low, high = offsets(m, j, first, least, most)
        if not math.isnan(lone_kink(f, least, most, side)):
            first, last = f.leak, 1.0
        elif not math.isnan(lone_kink(f, least, most, 1 - side)):
            last = first
        start, end = offsets(m, j, first, least, most)[side], offsets(m, j, last, least, most)[side]
        terms = (abs(first) + abs(last)) * max(-least, most) + abs(start) + abs(end)
        line[LANES * SLOPE], line[LANES * OFFSET] = first, start - sign * _BLEND_ROUNDING * terms
        line[LANES * SLOPE_BY_ALPHA], line[LANES * OFFSET_BY_ALPHA] = last - first, end - start
        nearest = max(sign * (first * split_at + start), sign * (last * split_at + end))
        gap = sign * functions.value(f, split_at) - nearest
        if f.row != SATURATION:
            gap = (gap + _LEAST_GAP * (high - low)) * (most - least > _FINEST * t.width[k])
        line[LANES * GAP] = gap


@jit
def load(m: NetworkMemory, t: Tree, row: Floats, lane: int, objective: int, warm: bool) -> None:
    """Put a domain in a lane. Its betas are kept only if `warm`, for the same objective."""
    for k in range(t.unstable):
        stored, state = fields(row, k), in_lane(t, k, lane)
        set_range(m, t, k, lane, stored[LOW], stored[HIGH])
        state[LANES * ALPHA], state[LANES * BETA] = stored[ALPHA], stored[BETA] * warm
        state[LANES * IN_OBJECTIVE] = 0.0
    in_lane(t, abs(objective) - 1, lane)[LANES * IN_OBJECTIVE] = 1.0 if objective > 0 else -1.0


@jit
def store(t: Tree, row: Floats, lane: int) -> None:
    for k in range(t.unstable):
        for field in range(FIELDS):
            fields(row, k)[field] = in_lane(t, k, lane)[LANES * field]


@jit
def _branching_score(state: Rows) -> Lanes:
    """Return |c| times the distance of the node's line from f, at the point where it would be split
    (the intercept term of BaBSR: Bunel et al., 2020)."""
    c = state[COEFFICIENT]
    cost: Lanes = abs(c) * where(c >= 0.0, state[LOWER_LINE + GAP], state[UPPER_LINE + GAP])
    return cost


@jit
def choose_split(t: Tree, choices: Rows) -> None:
    """Set choices[0] to the node with the highest score in each lane, or STUCK if all are 0."""
    best, chosen = every(0.0), every(STUCK)
    for k in range(t.unstable):
        cost = _branching_score(at(t.state, STATE * k))
        best, chosen = where(cost > best, cost, best), where(cost > best, k, chosen)
    choices[0] = chosen
