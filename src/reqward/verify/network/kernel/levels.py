"""Products with a level's matrix, dense or sparse, forwards and backwards."""

from __future__ import annotations

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every
from reqward.native.memory import LANES, Floats, Rows
from reqward.verify.network.kernel.layout import BLOCK, WORK, Memory
from reqward.verify.network.kernel.primitives import combine, copy

_lanes = viewing(Rows)
_SPARSE_WORK = 24  # for one weight of a sparse level, in units of one of a dense level


@jit
def source(m: Memory, level: int, j: int, k: int) -> int:
    """Return the neuron that weight k of neuron j reads."""
    return int(m.first_read[level] + k if m.reads[level] else m.sources[m.weight_at[j] + k])


@jit
def set_sums(m: Memory, level: int) -> None:
    """Set the level's `sums` from the `values` that it reads."""
    first, size = m.start[level], m.size[level]
    if m.reads[level]:
        values, picks, factors, count = at(m.values, m.first_read[level]), m.picks, m.factors, 0
        for i in range(m.reads[level]):
            picks[count], factors[count] = i, values[i]
            count += values[i] != 0
        copy(at(m.sums, first), at(m.bias, first), size)
        combine(at(m.sums, first), at(m.weights, m.columns_at[level]), size, picks, factors, count)
        m.control[WORK] -= (count + 40) * size
        return
    work = 0
    for j in range(first, first + size):
        total = m.bias[j]
        for k in range(m.weight_at[j], m.weight_at[j] + m.terms[j]):
            total += m.weights[k] * m.values[m.sources[k]]
        m.sums[j], work = total, work + m.terms[j] + 2
    m.control[WORK] -= _SPARSE_WORK * work


@jit
def clear(m: Memory) -> None:
    """Set all `coefficients` to 0."""
    for level in range(m.layers + 1):
        if m.used_from[level] < m.used_to[level]:
            for first in range(m.used_from[level], m.used_to[level] + BLOCK - 1, LANES):
                _lanes(at(m.coefficients, first))[0] = every(0.0)
        m.used_from[level], m.used_to[level] = m.neurons, 0


@jit
def use(m: Memory, level: int) -> Floats:
    """Return the level's `coefficients`, for writing."""
    m.used_from[level], m.used_to[level] = m.start[level], m.start[level + 1]
    return at(m.coefficients, m.start[level])


@jit
def pass_back(m: Memory, level: int, count: int) -> None:
    """Add factors[k] times the level's row picks[k] to the `coefficients` of the neurons that
    it reads, for the first `count` k."""
    if not count:
        return
    if m.reads[level]:
        first, width = m.first_read[level], m.reads[level]
        for below in range(m.level[first], m.level[first + width - 1] + 1):
            use(m, below)
        rows = at(m.weights, m.weight_at[m.start[level]])
        combine(at(m.coefficients, first), rows, width, m.picks, m.factors, count)
        m.control[WORK] -= (count + 4) * (width + 24)
        return
    work = 0
    for position in range(count):
        j, factor = m.start[level] + m.picks[position], m.factors[position]
        for k in range(m.weight_at[j], m.weight_at[j] + m.terms[j]):
            i, below = m.sources[k], m.level[m.sources[k]]
            m.coefficients[i] += factor * m.weights[k]
            m.used_from[below] = min(m.used_from[below], i)
            m.used_to[below] = max(m.used_to[below], i + 1)
        work += m.terms[j] + 2
    m.control[WORK] -= _SPARSE_WORK * work
