"""Linear bounds by back-substitution (CROWN), with an outward margin for rounding."""

from __future__ import annotations

from reqward.policy.network import LINEAR
from reqward.verify.network.kernel.ball import by_dual_norm, by_lagrange
from reqward.verify.network.kernel.layout import WORK, Floats, Memory
from reqward.verify.network.kernel.neuron import is_straight, relax, value
from reqward.verify.network.kernel.primitives import at, combine, jit


@jit
def backward(m: Memory, top: int, constant: float, handled: float) -> tuple[float, float]:
    """Bound `coefficients` . (layer `top`) + `constant` from below, linearly in the input.

    Leaves each layer's coefficients in place, and returns the new constant. `handled` adds up
    the magnitude of every term, which times `margin` covers all rounding.
    """
    coefficients, lines, work = m.coefficients, m.lines, 0
    for layer in range(top, 0, -1):
        live, count = at(m.live, m.start[layer]), 0
        for position in range(m.live_count[layer]):
            j = live[position]
            c = coefficients[j]
            if c != 0:
                line = 4 * j + 2 * (c < 0)
                passed = c * lines[line]
                constant += c * lines[line + 1] + passed * m.bias[j]
                handled += abs(c) * m.scale[j]
                m.picks[count], m.factors[count] = m.weight_at[j], passed
                count += passed != 0
        below, width = m.start[layer - 1], m.start[layer] - m.start[layer - 1]
        combine(at(coefficients, below), width, m.weights, m.picks, m.factors, count)
        work += (count + 4) * (width + 24)
    m.control[WORK] -= work
    return constant, handled


@jit
def with_margin(m: Memory, constant: float, handled: float) -> tuple[float, float]:
    """Return the constant of the input's linear bound, less the margin; and that margin."""
    for i in range(m.size[0]):
        if m.coefficients[i] != 0:
            handled += abs(m.coefficients[i]) * m.scale[i]
    margin = m.margin[0] * handled + 1e-300
    return constant - margin, margin


@jit
def lowest(m: Memory, line: Floats, constant: float, lower: Floats, upper: Floats) -> float:
    """Return the least of line . x + constant on the box."""
    for i in range(m.size[0]):
        if line[i] != 0:
            constant += line[i] * (lower[i] if line[i] > 0 else upper[i])
    return constant


@jit
def corner(m: Memory, x: Floats, line: Floats, lower: Floats, upper: Floats) -> None:
    """Set `x` to where the line is least on the box."""
    for i in range(m.size[0]):
        x[i] = lower[i] if line[i] > 0 else upper[i] if line[i] < 0 else (lower[i] + upper[i]) / 2


@jit
def lowest_at(
    m: Memory, x: Floats, line: Floats, constant: float, lower: Floats, upper: Floats
) -> float:
    """As `lowest`, but within the ball too, if there is one. Set `x` to where that is."""
    corner(m, x, line, lower, upper)
    bound = lowest(m, line, constant, lower, upper)
    return max(bound, by_lagrange(m, x, line, constant, lower, upper)) if m.groups else bound


@jit
def _narrow(m: Memory, layer: int, j: int, lower: Floats, upper: Floats) -> None:
    """Tighten one neuron's bounds, and note on which inputs they depend."""
    below, inputs = m.start[layer - 1], m.size[0]
    pull, first = at(m.pull, j * inputs), -1.0 if lower[j] + upper[j] < 0 else 1.0
    for i in range(inputs):
        pull[i] = 0.0
    for sign in (first, -first):
        for i in range(m.start[layer] - below):
            m.coefficients[below + i] = sign * m.weights[m.weight_at[j] + i]
        constant, handled = backward(m, layer - 1, sign * m.bias[j], m.scale[j])
        constant = with_margin(m, constant, handled)[0]
        bound = lowest(m, m.coefficients, constant, lower, upper)
        if m.groups:
            bound = max(bound, by_dual_norm(m, m.coefficients, constant, lower, upper))
        if sign > 0 and bound > lower[j]:
            lower[j] = bound
        elif sign < 0 and -bound < upper[j]:
            upper[j] = -bound
        if is_straight(m, j, lower[j], upper[j]):
            return
        for i in range(inputs):
            pull[i] += abs(m.coefficients[i])


@jit
def bound_neurons(m: Memory, lower: Floats, upper: Floats) -> bool:
    """Tighten the bounds that a box inherits, of the neurons that still bend on it, and set
    every neuron's lines. Return false if told to stop."""
    for layer in range(1, m.layers + 1):
        first, count = m.start[layer], 0
        for j in range(first, first + m.size[layer]):
            if not is_straight(m, j, lower[j], upper[j]):
                if m.stop[0]:
                    return False
                _narrow(m, layer, j, lower, upper)
            m.live[first + count] = j
            count += relax(m, j, lower[j], upper[j])
        m.live_count[layer] = count
    return True


@jit
def bound_root(m: Memory, lower: Floats, upper: Floats) -> None:
    """Set `scale` for this box and all inside it, and give every neuron its first bounds."""
    size = m.values  # the largest magnitude of each neuron's value
    for i in range(m.size[0]):
        m.scale[i] = size[i] = max(abs(lower[i]), abs(upper[i]))
    for layer in range(1, m.layers + 1):
        below, first, count = m.start[layer - 1], m.start[layer], 0
        for j in range(first, first + m.size[layer]):
            total, weights = abs(m.bias[j]), at(m.weights, m.weight_at[j])
            for i in range(m.size[layer - 1]):
                if weights[i] != 0:
                    total += abs(weights[i]) * size[below + i]
            kinks = abs(value(m, j, 0.0)) + (m.kind[j] != LINEAR)
            m.scale[j] = 4 * max(1.0, abs(m.leak[j])) * (total + kinks)
            lower[j], upper[j] = -total * (1 + m.margin[0]), total * (1 + m.margin[0])
            if not m.stop[0] and not is_straight(m, j, lower[j], upper[j]):
                _narrow(m, layer, j, lower, upper)
            m.live[first + count] = j
            count += relax(m, j, lower[j], upper[j])
            size[j] = max(abs(value(m, j, lower[j])), abs(value(m, j, upper[j])))
            size[j] = size[j] if size[j] == size[j] else total + kinks
        m.live_count[layer] = count
