"""Vector arithmetic for the compiled code. No sum here is reordered."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats, Ints
from reqward.verify.network.kernel.layout import BLOCK, Memory


def _block(width: int) -> Any:
    """out[:width] += sum of factors[k] * rows[picks[k]:][:width], kept in registers."""

    def typed(_: Any, out: Any, rows: Any, picks: Any, factors: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            out, rows, picks, factors, count = args
            vector, index = ir.VectorType(ir.DoubleType(), width), ir.IntType(32)
            place, fused = builder.bitcast(out, vector.as_pointer()), ("contract",)
            total = cgutils.alloca_once_value(builder, builder.load(place, align=8))
            with cgutils.for_range(builder, count) as loop:
                first = builder.gep(rows, [builder.load(builder.gep(picks, [loop.index]))])
                row = builder.load(builder.bitcast(first, vector.as_pointer()), align=8)
                factor = builder.load(builder.gep(factors, [loop.index]))
                one = builder.insert_element(vector(None), factor, index(0))
                every = builder.shuffle_vector(one, one, ir.VectorType(index, width)(None))
                term = builder.fmul(every, row, flags=fused)
                builder.store(builder.fadd(builder.load(total), term, flags=fused), total)
            builder.store(builder.load(total), place, align=8)
            return context.get_dummy_value()

        return types.void(out, rows, picks, factors, types.int64), generate

    return intrinsic(typed)


_add8, _add7, _add4, _add2, _add1 = (_block(count * BLOCK) for count in (8, 7, 4, 2, 1))


@jit
def combine(
    out: Floats, width: int, rows: Floats, picks: Ints, factors: Floats, count: int
) -> None:
    """Add to `out` a weighted sum of `count` rows, which start at rows[picks[k]]. Both are
    padded to whole blocks."""
    left = (width + BLOCK - 1) // BLOCK
    while left:
        blocks = min(left, 8) if left >= 7 else 4 if left >= 4 else min(left, 2)
        if blocks == 8:
            _add8(out, rows, picks, factors, count)
        elif blocks == 7:
            _add7(out, rows, picks, factors, count)
        elif blocks == 4:
            _add4(out, rows, picks, factors, count)
        elif blocks == 2:
            _add2(out, rows, picks, factors, count)
        else:
            _add1(out, rows, picks, factors, count)
        out, rows, left = at(out, blocks * BLOCK), at(rows, blocks * BLOCK), left - blocks


@jit
def copy(target: Floats, source: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@jit
def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@jit
def add_scaled(target: Floats, factor: float, source: Floats, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]


@jit
def dot(first: Floats, second: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total


@jit
def vector(m: Memory, number: int) -> Floats:
    return at(m.vectors, number * m.start[1])
