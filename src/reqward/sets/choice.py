"""Encloses a discrete action: the argmax of the network's scores, and the value that it selects.

Of the actions that may win on the set, `top` has the greatest value and `bottom` the least. The
`gap` is the part of score[top] - score[bottom] that is linear in the symbols of the network's
input. An undecided value is relaxed to slope * gap + an interval. That keeps the feedback of a
controller that switches at every step, which an interval hull or branching loses.
"""

from __future__ import annotations

import math

from reqward.native.compiler import jit
from reqward.native.memory import Floats, Ints
from reqward.sets.arena import allocate, as_ints, new_forms, zeros
from reqward.sets.forms import interval, is_lost, linear, linear_part, number, size
from reqward.sets.layout import MARGIN, MIN_DIVISOR, AffineForm, Forms, Layers, Space
from reqward.sets.narrow import narrow
from reqward.sets.network import enclose_network
from reqward.sets.piecewise import fails, from_guard, holds, maximum, sloped_band

# These are tuned for tightness and speed. No value of theirs makes a bound unsound, as long as no
# fraction is negative.
_SLOPE_FRACTIONS = (1.0, 0.7, 0.5, 0.0)  # of the steepest slope, tried in turn; 0 gives the hull
_WIDTH_ALLOWANCE = 1.02  # a slope is accepted if its band is at most 2% wider than the hull
_SLABS = 24  # into which the gap's range is cut
_MAX_NONLINEAR = 0.08  # of the gap's spread: with more relaxation error, slabs are used


@jit
def _mark_possible(s: Space, scores: Forms, count: int, possible: Ints) -> None:
    """Set possible[i] to 0 if score i is surely below one of the two with the greatest centres, and
    else to 1."""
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
    """Apply the cases that branching has taken to `possible`. Each action but the last has a
    switch, which is on if its score beats all later ones."""
    first_switch = s.switch
    for i in range(count - 1):
        rival, rivals = scores[i], 0
        for j in range(i + 1, count if possible[i] else 0):
            if possible[j]:
                rival, rivals = maximum(s, scores[j], rival) if rivals else scores[j], rivals + 1
        if rivals:
            s.switch = first_switch + i
            wins = from_guard(s, linear(s, 1.0, scores[i], -1.0, rival))
            possible[i] = not fails(wins)
            for j in range(i + 1, count if holds(wins) else 0):
                possible[j] = 0


@jit
def _gap_where_ahead(
    s: Space, gap: AffineForm, score: AffineForm, top: AffineForm, bottom: AffineForm
) -> AffineForm:
    """Return the gap, narrowed to where `score` is at least the scores `top` and `bottom`."""
    forms = new_forms(s, 2)
    forms[0], forms[1] = gap, linear(s, 1.0, score, -1.0, top)
    if score is not bottom:
        narrow(s, forms, 2, linear(s, 1.0, score, -1.0, bottom), 0.0, math.inf)
    if score is not top:
        narrow(s, forms, 1, forms[1], 0.0, math.inf)
    return forms[0]


@jit
def _tighten_on_slabs(
    s: Space, network: Layers, network_inputs: Forms, gap: AffineForm, low: Floats, high: Floats
) -> None:
    """Tighten [low[i], high[i]], the gap's range where action i wins, to the slabs on which it may.

    The input set is narrowed to each slab of the gap's range in turn, and the network is enclosed
    again there. Fewer neurons are unstable on a slab, so the relaxation is much tighter.
    """
    inputs, count = network.sizes[0], network.sizes[network.count]
    slab, scores, possible = new_forms(s, inputs), new_forms(s, count), as_ints(allocate(s, count))
    least, most, mark, used = zeros(s, count), zeros(s, count), s.top, s.used
    for i in range(count):
        least[i], most[i] = math.inf, -math.inf
    edge = gap.low
    for k in range(1, _SLABS + 1):
        start, edge = edge, gap.high - (gap.high - gap.low) * (_SLABS - k) / _SLABS
        for i in range(inputs):
            slab[i] = network_inputs[i]
        narrow(s, slab, inputs, gap, start, edge)
        enclose_network(s, network, slab, scores, scores)
        _mark_possible(s, scores, count, possible)
        for i in range(count):
            if possible[i]:
                least[i], most[i] = min(least[i], start), edge
        s.top, s.used = mark, used
    for i in range(count):
        low[i], high[i] = max(low[i], least[i]), min(high[i], most[i])


@jit
def _relaxed_value(
    s: Space,
    gap: AffineForm,
    values: Floats,
    possible: Ints,
    count: int,
    low: Floats,
    high: Floats,
    top: int,
    bottom: int,
) -> AffineForm:
    """Enclose the chosen value as slope * gap + [below, above]. The four arrays are (count).

    Wherever action i wins, low[i] <= gap <= high[i]. So for any slope >= 0,

        values[i] - slope high[i] <= value - slope gap <= values[i] - slope low[i],

    and [below, above] is the hull of those intervals over the possible actions. The slope affects
    only tightness. The steepest that is tried is values[top] - values[bottom] over the wider of
    those two actions' ranges. The first is accepted whose band is about as narrow as the hull of
    the values, apart from slope times the overlap of the two ranges.
    """
    for i in range(count):
        low[i] = min(max(low[i], gap.low), gap.high)
        high[i] = max(low[i], min(high[i], gap.high))  # a candidate may win nowhere
    hull_width, overlap = values[top] - values[bottom], max(high[bottom] - low[top], 0.0)
    widest = max(high[top] - low[top], high[bottom] - low[bottom], MIN_DIVISOR)
    slope = below = above = 0.0
    for fraction in _SLOPE_FRACTIONS:
        slope, below, above = fraction * hull_width / widest, math.inf, -math.inf
        for i in range(count):
            if possible[i]:
                below = min(below, values[i] - slope * high[i])
                above = max(above, values[i] - slope * low[i])
        if above - below <= _WIDTH_ALLOWANCE * hull_width + slope * overlap:
            break
    rounding = 4 * MARGIN * (max(values[top], -values[bottom]) + slope * size(gap))
    return sloped_band(
        s, gap, slope, below - rounding, above + rounding, values[bottom], values[top]
    )


@jit
def enclose_argmax(
    s: Space, network: Layers, network_inputs: Forms, values: Floats
) -> tuple[AffineForm, AffineForm]:
    """Return the index of the greatest score, and its entry of `values` (score). A tie counts as
    either action."""
    count, shared = network.sizes[network.count], s.used
    scores, possible = new_forms(s, count), as_ints(allocate(s, count))
    enclose_network(s, network, network_inputs, scores, scores)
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
        return interval(s, first, last), number(s, values[top])
    difference = linear(s, 1.0, scores[top], -1.0, scores[bottom])
    gap, low, high = linear_part(s, difference, shared), zeros(s, count), zeros(s, count)
    taping, s.taping, mark = s.taping, 0, s.top
    for i in range(count):
        if possible[i]:
            ahead = _gap_where_ahead(s, gap, scores[i], scores[top], scores[bottom])
            low[i], high[i] = ahead.low, ahead.high
    if difference.spread - gap.spread > _MAX_NONLINEAR * gap.spread:
        _tighten_on_slabs(s, network, network_inputs, gap, low, high)
    s.taping, s.top = taping, mark
    s.used = s.used if s.depth else shared  # only a case's guard needs the scores' own symbols
    value = _relaxed_value(s, gap, values, possible, count, low, high, top, bottom)
    return interval(s, first, last), value
