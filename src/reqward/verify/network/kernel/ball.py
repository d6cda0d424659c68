"""Lower bounds of a linear function on the part of a box that lies in a `ball.Ball`.

Face 2 i + 1 keeps input i below edge + rate * r, and face 2 i above edge - rate * r, where r is the
radius of the face's group. The radii share a budget: sum(r ** power) <= radius ** power.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.layout import UNDERFLOW, WORK, NetworkMemory
from reqward.verify.network.kernel.primitives import copy, fill

_BISECTIONS = 28  # of the budget's Lagrange multiplier; any multiplier gives a sound bound
_BISECTION_WORK = 12  # an estimate, for each input
_OUTWARDS = 1e-15  # relative: covers the few roundings of a radius, or of a face's place
_ROOT_UNDERFLOW = 1e-150  # the square root of UNDERFLOW
_TOLERANCE = 1e-9  # of the budget, by which a candidate may exceed it: it is replayed anyway
# Rows of `ball_vectors`.
_LEAST, _GAINS, _CAPS, _MARGINAL_GAINS, _RADII, _WITHIN, _BEYOND = range(7)


@jit
def _scratch(m: NetworkMemory, number: int) -> Floats:
    return at(m.ball_vectors, number * 2 * m.size[0])


@jit
def _cost(m: NetworkMemory, r: float) -> float:
    return r * r if m.power == 2 else r


@jit
def _radius_at(m: NetworkMemory, face: int, x: float) -> float:
    """Return the radius at which the face stands at `x`."""
    return float((x - m.edge[face] if face % 2 else m.edge[face] - x) / m.rate[face])


@jit
def _spare_budget(m: NetworkMemory, lower: Floats, upper: Floats) -> float:
    """Set the row _LEAST to the least radii that reach the box. Return the budget left."""
    least, spare = _scratch(m, _LEAST), _cost(m, m.radius[0])
    fill(least, 0.0, m.groups)
    for face in range(2 * m.size[0]):
        group = m.group[face]
        if group >= 0:
            near = lower[face // 2] if face % 2 else upper[face // 2]
            least[group] = max(least[group], _radius_at(m, face, near) * (1 - _OUTWARDS))
    for group in range(m.groups):
        spare -= _cost(m, least[group])
    return spare


@jit
def in_ball(m: NetworkMemory, x: Floats) -> bool:
    return not m.groups or _spare_budget(m, x, x) >= -_TOLERANCE * _cost(m, m.radius[0])


@jit
def clip_to_ball(m: NetworkMemory, lower: Floats, upper: Floats) -> bool:
    """Shrink the box to the ball. Return whether any is left."""
    if not m.groups:
        return True
    spare, least = _spare_budget(m, lower, upper), _scratch(m, _LEAST)
    if spare < 0:
        return False
    for face in range(2 * m.size[0]):
        if m.group[face] >= 0:
            most, i = spare + _cost(m, least[m.group[face]]), face // 2
            reach = m.rate[face] * (math.sqrt(most) if m.power == 2 else most)
            reach += _OUTWARDS * (reach + abs(m.edge[face]))
            if face % 2:
                upper[i] = max(min(upper[i], m.edge[face] + reach), lower[i])
            else:
                lower[i] = min(max(lower[i], m.edge[face] - reach), upper[i])
    return True


@jit
def dual_norm_bound(
    m: NetworkMemory, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """Return a quick lower bound on line . x + constant, by Hoelder's inequality.

    From its value at the faces' edges, the radii r lower the line by at most g . r, where g sums
    |line_i| rate_i over each group. And g . r <= radius * |g|, in the dual norm: 2 for an L2 ball,
    and infinity for L1. A face that lies beyond the box even at r = 0 gives way to the box's own.
    """
    gains, magnitude, norm = _scratch(m, _GAINS), abs(constant), 0.0
    fill(gains, 0.0, m.groups)
    for i in range(m.size[0]):
        if line[i] != 0:
            face = 2 * i + (line[i] < 0)
            end = upper[i] if line[i] < 0 else lower[i]
            if m.group[face] >= 0 and _radius_at(m, face, end) > 0:
                end = m.edge[face]
                gains[m.group[face]] += abs(line[i]) * m.rate[face]
            constant += line[i] * end
            magnitude += abs(line[i] * end)
    for group in range(m.groups):
        norm = norm + gains[group] ** 2 if m.power == 2 else max(norm, gains[group])
    drop = m.radius[0] * ((math.sqrt(norm) + _ROOT_UNDERFLOW) if m.power == 2 else norm)
    return float(constant - drop - m.roundoff * (magnitude + drop))


@jit
def lagrangian_bound(
    m: NetworkMemory, x: Floats, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """Return a lower bound on line . x + constant in box and ball, by Lagrangian duality. `x` comes
    as the box's minimising corner, and is moved to the minimiser.

    The radii r lower the line by drop(r) = sum(gain_i min(r_i, cap_i)), where r_i is the radius of
    input i's group, and the box takes over at cap_i. For any multiplier mu >= 0,

        min >= constant + min over r of (mu (sum(r ** power) - budget) - drop(r)).

    The inner minimum has a closed form for each group. mu is bisected on whether those radii exceed
    the budget, and the minimiser blends the last radii within it and the last beyond.
    """
    inputs, least, budget = m.size[0], _scratch(m, _LEAST), _cost(m, m.radius[0])
    gain, cap, marginal = _scratch(m, _GAINS), _scratch(m, _CAPS), _scratch(m, _MARGINAL_GAINS)
    radii, within, beyond = _scratch(m, _RADII), _scratch(m, _WITHIN), _scratch(m, _BEYOND)
    _spare_budget(m, lower, upper)
    magnitude, unit = abs(constant), UNDERFLOW
    for i in range(inputs):
        face, gain[i], end = 2 * i + (line[i] < 0), 0.0, x[i]
        if line[i] != 0:
            if m.group[face] >= 0 and _radius_at(m, face, end) > least[m.group[face]]:
                gain[i], cap[i] = abs(line[i]) * m.rate[face], _radius_at(m, face, end)
                end = m.edge[face]
            constant += line[i] * end
            magnitude += abs(line[i]) * (abs(end) + abs(x[i]))
        m.picks[i] = m.group[face]
    for i in range(inputs):  # the slope of the group's drop just below each cap
        marginal[i] = 0.0
        for j in range(inputs if gain[i] else 0):
            if gain[j] and m.picks[j] == m.picks[i] and cap[j] >= cap[i]:
                marginal[i] += gain[j]
        unit = max(unit, marginal[i] / (m.radius[0] if m.power == 2 else 1.0))
    copy(within, least, m.groups)
    copy(beyond, least, m.groups)
    best, too_low, too_high, under, over = -math.inf, 0.0, 1.0, 0.0, 0.0
    for _ in range(_BISECTIONS):
        share = (too_low + too_high) / 2
        multiplier = unit * share / (1 - share)
        copy(radii, least, m.groups)
        for i in range(inputs):
            if gain[i]:
                wanted = (
                    marginal[i] / (2 * multiplier)
                    if m.power == 2
                    else cap[i] * (marginal[i] > multiplier)
                )
                radii[m.picks[i]] = max(radii[m.picks[i]], min(cap[i], wanted))
        spent = drop = 0.0
        for group in range(m.groups):
            spent += _cost(m, radii[group])
        for i in range(inputs):
            if gain[i]:
                drop += gain[i] * min(radii[m.picks[i]], cap[i])
        margin = m.roundoff * (magnitude + drop + multiplier * (spent + budget))
        best = max(best, constant - drop + multiplier * (spent - budget) - margin)
        copy(beyond if spent > budget else within, radii, m.groups)
        if spent > budget:
            too_low, over = share, spent - budget
        else:
            too_high, under = share, budget - spent
    blend = under / (under + over) if over else 0.0
    for face in range(2 * inputs):
        group, i = m.group[face], face // 2
        if group >= 0:
            reach = m.rate[face] * (within[group] + blend * (beyond[group] - within[group]))
            x[i] = min(x[i], m.edge[face] + reach) if face % 2 else max(x[i], m.edge[face] - reach)
            x[i] = min(max(x[i], lower[i]), upper[i])
    m.control[WORK] -= inputs * (inputs + _BISECTION_WORK * _BISECTIONS)
    return best
