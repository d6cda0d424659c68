"""A layer's matrix times vectors of lanes, and its gradient. Simulation and forms both use them."""

from __future__ import annotations

from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total
from reqward.native.memory import Floats, Ints, Rows


@jit
def multiply(
    out: Rows, count: int, weights: Floats, size: int, x: Rows, columns: Ints, used: int
) -> None:
    """Set out[j] = sum_k weights[j, columns[k]] x[k], for k < used. `weights` is (count, size)."""
    for j in range(0, count, 2):  # two at once keep the processor's adders busy
        other = min(j + 1, count - 1)
        first, second = at(weights, j * size), at(weights, other * size)
        a, b = every(0.0), every(0.0)
        for k in range(used):
            a += first[columns[k]] * x[k]
            b += second[columns[k]] * x[k]
        out[j], out[other] = a, b


@jit
def multiply_back(
    d_out: Rows, count: int, weights: Floats, size: int, x: Rows, d_x: Rows, d_weights: Floats
) -> None:
    """Backpropagate through out = W x, with W as (count, size): set d_x = W^T d_out, and add d_out
    x^T, summed over the lanes, to d_weights."""
    for i in range(size):
        gathered, value = every(0.0), x[i]
        for j in range(count):
            gathered += weights[j * size + i] * d_out[j]
            d_weights[j * size + i] += total(d_out[j] * value)
        d_x[i] = gathered
