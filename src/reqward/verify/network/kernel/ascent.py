"""Lower bounds on domains, by ascent on the slopes and multipliers (alpha-beta-CROWN: Xu et al.,
2021; Wang et al., 2021).

On a domain each bent node has l <= z <= u, and lines s z + o below and above f(z). Going down
the levels, a term c f(z) is at least c (s z + o), with the line on the side that c's sign asks
for. Adding beta (z - u) for a beta > 0, or beta (z - l) for a beta < 0, only lowers it. So with
nu = c s + beta, the objective is at least

    sum(c o + nu b - beta (u or l)) + the least of (the inputs' coefficients) . x on the box.

That holds for any alpha in [0, 1] and any beta. Its gradient comes from a pass up the lines, from
the corner where the least is attained, and steps are AdaMax's (Kingma and Ba, 2015).
"""

from __future__ import annotations

from typing import Any

import numpy

from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total, where
from reqward.native.memory import LANES, Lanes, Rows
from reqward.verify.network.kernel.tree_layout import (
    ALPHA,
    ALPHA_MEAN,
    ALPHA_SIZE,
    BETA,
    BETA_MEAN,
    BETA_SIZE,
    COEFFICIENT,
    GROUP,
    HIGH,
    LOW,
    LOWER_LINE,
    OFFSET,
    RATE,
    SHIFT,
    SLOPE,
    STATE,
    TURN,
    UPPER_LINE,
    WANTED,
    Matrix,
    Tree,
)

np: Any = numpy  # whose functions take lanes here
_TINY = 1e-300
_MOMENTUM, _FORGETTING = 0.8, 0.9  # AdaMax's beta_1 and beta_2
_ALPHA_RATE, _BETA_RATE, _DECAY = 0.25, 0.6, 0.95  # first steps, and their shrinking per step


@jit
def _gather(matrix: Matrix, first: int, x: Rows, out: Rows) -> None:
    """Set out[:GROUP] to the matrix's rows from `first` on, times x."""
    a = b = c = d = every(0.0)
    columns, weights = matrix.columns, matrix.weights
    for k in range(matrix.group_at[first // GROUP], matrix.group_at[first // GROUP + 1]):
        value, w = x[columns[k]], at(weights, GROUP * k)
        a, b, c, d = a + w[0] * value, b + w[1] * value, c + w[2] * value, d + w[3] * value
    out[0], out[1], out[2], out[3] = a, b, c, d


@jit
def _part(state: Rows, rising: Lanes, part: int) -> Lanes:
    chosen: Lanes = where(rising, state[LOWER_LINE + part], state[UPPER_LINE + part])
    return chosen


@jit
def _backward(t: Tree, margin: float) -> tuple[Lanes, Lanes]:
    """Return the bound and the margin that it has paid. Set `nu`, and the inputs' `values`."""
    constant = handled = every(0.0)
    nus, values, gathered, inputs = t.nu, t.values, t.lane, t.start[1]
    for first in range(t.start[t.levels + 1] - GROUP, inputs - 1, -GROUP):
        _gather(t.backwards, first, nus, gathered)
        for j in range(first, first + GROUP):
            c = gathered[j - first]
            if t.place[j] < 0:
                nu, size = c * t.slope[j], every(0.0)
                constant += c * t.offset[j]
            else:
                state, rising = at(t.state, STATE * t.place[j]), c >= 0.0
                alpha, beta = state[ALPHA], state[BETA]
                slope = _part(state, rising, SLOPE) + alpha * _part(state, rising, TURN)
                offset = _part(state, rising, OFFSET) + alpha * _part(state, rising, SHIFT)
                nu, size = c * slope + beta + state[WANTED], abs(beta)
                constant += c * offset - beta * where(beta > 0.0, state[HIGH], state[LOW])
                state[COEFFICIENT] = c
            nus[j], constant = nu, constant + nu * t.bias[j]
            handled += abs(c) * t.scale[j] + (abs(nu) + size) * (4 * t.total[j])
    for first in range(0, inputs, GROUP):
        _gather(t.backwards, first, nus, gathered)
        for i in range(first, first + GROUP):
            c = gathered[i - first]
            values[i] = x = where(c > 0.0, t.low[i], t.high[i])
            constant, handled = constant + c * x, handled + abs(c) * t.scale[i]
    paid = margin * handled + _TINY
    return constant - paid, paid


@jit
def _adamax(state: Rows, mean: int, size: int, gradient: Lanes) -> Lanes:
    """Return a step of at most about 1."""
    state[mean] = _MOMENTUM * state[mean] + (1 - _MOMENTUM) * gradient
    state[size] = np.maximum(_FORGETTING * state[size], abs(gradient))
    return state[mean] / (state[size] + _TINY)


@jit
def _forward(t: Tree, pace: Lanes) -> None:
    """Go up the lines from the inputs' `values`, and step each alpha and beta."""
    values, gathered = t.values, t.lane
    for first in range(t.start[1], t.start[t.levels + 1], GROUP):
        _gather(t.forwards, first, values, gathered)
        for j in range(first, first + GROUP):
            z = gathered[j - first] + t.bias[j]
            if t.place[j] < 0:
                values[j] = t.slope[j] * z + t.offset[j]
                continue
            state = at(t.state, STATE * t.place[j])
            c, alpha, beta = state[COEFFICIENT], state[ALPHA], state[BETA]
            rising = c >= 0.0
            change = _part(state, rising, TURN) * z + _part(state, rising, SHIFT)
            values[j] = _part(state, rising, SLOPE) * z + _part(state, rising, OFFSET)
            values[j] += alpha * change
            alpha += _ALPHA_RATE * pace * _adamax(state, ALPHA_MEAN, ALPHA_SIZE, c * change)
            state[ALPHA] = where(alpha > 0.0, where(alpha < 1.0, alpha, 1.0), 0.0)
            # A beta keeps its sign until it is 0, and from there follows the bound that z breaks.
            over, under = z - state[HIGH], z - state[LOW]
            upper = where(beta, beta > 0.0, over > 0.0)
            lower = where(beta, beta < 0.0, under < 0.0)
            gradient = where(upper, over, where(lower, under, 0.0))
            beta += pace * state[RATE] * _adamax(state, BETA_MEAN, BETA_SIZE, gradient)
            state[BETA] = where(where(beta > 0.0, upper, lower), beta, 0.0)


@jit
def _set_rates(t: Tree, unit: Lanes) -> None:
    """A beta's steps follow the size of the level's terms, or else the objective's `unit`."""
    for level in range(1, t.levels + 1):
        energy, count = every(0.0), 0
        for j in range(t.start[level], t.start[level + 1]):
            if t.place[j] >= 0:
                state = at(t.state, STATE * t.place[j])
                term = (state[COEFFICIENT] + state[WANTED]) * t.width[t.place[j]]
                energy, count = energy + term * term, count + 1
        typical = _BETA_RATE * np.sqrt(where(energy, energy, unit * unit) / max(count, 1))
        for j in range(t.start[level], t.start[level + 1]):
            if t.place[j] >= 0:
                state = at(t.state, STATE * t.place[j])
                state[RATE] = typical / t.width[t.place[j]]
                for row in (ALPHA_MEAN, ALPHA_SIZE, BETA_MEAN, BETA_SIZE):
                    state[row] = every(0.0)


@jit
def ascend(t: Tree, goal: Lanes, unit: Lanes, margin: float, steps: int) -> tuple[Lanes, Lanes]:
    """Return the best bound in each lane, and its margin. A lane that passes its `goal` stops,
    so `nu` is that of its bound. With a log it must be so in every lane: the last bound counts."""
    best, paid = _backward(t, margin)
    _set_rates(t, unit)
    for i in range(t.start[1]):
        t.mean[i] = t.values[i]
    for step in range(steps):
        if total(best > goal) == LANES:
            break
        pace = _DECAY**step / (1 - _MOMENTUM ** (step + 1))
        _forward(t, where(best > goal, 0.0, pace))
        bound, paid = _backward(t, margin)
        best = bound if t.log_size else where(bound > best, bound, best)
        for i in range(t.start[1]):
            t.mean[i] += (t.values[i] - t.mean[i]) * (2 / (step + 3))
    return best, paid
