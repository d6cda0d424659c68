"""Moves domains between the pool and the lanes, and gives their bent nodes lines."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, where
from reqward.native.memory import LANES, Floats, Lanes, Rows
from reqward.sets import functions
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel.layout import Memory
from reqward.verify.network.kernel.neuron import (
    curve,
    is_linear,
    lone_kink,
    offsets,
    slopes,
    straight_line,
)
from reqward.verify.network.kernel.tree_layout import (
    ALPHA,
    BETA,
    COEFFICIENT,
    CUT_AT,
    DOMAIN_HEAD,
    FIELDS,
    HIGH,
    LOW,
    LOWER_LINE,
    OFFSET,
    SHIFT,
    SIDE,
    SLACK,
    SLOPE,
    STATE,
    STUCK,
    TURN,
    UPPER_LINE,
    WANTED,
    Tree,
)

_ANY_SIDE = 0.01  # the share of a node's gap that counts as slack even where a line touches f
_FINEST = 1e-7  # of its first range: a smooth node is not cut further
_MIXING = 1e-15  # the rounding of a mix of two lines, relative to their terms
numbers = viewing(Floats)


@jit
def domain(t: Tree, position: int) -> Floats:
    return at(t.domains, t.order[position] * (DOMAIN_HEAD + FIELDS * t.bent))


@jit
def fields(row: Floats, k: int) -> Floats:
    return at(row, DOMAIN_HEAD + FIELDS * k)


@jit
def in_lane(t: Tree, k: int, lane: int) -> Floats:
    """Return the state of bent node k in one lane. Its rows are LANES apart."""
    return at(numbers(at(t.state, STATE * k)), lane)


@jit
def set_range(m: Memory, t: Tree, k: int, lane: int, least: float, most: float) -> None:
    """Set a node's bounds in a lane, and its lines unless they are for these bounds already.

    A line that rests on a kink turns from one side's slope to the other's. Any other turns from
    the chord's slope to the slope at the middle.
    """
    state, j = in_lane(t, k, lane), t.neuron[k]
    if state[LANES * LOW] == least and state[LANES * HIGH] == most:
        return
    state[LANES * LOW], state[LANES * HIGH] = least, most
    f = curve(m, max(j, 0))  # an input's is the identity
    straight, cut = is_linear(f, least, most), (least + most) / 2
    if f.row == SATURATION:
        cut = f.low if least < f.low < most else f.high
    state[LANES * CUT_AT] = cut
    for side in range(2):
        line, sign = at(state, LANES * (LOWER_LINE + SIDE * side)), 1 - 2 * side
        if straight:
            line[LANES * SLOPE], line[LANES * OFFSET] = straight_line(f, least, most)
            line[LANES * TURN] = line[LANES * SHIFT] = line[LANES * SLACK] = 0.0
            continue
        last, first = slopes(f, least, most)
        low, high = offsets(m, j, first, least, most)
        if not math.isnan(lone_kink(f, least, most, side)):
            first, last = f.leak, 1.0
        elif not math.isnan(lone_kink(f, least, most, 1 - side)):
            last = first
        start, end = offsets(m, j, first, least, most)[side], offsets(m, j, last, least, most)[side]
        terms = (abs(first) + abs(last)) * max(-least, most) + abs(start) + abs(end)
        line[LANES * SLOPE], line[LANES * OFFSET] = first, start - sign * _MIXING * terms
        line[LANES * TURN], line[LANES * SHIFT] = last - first, end - start
        nearest = max(sign * (first * cut + start), sign * (last * cut + end))
        slack = sign * functions.value(f, cut) - nearest
        if f.row != SATURATION:
            slack = (slack + _ANY_SIDE * (high - low)) * (most - least > _FINEST * t.width[k])
        line[LANES * SLACK] = slack


@jit
def load(m: Memory, t: Tree, row: Floats, lane: int, objective: int, warm: bool) -> None:
    """Put a domain in a lane. Its betas are kept only if `warm`, for the same objective."""
    for k in range(t.bent):
        stored, state = fields(row, k), in_lane(t, k, lane)
        set_range(m, t, k, lane, stored[LOW], stored[HIGH])
        state[LANES * ALPHA], state[LANES * BETA] = stored[ALPHA], stored[BETA] * warm
        state[LANES * WANTED] = 0.0
    in_lane(t, abs(objective) - 1, lane)[LANES * WANTED] = 1.0 if objective > 0 else -1.0


@jit
def store(t: Tree, row: Floats, lane: int) -> None:
    for k in range(t.bent):
        for field in range(FIELDS):
            fields(row, k)[field] = in_lane(t, k, lane)[LANES * field]


@jit
def merit(state: Rows) -> Lanes:
    """Return what a node's line costs the bound, at the point where it would be cut (the
    intercept term of BaBSR: Bunel et al., 2020)."""
    c = state[COEFFICIENT]
    cost: Lanes = abs(c) * where(c >= 0.0, state[LOWER_LINE + SLACK], state[UPPER_LINE + SLACK])
    return cost


@jit
def choose(t: Tree, choices: Rows) -> None:
    """Set choices[0] to the node to cut in each lane, or STUCK."""
    best, chosen = every(0.0), every(STUCK)
    for k in range(t.bent):
        cost = merit(at(t.state, STATE * k))
        best, chosen = where(cost > best, cost, best), where(cost > best, k, chosen)
    choices[0] = chosen
