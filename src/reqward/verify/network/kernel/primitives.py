"""Pointers and SIMD for the compiled code. No operation here is fused or reordered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.native import compiler
from reqward.verify.network.kernel.layout import Floats, Ints, Memory

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    """Compile it for the types that it is called with."""
    compiled: F = numba.njit(function, **compiler.OPTIONS)
    return compiled


def _unpack(_: Any, table: Any) -> Any:
    kinds = {
        "int": types.int64,
        "Ints": types.CPointer(types.int64),
        "Floats": types.CPointer(types.float64),
    }
    fields = [kinds[hint.__forward_arg__] for hint in Memory.__annotations__.values()]
    record = types.NamedTuple(fields, Memory)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(record).as_pointer()))

    return record(table), generate


def _block(width: int) -> Any:
    """out[:width] = sum of factors[k] * rows[picks[k]:][:width], kept in registers."""

    def typed(_: Any, out: Any, rows: Any, picks: Any, factors: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            out, rows, picks, factors, count = args
            vector, index = ir.VectorType(ir.DoubleType(), width), ir.IntType(32)
            total = cgutils.alloca_once_value(builder, vector(None))
            with cgutils.for_range(builder, count) as loop:
                first = builder.gep(rows, [builder.load(builder.gep(picks, [loop.index]))])
                row = builder.load(builder.bitcast(first, vector.as_pointer()), align=8)
                factor = builder.load(builder.gep(factors, [loop.index]))
                one = builder.insert_element(vector(None), factor, index(0))
                every = builder.shuffle_vector(one, one, ir.VectorType(index, width)(None))
                builder.store(builder.fadd(builder.load(total), builder.fmul(every, row)), total)
            builder.store(builder.load(total), builder.bitcast(out, vector.as_pointer()), align=8)
            return context.get_dummy_value()

        return types.void(out, rows, picks, factors, types.int64), generate

    return intrinsic(typed)


at: Any = compiler.at
unpack: Any = intrinsic(_unpack)
_block32, _block16, _block8, _block4 = map(_block, (32, 16, 8, 4))


@jit
def combine(
    out: Floats, width: int, rows: Floats, picks: Ints, factors: Floats, count: int
) -> None:
    """Set `out` to a weighted sum of `count` rows, which start at rows[picks[k]]."""
    done = 0
    while done < width:
        target, source, left = at(out, done), at(rows, done), width - done
        if left >= 32:
            _block32(target, source, picks, factors, count)
            done += 32
        elif left >= 16:
            _block16(target, source, picks, factors, count)
            done += 16
        elif left >= 8:
            _block8(target, source, picks, factors, count)
            done += 8
        else:
            _block4(target, source, picks, factors, count)
            done += 4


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
