"""Defines `Lanes` for numba as a SIMD vector of float64, with its arithmetic.

A product may be fused with a sum (FMA), which only rounds less. Nothing is reassociated.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model
from numba.extending import type_callable as typed

from reqward.native.memory import LANES, WORD

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)
Generate = Callable[..., ir.Value]  # emits the instructions of an operation
_LLVM: dict[Callable[..., object], str] = {  # those that have vector instructions
    abs: "fabs", np.sqrt: "sqrt", np.floor: "floor", np.rint: "rint",
}  # fmt: skip
# libm's functions of one number, called lane by lane. A row of `expr.functions` may use any of
# these, those above, and those of `elementary`.
_LIBM: dict[Callable[..., object], str] = {
    np.log: "log", np.log1p: "log1p", np.log2: "log2", np.log10: "log10", np.cbrt: "cbrt",
    np.tan: "tan", np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan",
    np.sinh: "sinh", np.cosh: "cosh", np.arcsinh: "asinh", np.arccosh: "acosh", np.arctanh: "atanh",
    math.erf: "erf", math.erfc: "erfc",
}  # fmt: skip
_EXPONENT_BIAS, _FRACTION_BITS = 1023, 52  # of IEEE 754 binary64


class _LanesType(types.Type):  # type: ignore[misc]
    def can_convert_from(self, _: Context, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Number) else None


lanes_type = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, _VECTOR)

    def load_from_data_pointer(
        self, builder: ir.IRBuilder, pointer: ir.Value, align: int | None = None
    ) -> ir.Value:
        return builder.load(pointer, align=WORD)


@lower_builtin(operator.setitem, types.CPointer(lanes_type), types.Integer, types.Any)
def _store(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> None:
    value = context.cast(builder, args[2], signature.args[2], lanes_type)
    builder.store(value, builder.gep(args[0], [args[1]]), align=WORD)


@lower_cast(types.Number, _LanesType)
def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, _: types.Type, number: ir.Value
) -> ir.Value:
    number = context.cast(builder, number, kind, types.float64)
    one = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, LANES)(None))


def _define(function: Callable[..., object], arity: int, generate: Generate) -> None:
    """Overload a function for arguments of which at least one is `Lanes`; numbers are broadcast."""

    def result(*args: types.Type) -> Signature | None:
        return lanes_type(*[lanes_type] * arity) if lanes_type in args else None

    typed(function)(lambda _: (lambda x: result(x)) if arity == 1 else (lambda x, y: result(x, y)))
    lower = lower_builtin(function, *[_LanesType] * arity)
    lower(lambda context, builder, signature, args: generate(builder, *args))


def _llvm(name: str, result: ir.Type = _VECTOR) -> Generate:
    def generate(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        declared = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(declared, args)

    return generate


def _libm(name: str) -> Generate:
    def generate(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
        result, call = _VECTOR(None), _llvm(name, ir.DoubleType())
        for lane in map(_INDEX, range(LANES)):
            value = call(builder, *(builder.extract_element(arg, lane) for arg in args))
            result = builder.insert_element(result, value, lane)
        return result

    return generate


def _arithmetic(name: str) -> Generate:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Generate:
    def generate(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(symbol, a, b), _VECTOR(1.0), _VECTOR(0.0))

    return generate


def _extreme(symbol: str) -> Generate:
    """Return a minimum or maximum that propagates NaN, as NumPy's do."""

    def generate(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        wins = builder.or_(builder.fcmp_ordered(symbol, a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(wins, a, b)

    return generate


for _name, _instruction in dict(add="fadd", sub="fsub", mul="fmul", truediv="fdiv").items():  # noqa: C408
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), 2, _arithmetic(_instruction))
for _name, _symbol in dict(lt="<", le="<=", gt=">", ge=">=").items():  # noqa: C408
    _define(getattr(operator, _name), 2, _comparison(_symbol))
for _function, _name in _LLVM.items():
    _define(_function, 1, _llvm(f"llvm.{_name}.v{LANES}f64"))
for _function, _name in _LIBM.items():
    _define(_function, 1, _libm(_name))
_define(np.arctan2, 2, _libm("atan2"))
_define(np.float_power, 2, _libm("pow"))
_define(np.fmod, 2, _libm("fmod"))
_define(np.minimum, 2, _extreme("<"))
_define(np.maximum, 2, _extreme(">"))
_define(operator.neg, 1, lambda builder, x: builder.fneg(x))


def _intrinsic(result: types.Type, arity: int, generate: Generate) -> Callable[..., Any]:
    def definition() -> tuple[Signature, Generate]:
        return result(*[lanes_type] * arity), lambda _, builder, __, args: generate(builder, *args)

    return intrinsic((lambda _, x: definition()) if arity == 1 else lambda _, x, y, z: definition())


def _total(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Add the lanes pairwise."""
    width = LANES
    while width := width // 2:
        halves = (ir.VectorType(_INDEX, width)([*range(k, k + width)]) for k in (0, width))
        x = builder.fadd(*(builder.shuffle_vector(x, x, half) for half in halves))
    return builder.extract_element(x, _INDEX(0))


def _power_of_two(builder: ir.IRBuilder, n: ir.Value) -> ir.Value:
    """Adding 2^52 leaves n + bias in the low bits, from where a shift makes it the exponent."""
    words = ir.VectorType(ir.IntType(64), LANES)
    biased = builder.bitcast(builder.fadd(n, _VECTOR(2.0**_FRACTION_BITS + _EXPONENT_BIAS)), words)
    return builder.bitcast(builder.shl(biased, words(_FRACTION_BITS)), _VECTOR)


def _where(builder: ir.IRBuilder, test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_unordered("!=", test, _VECTOR(0.0)), a, b)


every: Callable[[float], Any] = _intrinsic(lanes_type, 1, lambda _, x: x)
"""The number in every lane."""
total: Callable[[Any], float] = _intrinsic(types.float64, 1, _total)
"""The sum of the lanes."""
where: Callable[[Any, Any, Any], Any] = _intrinsic(lanes_type, 3, _where)
"""In each lane the second argument if the first is not 0, and else the third."""
power_of_two: Callable[[Any], Any] = _intrinsic(lanes_type, 1, _power_of_two)
"""2^n, for whole numbers from -1022 to 1023."""
