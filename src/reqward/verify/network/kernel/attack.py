"""Searches a box for a violation: samples biased to faces and corners, then gradient steps."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.verify.network.kernel.ball import in_ball
from reqward.verify.network.kernel.bounds import lowest_at
from reqward.verify.network.kernel.layout import LOSS, POINT, SEED, WANTED, WORK, Memory
from reqward.verify.network.kernel.levels import clear, pass_back, set_sums, use
from reqward.verify.network.kernel.neuron import slope, value
from reqward.verify.network.kernel.primitives import add_scaled, copy, dot, fill, vector

_SAMPLES, _STEPS = 24, 24


@jit
def forward(m: Memory, x: Floats, relaxed: bool) -> None:
    """Set `sums` and `values`: of the network, or along the lines that the last bound used."""
    copy(m.values, x, m.size[0])
    for level in range(1, m.layers + 1):
        set_sums(m, level)
        for j in range(m.start[level], m.start[level + 1]):
            z = m.sums[j]
            line = 4 * j + 2 * (m.coefficients[j] < 0)
            m.values[j] = m.lines[line] * z + m.lines[line + 1] if relaxed else value(m, j, z)


@jit
def atom_row(m: Memory, atom: int) -> Floats:
    return at(m.atom_rows, atom * (m.size[0] + m.size[m.layers]))


@jit
def atom_value(m: Memory, atom: int) -> float:
    row, inputs, outputs = atom_row(m, atom), m.size[0], at(m.values, m.start[m.layers])
    total = dot(row, m.values, inputs) + dot(at(row, inputs), outputs, m.size[m.layers])
    return float(total - m.atom_bounds[atom])


@jit
def try_point(m: Memory, x: Floats, target: int) -> tuple[float, int]:
    """Keep `x` if it is the best so far. Return the loss of the clause `target`, or of the
    nearest clause if that is -1, and that clause's worst atom. A violation's loss is <= 0."""
    forward(m, x, False)
    for atom in range(m.atoms):
        m.atom_values[atom] = atom_value(m, atom)
    m.control[WORK] -= 4 * m.atoms * (m.size[0] + m.size[m.layers])
    nearest, culprit = math.inf, -1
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
            nearest, culprit = loss, worst
    return nearest, culprit


@jit
def _pass_to_twins(m: Memory, level: int) -> None:
    """f(t + z) - f(t) has the slope f'(t + z) - f'(t) in t. Twins stand in the level before."""
    count = 0
    for j in range(m.used_from[level], m.used_to[level]):
        if m.twin[j] >= 0:
            change = slope(m, j, m.sums[j]) - slope(m, j, 0.0)
            m.picks[count] = m.twin[j] - m.start[level - 1]
            m.factors[count], count = m.coefficients[j] * change, count + 1
    pass_back(m, level - 1, count)


@jit
def _gradient(m: Memory, atom: int) -> None:
    """Leave an atom's gradient, at the point last tried, in the input's `coefficients`."""
    row = atom_row(m, atom)
    clear(m)
    copy(use(m, m.layers), at(row, m.size[0]), m.size[m.layers])
    for level in range(m.layers, 0, -1):
        count = 0
        for j in range(m.used_from[level], m.used_to[level]):
            passed = m.coefficients[j] * slope(m, j, m.sums[j]) if m.coefficients[j] else 0.0
            m.picks[count], m.factors[count] = j - m.start[level], passed
            count += passed != 0
        pass_back(m, level, count)
        _pass_to_twins(m, level)
    add_scaled(use(m, 0), 1.0, row, m.size[0])


@jit
def _random(m: Memory) -> float:
    m.control[SEED] = m.control[SEED] * 6364136223846793005 + 1442695040888963407
    return float((m.control[SEED] >> 11 & (2**53 - 1)) / 2.0**53)


@jit
def descend(m: Memory, x: Floats, lower: Floats, upper: Floats, target: int, step: float) -> None:
    """Follow the gradient, with momentum so that it can travel along a ridge."""
    inputs, heading, goal = m.size[0], vector(m, 2), vector(m, 3)
    by_sign = _random(m) < 0.5
    fill(heading, 0.0, inputs)
    for _attempt in range(_STEPS):
        _, atom = try_point(m, x, target)
        if atom < 0 or m.stop[0]:
            return
        _gradient(m, atom)
        if m.groups:  # Frank and Wolfe's step stays in the ball, and a full one returns to it
            for i in range(inputs):
                heading[i] = 0.7 * heading[i] + m.coefficients[i]
            lowest_at(m, goal, heading, 0.0, lower, upper)
            share = min(4 * step, 1.0) if in_ball(m, x) else 1.0
            for i in range(inputs):
                x[i] = min(max(x[i] + share * (goal[i] - x[i]), lower[i]), upper[i])
            step *= 0.82
            continue
        total = largest = 1e-300
        for i in range(inputs):
            total += abs(m.coefficients[i]) * (upper[i] - lower[i])
        for i in range(inputs):
            heading[i] = 0.6 * heading[i] - m.coefficients[i] * (upper[i] - lower[i]) / total
            if (heading[i] > 0 and x[i] < upper[i]) or (heading[i] < 0 and x[i] > lower[i]):
                largest = max(largest, abs(heading[i]))
        for i in range(inputs):
            share = heading[i] / (abs(heading[i]) + 1e-300 if by_sign else largest)
            x[i] = min(max(x[i] + step * share * (upper[i] - lower[i]), lower[i]), upper[i])
        step *= 0.82


@jit
def attack(m: Memory, lower: Floats, upper: Floats) -> None:
    inputs, x, chosen = m.size[0], vector(m, 0), vector(m, 1)
    if m.best[LOSS] < math.inf:
        # The search may have led to the edge of a violation that is far narrower than the box.
        for step in (0.1 * 0.01 ** _random(m), 1e-3 * 1e-4 ** _random(m)):
            copy(x, at(m.best, POINT), inputs)
            descend(m, x, lower, upper, -1, step)
    while m.control[WORK] > 0 and m.best[LOSS] > m.best[WANTED] and not m.stop[0]:
        target, least = int(_random(m) * m.clauses) if _random(m) < 0.5 else -1, math.inf
        for sample in range(_SAMPLES):
            edge = _random(m)
            for i in range(inputs):
                share = _random(m)
                share = 1.0 * (share < 0.5) if _random(m) < edge else share
                x[i] = min(lower[i] + share * (upper[i] - lower[i]), upper[i])
            if m.groups:
                for i in range(inputs):
                    vector(m, 2)[i] = _random(m) - 0.5
                lowest_at(m, x, vector(m, 2), 0.0, lower, upper)
            loss, _ = try_point(m, x, target)
            if loss < least or sample == 0:
                least = loss
                copy(chosen, x, inputs)
        descend(m, chosen, lower, upper, target, 0.4 * 0.05 ** _random(m))
