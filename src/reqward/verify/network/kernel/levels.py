"""Products with a level's matrix, dense or sparse, forwards and backwards."""

from __future__ import annotations

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every
from reqward.native.memory import LANES, Floats, Rows
from reqward.verify.network.kernel.layout import BLOCK, WORK, NetworkMemory
from reqward.verify.network.kernel.primitives import combine, copy

_lanes = viewing(Rows)
# Estimates of cost, in the units of WORK. They only set the length of a time slice.
_SPARSE_WORK = 24  # of one weight of a sparse level
_SPARSE_ROW_WORK = 2  # of starting one of its rows, in such weights
_FORWARD_ROWS, _BACKWARD_ROWS, _BACKWARD_COLUMNS = 40, 4, 24  # a dense product's overhead


@jit
def source(m: NetworkMemory, level: int, j: int, k: int) -> int:
    """Return the neuron that weight k of neuron j reads."""
    return int(m.first_read[level] + k if m.reads[level] else m.sources[m.weight_at[j] + k])


@jit
def set_pre_activations(m: NetworkMemory, level: int) -> None:
    """Set the level's `pre_activations` z = W h + b from the `values` h that it reads."""
    first, size = m.start[level], m.size[level]
    if m.reads[level]:
        values, picks, factors, count = at(m.values, m.first_read[level]), m.picks, m.factors, 0
        for i in range(m.reads[level]):
            picks[count], factors[count] = i, values[i]
            count += values[i] != 0
        copy(at(m.pre_activations, first), at(m.bias, first), size)
        combine(
            at(m.pre_activations, first),
            at(m.weights, m.columns_at[level]),
            size,
            picks,
            factors,
            count,
        )
        m.control[WORK] -= (count + _FORWARD_ROWS) * size
        return
    work = 0
    for j in range(first, first + size):
        total = m.bias[j]
        for k in range(m.weight_at[j], m.weight_at[j] + m.terms[j]):
            total += m.weights[k] * m.values[m.sources[k]]
        m.pre_activations[j], work = total, work + m.terms[j] + _SPARSE_ROW_WORK
    m.control[WORK] -= _SPARSE_WORK * work


@jit
def clear(m: NetworkMemory) -> None:
    """Set all `coefficients` to 0."""
    for level in range(m.levels + 1):
        if m.used_from[level] < m.used_to[level]:
            for first in range(m.used_from[level], m.used_to[level] + BLOCK - 1, LANES):
                _lanes(at(m.coefficients, first))[0] = every(0.0)
        m.used_from[level], m.used_to[level] = m.neurons, 0


@jit
def coefficients_of(m: NetworkMemory, level: int) -> Floats:
    """Return the level's `coefficients`, and mark all of them as in use."""
    m.used_from[level], m.used_to[level] = m.start[level], m.start[level + 1]
    return at(m.coefficients, m.start[level])


@jit
def pass_back(m: NetworkMemory, level: int, count: int) -> None:
    """Add factors[k] times the level's row picks[k] to the `coefficients` of the neurons that
    it reads, for the first `count` k."""
    if not count:
        return
    if m.reads[level]:
        first, width = m.first_read[level], m.reads[level]
        for below in range(m.level[first], m.level[first + width - 1] + 1):
            coefficients_of(m, below)
        rows = at(m.weights, m.weight_at[m.start[level]])
        combine(at(m.coefficients, first), rows, width, m.picks, m.factors, count)
        m.control[WORK] -= (count + _BACKWARD_ROWS) * (width + _BACKWARD_COLUMNS)
        return
    work = 0
    for position in range(count):
        j, factor = m.start[level] + m.picks[position], m.factors[position]
        for k in range(m.weight_at[j], m.weight_at[j] + m.terms[j]):
            i, below = m.sources[k], m.level[m.sources[k]]
            m.coefficients[i] += factor * m.weights[k]
            m.used_from[below] = min(m.used_from[below], i)
            m.used_to[below] = max(m.used_to[below], i + 1)
        work += m.terms[j] + _SPARSE_ROW_WORK
    m.control[WORK] -= _SPARSE_WORK * work
