"""Searches a box for a violation: random starts, biased to faces and corners, and then projected
gradient descent with momentum (Madry et al., 2018; Dong et al., 2018).

A clause's loss is its largest a . [input, output] - b, so a violation has a loss of at most 0. No
verdict rests on this search: what it finds is replayed. Its constants are tuned heuristics.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.ball import in_ball
from reqward.verify.network.kernel.bounds import lowest_at
from reqward.verify.network.kernel.layout import (
    BEST_SAMPLE,
    LINE,
    LOSS,
    MOMENTUM,
    POINT,
    RELAXATION,
    SAMPLE,
    SEED,
    TARGET_LOSS,
    UNDERFLOW,
    VERTEX,
    WORK,
    NetworkMemory,
)
from reqward.verify.network.kernel.levels import (
    clear,
    coefficients_of,
    pass_back,
    set_pre_activations,
)
from reqward.verify.network.kernel.neuron import derivative, value
from reqward.verify.network.kernel.primitives import add_scaled, copy, dot, fill, vector

_SAMPLES, _STEPS = 24, 24  # for each start, and from it
_STEP_DECAY = 0.82
_BOX_MOMENTUM, _BALL_MOMENTUM = 0.6, 0.7
_BALL_STEP = 4  # a Frank-Wolfe step, in steps on a box
# First steps, as shares of the box: log-uniform, from the first number down by the second factor.
_NEW_STEP, _NEW_SPREAD = 0.4, 0.05  # from a sample
_COARSE_STEP, _COARSE_SPREAD = 0.1, 0.01  # from the best point so far
_FINE_STEP, _FINE_SPREAD = 1e-3, 1e-4  # and again
_ATOM_WORK = 4  # an estimate, for each coefficient
_LCG_MULTIPLIER, _LCG_INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's, for MMIX


@jit
def forward(m: NetworkMemory, x: Floats, relaxed: bool) -> None:
    """Set `pre_activations` and `values` at `x`: of the network or, if `relaxed`, along the lines
    that the last backward pass used."""
    copy(m.values, x, m.size[0])
    for level in range(1, m.levels + 1):
        set_pre_activations(m, level)
        for j in range(m.start[level], m.start[level + 1]):
            z = m.pre_activations[j]
            line = RELAXATION * j + LINE * (m.coefficients[j] < 0)
            m.values[j] = (
                m.relaxation[line] * z + m.relaxation[line + 1] if relaxed else value(m, j, z)
            )


@jit
def atom_row(m: NetworkMemory, atom: int) -> Floats:
    return at(m.atom_rows, atom * (m.size[0] + m.size[m.levels]))


@jit
def atom_value(m: NetworkMemory, atom: int) -> float:
    """Return a . [input, output] - b after the last forward pass."""
    row, inputs, outputs = atom_row(m, atom), m.size[0], at(m.values, m.start[m.levels])
    total = dot(row, m.values, inputs) + dot(at(row, inputs), outputs, m.size[m.levels])
    return float(total - m.atom_bounds[atom])


@jit
def try_point(m: NetworkMemory, x: Floats, target: int) -> tuple[float, int]:
    """Keep `x` in `best` if its loss is the least so far. Return the loss of the clause `target`,
    or the least of any clause if that is -1, and that clause's worst atom."""
    forward(m, x, False)
    for atom in range(m.atoms):
        m.atom_values[atom] = atom_value(m, atom)
    m.control[WORK] -= _ATOM_WORK * m.atoms * (m.size[0] + m.size[m.levels])
    nearest, worst_atom = math.inf, -1
    for clause in range(m.clauses):
        loss, worst = -math.inf, -1
        for position in range(m.clause_start[clause], m.clause_start[clause + 1]):
            atom = m.clause_atoms[position]
            if not m.atom_values[atom] <= loss:
                loss, worst = m.atom_values[atom], atom
        if loss < m.best[LOSS] and in_ball(m, x):
            m.best[LOSS] = loss
            copy(at(m.best, POINT), x, m.size[0])
        if clause == target or (target < 0 and loss < nearest):
            nearest, worst_atom = loss, worst
    return nearest, worst_atom


@jit
def _pass_to_twins(m: NetworkMemory, level: int) -> None:
    """Back-propagate f'(t + z) - f'(t), the derivative of f(t + z) - f(t) by the twin's t. Twins
    stand in the level before."""
    count = 0
    for j in range(m.used_from[level], m.used_to[level]):
        if m.twin[j] >= 0:
            change = derivative(m, j, m.pre_activations[j]) - derivative(m, j, 0.0)
            m.picks[count] = m.twin[j] - m.start[level - 1]
            m.factors[count], count = m.coefficients[j] * change, count + 1
    pass_back(m, level - 1, count)


@jit
def _gradient(m: NetworkMemory, atom: int) -> None:
    """Leave an atom's gradient, at the point last tried, in the input's `coefficients`."""
    row = atom_row(m, atom)
    clear(m)
    copy(coefficients_of(m, m.levels), at(row, m.size[0]), m.size[m.levels])
    for level in range(m.levels, 0, -1):
        count = 0
        for j in range(m.used_from[level], m.used_to[level]):
            on_z = (
                m.coefficients[j] * derivative(m, j, m.pre_activations[j])
                if m.coefficients[j]
                else 0.0
            )
            m.picks[count], m.factors[count] = j - m.start[level], on_z
            count += on_z != 0
        pass_back(m, level, count)
        _pass_to_twins(m, level)
    add_scaled(coefficients_of(m, 0), 1.0, row, m.size[0])


@jit
def _random(m: NetworkMemory) -> float:
    """Return a uniform number in [0, 1): the top 53 bits of a linear congruential generator."""
    m.control[SEED] = m.control[SEED] * _LCG_MULTIPLIER + _LCG_INCREMENT
    return float((m.control[SEED] >> 11 & (2**53 - 1)) / 2.0**53)


@jit
def descend(
    m: NetworkMemory, x: Floats, lower: Floats, upper: Floats, target: int, step: float
) -> None:
    """Move `x` down the loss of the clause `target`, by the sign of the gradient or by its
    direction. Momentum lets it travel along a ridge on which the worst atom keeps changing."""
    inputs, momentum, vertex = m.size[0], vector(m, MOMENTUM), vector(m, VERTEX)
    by_sign = _random(m) < 0.5
    fill(momentum, 0.0, inputs)
    for _attempt in range(_STEPS):
        _, atom = try_point(m, x, target)
        if atom < 0 or m.stop[0]:
            return
        _gradient(m, atom)
        if m.groups:  # a Frank-Wolfe step stays in the ball, and a full one returns to it
            for i in range(inputs):
                momentum[i] = _BALL_MOMENTUM * momentum[i] + m.coefficients[i]
            lowest_at(m, vertex, momentum, 0.0, lower, upper)
            share = min(_BALL_STEP * step, 1.0) if in_ball(m, x) else 1.0
            for i in range(inputs):
                x[i] = min(max(x[i] + share * (vertex[i] - x[i]), lower[i]), upper[i])
            step *= _STEP_DECAY
            continue
        total = largest = UNDERFLOW
        for i in range(inputs):
            total += abs(m.coefficients[i]) * (upper[i] - lower[i])
        for i in range(inputs):
            momentum[i] = (
                _BOX_MOMENTUM * momentum[i] - m.coefficients[i] * (upper[i] - lower[i]) / total
            )
            if (momentum[i] > 0 and x[i] < upper[i]) or (momentum[i] < 0 and x[i] > lower[i]):
                largest = max(largest, abs(momentum[i]))
        for i in range(inputs):
            share = momentum[i] / (abs(momentum[i]) + UNDERFLOW if by_sign else largest)
            x[i] = min(max(x[i] + step * share * (upper[i] - lower[i]), lower[i]), upper[i])
        step *= _STEP_DECAY


@jit
def attack(m: NetworkMemory, lower: Floats, upper: Floats) -> None:
    """Refine the best point so far, then try new starts until the work is used up."""
    inputs, x, chosen = m.size[0], vector(m, SAMPLE), vector(m, BEST_SAMPLE)
    if m.best[LOSS] < math.inf:
        # The search may have led to the edge of a violation that is far narrower than the box.
        for step in (
            _COARSE_STEP * _COARSE_SPREAD ** _random(m),
            _FINE_STEP * _FINE_SPREAD ** _random(m),
        ):
            copy(x, at(m.best, POINT), inputs)
            descend(m, x, lower, upper, -1, step)
    while m.control[WORK] > 0 and m.best[LOSS] > m.best[TARGET_LOSS] and not m.stop[0]:
        target, least = int(_random(m) * m.clauses) if _random(m) < 0.5 else -1, math.inf
        for sample in range(_SAMPLES):
            face_chance = _random(m)
            for i in range(inputs):
                share = _random(m)
                share = 1.0 * (share < 0.5) if _random(m) < face_chance else share
                x[i] = min(lower[i] + share * (upper[i] - lower[i]), upper[i])
            if m.groups:
                for i in range(inputs):
                    vector(m, MOMENTUM)[i] = _random(m) - 0.5
                lowest_at(m, x, vector(m, MOMENTUM), 0.0, lower, upper)
            loss, _ = try_point(m, x, target)
            if loss < least or sample == 0:
                least = loss
                copy(chosen, x, inputs)
        descend(m, chosen, lower, upper, target, _NEW_STEP * _NEW_SPREAD ** _random(m))
