"""Bounds over the part of a box that lies in an L1 or L2 ball, as `engine.ball` describes it.

Wall 2 i + 1 keeps input i below edge + rate * r, and wall 2 i above edge - rate * r, where r is
the radius of the wall's group. The radii share a budget: sum(r ** power) <= radius ** power.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.layout import WORK, Memory
from reqward.verify.network.kernel.primitives import copy, fill

_PRICES = 28  # steps of the search for the budget's Lagrange multiplier


@jit
def _scratch(m: Memory, number: int) -> Floats:
    return at(m.radii, number * 2 * m.size[0])


@jit
def _cost(m: Memory, r: float) -> float:
    return r * r if m.power == 2 else r


@jit
def _reaching(m: Memory, wall: int, x: float) -> float:
    """Return the radius at which the wall stands at `x`."""
    return float((x - m.edge[wall] if wall % 2 else m.edge[wall] - x) / m.rate[wall])


@jit
def _spare(m: Memory, lower: Floats, upper: Floats) -> float:
    """Set scratch 0 to the least radii that touch the box. Return what is left of the budget."""
    least, spare = _scratch(m, 0), _cost(m, m.radius[0])
    fill(least, 0.0, m.groups)
    for wall in range(2 * m.size[0]):
        group = m.group[wall]
        if group >= 0:
            near = lower[wall // 2] if wall % 2 else upper[wall // 2]
            least[group] = max(least[group], _reaching(m, wall, near) * (1 - 1e-15))
    for group in range(m.groups):
        spare -= _cost(m, least[group])
    return spare


@jit
def in_ball(m: Memory, x: Floats) -> bool:
    return not m.groups or _spare(m, x, x) >= -1e-9 * _cost(m, m.radius[0])


@jit
def clip_to_ball(m: Memory, lower: Floats, upper: Floats) -> bool:
    """Shrink the box to the ball. Return whether any is left."""
    if not m.groups:
        return True
    spare, least = _spare(m, lower, upper), _scratch(m, 0)
    if spare < 0:
        return False
    for wall in range(2 * m.size[0]):
        if m.group[wall] >= 0:
            most, i = spare + _cost(m, least[m.group[wall]]), wall // 2
            reach = m.rate[wall] * (math.sqrt(most) if m.power == 2 else most)
            reach += 1e-15 * (reach + abs(m.edge[wall]))
            if wall % 2:
                upper[i] = max(min(upper[i], m.edge[wall] + reach), lower[i])
            else:
                lower[i] = min(max(lower[i], m.edge[wall] - reach), upper[i])
    return True


@jit
def by_dual_norm(m: Memory, line: Floats, constant: float, lower: Floats, upper: Floats) -> float:
    """Return a quick lower bound of line . x + constant, by Hoelder's inequality."""
    pulls, handled, norm = _scratch(m, 1), abs(constant), 0.0
    fill(pulls, 0.0, m.groups)
    for i in range(m.size[0]):
        if line[i] != 0:
            wall = 2 * i + (line[i] < 0)
            end = upper[i] if line[i] < 0 else lower[i]
            if m.group[wall] >= 0 and _reaching(m, wall, end) > 0:
                end = m.edge[wall]
                pulls[m.group[wall]] += abs(line[i]) * m.rate[wall]
            constant += line[i] * end
            handled += abs(line[i] * end)
    for group in range(m.groups):
        norm = norm + pulls[group] ** 2 if m.power == 2 else max(norm, pulls[group])
    drop = m.radius[0] * ((math.sqrt(norm) + 1e-150) if m.power == 2 else norm)
    return float(constant - drop - m.margin * (handled + drop))


@jit
def by_lagrange(
    m: Memory, x: Floats, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """Return the least of line . x + constant on box and ball, and move the box's corner `x` there.

    A group of radius r lowers the line by sum(pull * min(r, cap)) over its inputs, where the box
    takes over at `cap`. At any price for the budget each group's best radius has a closed form,
    and the total is a lower bound.
    """
    inputs, least, budget = m.size[0], _scratch(m, 0), _cost(m, m.radius[0])
    pull, cap, steep = _scratch(m, 1), _scratch(m, 2), _scratch(m, 3)
    radii, within, beyond = _scratch(m, 4), _scratch(m, 5), _scratch(m, 6)
    _spare(m, lower, upper)
    handled, unit = abs(constant), 1e-300
    for i in range(inputs):
        wall, pull[i], end = 2 * i + (line[i] < 0), 0.0, x[i]
        if line[i] != 0:
            if m.group[wall] >= 0 and _reaching(m, wall, end) > least[m.group[wall]]:
                pull[i], cap[i] = abs(line[i]) * m.rate[wall], _reaching(m, wall, end)
                end = m.edge[wall]
            constant += line[i] * end
            handled += abs(line[i]) * (abs(end) + abs(x[i]))
        m.picks[i] = m.group[wall]
    for i in range(inputs):  # the group's slope just below each cap
        steep[i] = 0.0
        for j in range(inputs if pull[i] else 0):
            if pull[j] and m.picks[j] == m.picks[i] and cap[j] >= cap[i]:
                steep[i] += pull[j]
        unit = max(unit, steep[i] / (m.radius[0] if m.power == 2 else 1.0))
    copy(within, least, m.groups)
    copy(beyond, least, m.groups)
    best, cheap, dear, under, over = -math.inf, 0.0, 1.0, 0.0, 0.0
    for _ in range(_PRICES):
        share = (cheap + dear) / 2
        price = unit * share / (1 - share)
        copy(radii, least, m.groups)
        for i in range(inputs):
            if pull[i]:
                wanted = steep[i] / (2 * price) if m.power == 2 else cap[i] * (steep[i] > price)
                radii[m.picks[i]] = max(radii[m.picks[i]], min(cap[i], wanted))
        spent = drop = 0.0
        for group in range(m.groups):
            spent += _cost(m, radii[group])
        for i in range(inputs):
            if pull[i]:
                drop += pull[i] * min(radii[m.picks[i]], cap[i])
        margin = m.margin * (handled + drop + price * (spent + budget))
        best = max(best, constant - drop + price * (spent - budget) - margin)
        copy(beyond if spent > budget else within, radii, m.groups)
        if spent > budget:
            cheap, over = share, spent - budget
        else:
            dear, under = share, budget - spent
    blend = under / (under + over) if over else 0.0
    for wall in range(2 * inputs):
        group, i = m.group[wall], wall // 2
        if group >= 0:
            reach = m.rate[wall] * (within[group] + blend * (beyond[group] - within[group]))
            x[i] = min(x[i], m.edge[wall] + reach) if wall % 2 else max(x[i], m.edge[wall] - reach)
            x[i] = min(max(x[i], lower[i]), upper[i])
    m.control[WORK] -= inputs * (inputs + 12 * _PRICES)
    return best
