"""Vector arithmetic for the compiled code. No sum here is reordered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.native.compiler import at, jit
from reqward.native.memory import Floats, Ints
from reqward.verify.network.kernel.layout import BLOCK, NetworkMemory

_BLOCK = ir.VectorType(ir.DoubleType(), BLOCK)
_HELD = 8  # blocks of a sum that stay in registers


def _sum_rows(builder: ir.IRBuilder, args: Sequence[ir.Value], blocks: int) -> None:
    """Emit the loop of `combine` for so many blocks, with their sums held in registers."""
    out, rows, stride, picks, factors, count, _ = args
    index, fused = ir.IntType(32), ("contract",)

    def block(first: ir.Value, number: int) -> ir.Value:
        return builder.gep(builder.bitcast(first, _BLOCK.as_pointer()), [index(number)])

    starts = (builder.load(block(out, k), align=8) for k in range(blocks))
    totals = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range(builder, count) as loop:
        pick, factor = (builder.load(builder.gep(p, [loop.index])) for p in (picks, factors))
        row = builder.gep(rows, [builder.mul(pick, stride)])
        one = builder.insert_element(_BLOCK(None), factor, index(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(index, BLOCK)(None))
        for k, total in enumerate(totals):
            term = builder.fmul(every, builder.load(block(row, k), align=8), flags=fused)
            builder.store(builder.fadd(builder.load(total), term, flags=fused), total)
    for k, total in enumerate(totals):
        builder.store(builder.load(total), block(out, k), align=8)


def _typed_sum(
    _: object,
    out: types.Type,
    rows: types.Type,
    stride: types.Type,
    picks: types.Type,
    factors: types.Type,
    count: types.Type,
    blocks: types.Type,
) -> tuple[object, Callable[..., ir.Value]]:
    """The numba intrinsic behind `combine`, for the first 1 to _HELD blocks of the rows."""

    def generate(
        context: Any, builder: ir.IRBuilder, _: object, args: Sequence[ir.Value]
    ) -> ir.Value:
        for number in range(1, _HELD + 1):
            with builder.if_then(builder.icmp_signed("==", args[-1], args[-1].type(number))):
                _sum_rows(builder, args, number)
        return context.get_dummy_value()

    return types.void(out, rows, stride, picks, factors, count, blocks), generate


_sum_blocks: Callable[[Floats, Floats, int, Ints, Floats, int, int], None] = intrinsic(_typed_sum)


@jit
def combine(
    out: Floats, rows: Floats, width: int, picks: Ints, factors: Floats, count: int
) -> None:
    """Add factors[k] times the row picks[k] to `out`, for the first `count` k. Rows, and `out`,
    are padded from their `width` to whole blocks."""
    blocks = (width + BLOCK - 1) // BLOCK
    for done in range(0, blocks, _HELD):
        target, source = at(out, done * BLOCK), at(rows, done * BLOCK)
        _sum_blocks(
            target, source, blocks * BLOCK, picks, factors, count, min(blocks - done, _HELD)
        )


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
def vector(m: NetworkMemory, number: int) -> Floats:
    return at(m.vectors, number * m.start[1])
