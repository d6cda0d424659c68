"""Lower bounds on domains, by ascent on the slopes and multipliers (alpha-beta-CROWN: Xu et al.,
2021; Wang et al., 2021).

On a domain each unstable node has l <= z <= u, and lines s z + o below and above f(z), whose slopes
depend on alpha. Going down the levels, a term c f(z) is at least c (s z + o), with the line on the
side that c's sign asks for. Adding beta (z - u) for a beta > 0, or beta (z - l) for a beta < 0,
only lowers it. So with nu = c s + beta, the objective is at least

    sum(c o + nu b - beta (u or l)) + the least of (the inputs' coefficients) . x on the box.

That holds for any alpha in [0, 1] and any beta, and is lowered by a rounding margin as in `bounds`.
Its gradient comes from a forward pass along the lines, from the corner where the least is attained,
and steps are AdaMax's (Kingma and Ba, 2015). Their constants are tuned, and have no bearing on
soundness.
"""

from __future__ import annotations

from typing import Any

import numpy

from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total, where
from reqward.native.memory import LANES, Lanes, Rows
from reqward.verify.network.kernel.layout import HEADROOM, UNDERFLOW
from reqward.verify.network.kernel.tree_layout import (
    ALPHA,
    ALPHA_MOMENT,
    ALPHA_NORM,
    BETA,
    BETA_MOMENT,
    BETA_NORM,
    BETA_STEP,
    COEFFICIENT,
    GROUP,
    HIGH,
    IN_OBJECTIVE,
    LOW,
    LOWER_LINE,
    OFFSET,
    OFFSET_BY_ALPHA,
    SLOPE,
    SLOPE_BY_ALPHA,
    STATE,
    UPPER_LINE,
    GroupedMatrix,
    Tree,
)

np: Any = numpy  # whose functions take lanes here
_MOMENTUM, _FORGETTING = 0.8, 0.9  # AdaMax's beta_1 and beta_2
_ALPHA_RATE, _BETA_RATE, _DECAY = 0.25, 0.6, 0.95  # first steps, and their shrinking per step


@jit
def _gather(matrix: GroupedMatrix, first: int, x: Rows, out: Rows) -> None:
    """Set out[:GROUP] to the matrix's rows from `first` on, times x."""
    a = b = c = d = every(0.0)
    columns, weights = matrix.columns, matrix.weights
    for k in range(matrix.group_at[first // GROUP], matrix.group_at[first // GROUP + 1]):
        value, w = x[columns[k]], at(weights, GROUP * k)
        a, b, c, d = a + w[0] * value, b + w[1] * value, c + w[2] * value, d + w[3] * value
    out[0], out[1], out[2], out[3] = a, b, c, d


@jit
def _line_field(state: Rows, use_lower: Lanes, part: int) -> Lanes:
    """Return one field of a node's lower line in the lanes of `use_lower`, and of its upper line in
    the others."""
    chosen: Lanes = where(use_lower, state[LOWER_LINE + part], state[UPPER_LINE + part])
    return chosen


@jit
def _backward(t: Tree, roundoff: float) -> tuple[Lanes, Lanes]:
    """Return the bound, and the rounding margin that has been taken off it. Set `nu`, and the
    inputs' `values` to the minimising corner."""
    constant = magnitude = every(0.0)
    nus, values, gathered, inputs = t.nu, t.values, t.scratch, t.start[1]
    for first in range(t.start[t.levels + 1] - GROUP, inputs - 1, -GROUP):
        _gather(t.backwards, first, nus, gathered)
        for j in range(first, first + GROUP):
            c = gathered[j - first]
            if t.place[j] < 0:
                nu, beta_size = c * t.slope[j], every(0.0)
                constant += c * t.offset[j]
            else:
                state, use_lower = at(t.state, STATE * t.place[j]), c >= 0.0
                alpha, beta = state[ALPHA], state[BETA]
                slope = _line_field(state, use_lower, SLOPE) + alpha * _line_field(
                    state, use_lower, SLOPE_BY_ALPHA
                )
                offset = _line_field(state, use_lower, OFFSET) + alpha * _line_field(
                    state, use_lower, OFFSET_BY_ALPHA
                )
                nu, beta_size = c * slope + beta + state[IN_OBJECTIVE], abs(beta)
                constant += c * offset - beta * where(beta > 0.0, state[HIGH], state[LOW])
                state[COEFFICIENT] = c
            nus[j], constant = nu, constant + nu * t.bias[j]
            magnitude += abs(c) * t.scale[j] + (abs(nu) + beta_size) * (HEADROOM * t.term_sum[j])
    for first in range(0, inputs, GROUP):
        _gather(t.backwards, first, nus, gathered)
        for i in range(first, first + GROUP):
            c = gathered[i - first]
            values[i] = x = where(c > 0.0, t.low[i], t.high[i])
            constant, magnitude = constant + c * x, magnitude + abs(c) * t.scale[i]
    margin = roundoff * magnitude + UNDERFLOW
    return constant - margin, margin


@jit
def _adamax(state: Rows, moment: int, norm: int, gradient: Lanes) -> Lanes:
    """Update the rows `moment` and `norm` with a gradient, and return their quotient."""
    state[moment] = _MOMENTUM * state[moment] + (1 - _MOMENTUM) * gradient
    state[norm] = np.maximum(_FORGETTING * state[norm], abs(gradient))
    return state[moment] / (state[norm] + UNDERFLOW)


@jit
def _forward(t: Tree, rate: Lanes) -> None:
    """Evaluate the relaxed network at the inputs' `values`, and step each alpha and beta.

    The bound's gradient is c times the line's derivative by alpha, and z - u or z - l for beta.
    """
    values, gathered = t.values, t.scratch
    for first in range(t.start[1], t.start[t.levels + 1], GROUP):
        _gather(t.forwards, first, values, gathered)
        for j in range(first, first + GROUP):
            z = gathered[j - first] + t.bias[j]
            if t.place[j] < 0:
                values[j] = t.slope[j] * z + t.offset[j]
                continue
            state = at(t.state, STATE * t.place[j])
            c, alpha, beta = state[COEFFICIENT], state[ALPHA], state[BETA]
            use_lower = c >= 0.0
            by_alpha = _line_field(state, use_lower, SLOPE_BY_ALPHA) * z + _line_field(
                state, use_lower, OFFSET_BY_ALPHA
            )
            values[j] = _line_field(state, use_lower, SLOPE) * z + _line_field(
                state, use_lower, OFFSET
            )
            values[j] += alpha * by_alpha
            alpha += _ALPHA_RATE * rate * _adamax(state, ALPHA_MOMENT, ALPHA_NORM, c * by_alpha)
            state[ALPHA] = where(alpha > 0.0, where(alpha < 1.0, alpha, 1.0), 0.0)
            # A beta keeps its sign until it is 0, and from there follows the bound that z breaks.
            over, under = z - state[HIGH], z - state[LOW]
            upper = where(beta, beta > 0.0, over > 0.0)
            lower = where(beta, beta < 0.0, under < 0.0)
            gradient = where(upper, over, where(lower, under, 0.0))
            beta += rate * state[BETA_STEP] * _adamax(state, BETA_MOMENT, BETA_NORM, gradient)
            state[BETA] = where(where(beta > 0.0, upper, lower), beta, 0.0)


@jit
def _reset_optimiser(t: Tree, unit: Lanes) -> None:
    """Clear AdaMax's state, and set each BETA_STEP.

    Beta has the units of the objective over those of z. So its step is the root mean square of c (u
    - l) over the level, or the objective's `unit` where that is 0, over the node's own u - l.
    """
    for level in range(1, t.levels + 1):
        squares, count = every(0.0), 0
        for j in range(t.start[level], t.start[level + 1]):
            if t.place[j] >= 0:
                state = at(t.state, STATE * t.place[j])
                term = (state[COEFFICIENT] + state[IN_OBJECTIVE]) * t.width[t.place[j]]
                squares, count = squares + term * term, count + 1
        typical = _BETA_RATE * np.sqrt(where(squares, squares, unit * unit) / max(count, 1))
        for j in range(t.start[level], t.start[level + 1]):
            if t.place[j] >= 0:
                state = at(t.state, STATE * t.place[j])
                state[BETA_STEP] = typical / t.width[t.place[j]]
                for row in (ALPHA_MOMENT, ALPHA_NORM, BETA_MOMENT, BETA_NORM):
                    state[row] = every(0.0)


@jit
def ascend(
    t: Tree, threshold: Lanes, unit: Lanes, roundoff: float, steps: int
) -> tuple[Lanes, Lanes]:
    """Return the best lower bound in each lane, and the last rounding margin.

    A lane that passes its `threshold` takes no more steps, so that `nu` belongs to its bound. A
    certificate needs that in every lane, so with a log the last bound is returned, and not the
    best.
    """
    best, margin = _backward(t, roundoff)
    _reset_optimiser(t, unit)
    for i in range(t.start[1]):
        t.mean[i] = t.values[i]
    for step in range(steps):
        if total(best > threshold) == LANES:
            break
        rate = _DECAY**step / (1 - _MOMENTUM ** (step + 1))
        _forward(t, where(best > threshold, 0.0, rate))
        bound, margin = _backward(t, roundoff)
        best = bound if t.log_size else where(bound > best, bound, best)
        for i in range(t.start[1]):
            t.mean[i] += (t.values[i] - t.mean[i]) * (2 / (step + 3))
    return best, margin
