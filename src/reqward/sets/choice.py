"""Encloses a discrete action: the index of the network's largest score, and its value.

Where the choice is open, the value is written as slope * lead + error. The lead is the linear part
of the greatest candidate value's score, less the least's. That keeps the feedback of a controller
that switches at every step, which a hull or a branching loses.
"""

from __future__ import annotations

import math

from reqward.native.compiler import jit
from reqward.native.memory import Floats, Ints
from reqward.sets.arena import as_ints, new_forms, take, zeros
from reqward.sets.forms import between, is_lost, linear, linear_part, number, size
from reqward.sets.jumps import by_guard, fails, greater, holds, leaning
from reqward.sets.layout import MARGIN, AffineForm, Forms, Layers, Space
from reqward.sets.narrow import narrow
from reqward.sets.network import outputs

_LEANS = (1.0, 0.7, 0.5, 0.0)  # shares of the steepest slope, tried in turn
_ALLOWANCE = 1.02  # of the hull's error, for a slope to be accepted
_SLABS = 24
_CURVED = 0.08  # the share of the lead's spread that the network's relaxations may be, unsliced


@jit
def _mark_possible(s: Space, scores: Forms, count: int, possible: Ints) -> None:
    """A score is ruled out if it is surely below one of the two that are likely the largest."""
    best, second = (0, 1) if scores[0].centre >= scores[1].centre else (1, 0)
    for i in range(2, count):
        if scores[i].centre > scores[best].centre:
            best, second = i, best
        elif scores[i].centre > scores[second].centre:
            second = i
    for i in range(count):
        possible[i] = 1
        for rival in (best, second):
            if rival != i and linear(s, 1.0, scores[i], -1.0, scores[rival]).high < 0:
                possible[i] = 0


@jit
def _take_cases(s: Space, scores: Forms, count: int, possible: Ints) -> None:
    """Each choice but the last has a switch: it is on if that score beats those after it."""
    first_switch = s.switch
    for i in range(count - 1):
        rival, rivals = scores[i], 0
        for j in range(i + 1, count if possible[i] else 0):
            if possible[j]:
                rival, rivals = greater(s, scores[j], rival) if rivals else scores[j], rivals + 1
        if rivals:
            s.switch = first_switch + i
            wins = by_guard(s, linear(s, 1.0, scores[i], -1.0, rival))
            possible[i] = not fails(wins)
            for j in range(i + 1, count if holds(wins) else 0):
                possible[j] = 0


@jit
def _where_ahead(
    s: Space, lead: AffineForm, score: AffineForm, top: AffineForm, bottom: AffineForm
) -> AffineForm:
    """Return the lead where the score is not below those other two."""
    forms = new_forms(s, 2)
    forms[0], forms[1] = lead, linear(s, 1.0, score, -1.0, top)
    if score is not bottom:
        narrow(s, forms, 2, linear(s, 1.0, score, -1.0, bottom), 0.0, math.inf)
    if score is not top:
        narrow(s, forms, 1, forms[1], 0.0, math.inf)
    return forms[0]


@jit
def _slice(
    s: Space, network: Layers, fed: Forms, lead: AffineForm, low: Floats, high: Floats
) -> None:
    """Tighten the lead's range for each choice to the slabs on which its score may be largest.
    On a slab the network is bounded afresh, and bends far less than on the whole set."""
    inputs, count = network.sizes[0], network.sizes[network.count]
    slab, scores, possible = new_forms(s, inputs), new_forms(s, count), as_ints(take(s, count))
    least, most, mark, used = zeros(s, count), zeros(s, count), s.top, s.used
    for i in range(count):
        least[i], most[i] = math.inf, -math.inf
    edge = lead.low
    for k in range(1, _SLABS + 1):
        start, edge = edge, lead.high - (lead.high - lead.low) * (_SLABS - k) / _SLABS
        for i in range(inputs):
            slab[i] = fed[i]
        narrow(s, slab, inputs, lead, start, edge)
        outputs(s, network, slab, scores, scores)
        _mark_possible(s, scores, count, possible)
        for i in range(count):
            if possible[i]:
                least[i], most[i] = min(least[i], start), edge
        s.top, s.used = mark, used
    for i in range(count):
        low[i], high[i] = max(low[i], least[i]), min(high[i], most[i])


@jit
def _relaxed(
    s: Space,
    lead: AffineForm,
    values: Floats,
    possible: Ints,
    count: int,
    low: Floats,
    high: Floats,
    top: int,
    bottom: int,
) -> AffineForm:
    """Where choice i is taken, value - slope * lead = values[i] - slope [low[i], high[i]]. The
    slope is the steepest that leaves no more error than the hull has, apart from what is due to the
    overlap of the two extreme choices."""
    for i in range(count):
        low[i] = min(max(low[i], lead.low), lead.high)
        high[i] = max(low[i], min(high[i], lead.high))  # a candidate may win nowhere
    swing, overlap = values[top] - values[bottom], max(high[bottom] - low[top], 0.0)
    widest = max(high[top] - low[top], high[bottom] - low[bottom], 1e-150)
    slope = below = above = 0.0
    for lean in _LEANS:
        slope, below, above = lean * swing / widest, math.inf, -math.inf
        for i in range(count):
            if possible[i]:
                below = min(below, values[i] - slope * high[i])
                above = max(above, values[i] - slope * low[i])
        if above - below <= _ALLOWANCE * swing + slope * overlap:
            break
    rounding = 4 * MARGIN * (max(values[top], -values[bottom]) + slope * size(lead))
    return leaning(s, lead, slope, below - rounding, above + rounding, values[bottom], values[top])


@jit
def chosen(s: Space, network: Layers, fed: Forms, values: Floats) -> tuple[AffineForm, AffineForm]:
    """Return the index and the value. A tie counts as either action."""
    count, shared = network.sizes[network.count], s.used
    scores, possible = new_forms(s, count), as_ints(take(s, count))
    outputs(s, network, fed, scores, scores)
    _mark_possible(s, scores, count, possible)
    if s.switch >= 0:
        _take_cases(s, scores, count, possible)
    first = last = top = bottom = -1
    for i in range(count):
        if is_lost(scores[i]):
            return scores[i], scores[i]
        if possible[i]:
            first, last = i if first < 0 else first, i
            top = i if top < 0 or values[i] > values[top] else top
            bottom = i if bottom < 0 or values[i] < values[bottom] else bottom
    if first < 0:
        return number(s, math.nan), number(s, math.nan)
    if values[top] == values[bottom]:
        return between(s, first, last), number(s, values[top])
    difference = linear(s, 1.0, scores[top], -1.0, scores[bottom])
    lead, low, high = linear_part(s, difference, shared), zeros(s, count), zeros(s, count)
    taping, s.taping, mark = s.taping, 0, s.top
    for i in range(count):
        if possible[i]:
            ahead = _where_ahead(s, lead, scores[i], scores[top], scores[bottom])
            low[i], high[i] = ahead.low, ahead.high
    if difference.spread - lead.spread > _CURVED * lead.spread:
        _slice(s, network, fed, lead, low, high)
    s.taping, s.top = taping, mark
    s.used = s.used if s.depth else shared  # only a case's guard needs the scores' own symbols
    value = _relaxed(s, lead, values, possible, count, low, high, top, bottom)
    return between(s, first, last), value
