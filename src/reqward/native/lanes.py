"""Teaches numba the type `Lanes`: arithmetic on it becomes the processor's vector instructions.

A product may be fused with a sum, which only rounds less. Nothing is reordered.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model
from numba.extending import type_callable as typed

from reqward.native.memory import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)
Generate = Callable[..., Any]


class _LanesType(types.Type):  # type: ignore[misc]
    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


lanes_type = _LanesType("Lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)

    def load_from_data_pointer(self, builder: Any, pointer: Any, align: Any = None) -> Any:
        return builder.load(pointer, align=8)


@lower_builtin(operator.setitem, types.CPointer(lanes_type), types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    value = context.cast(builder, args[2], signature.args[2], lanes_type)
    builder.store(value, builder.gep(args[0], [args[1]]), align=8)


@lower_cast(types.Number, _LanesType)
def _spread(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    number = context.cast(builder, number, kind, types.float64)
    one = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, LANES)(None))


def _define(function: Any, arity: int, generate: Generate) -> None:
    """Let a function take lanes, or lanes and a number."""

    def result(*args: Any) -> Any:
        return lanes_type(*[lanes_type] * arity) if lanes_type in args else None

    typed(function)(lambda _: (lambda x: result(x)) if arity == 1 else (lambda x, y: result(x, y)))
    lower = lower_builtin(function, *[_LanesType] * arity)
    lower(lambda context, builder, signature, args: generate(builder, *args))


def _llvm(name: str, result: Any = _VECTOR) -> Generate:
    def generate(builder: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        declared = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(declared, args)

    return generate


def _libm(name: str) -> Generate:
    def generate(builder: Any, *args: Any) -> Any:
        result, call = _VECTOR(None), _llvm(name, ir.DoubleType())
        for lane in map(_INDEX, range(LANES)):
            value = call(builder, *(builder.extract_element(arg, lane) for arg in args))
            result = builder.insert_element(result, value, lane)
        return result

    return generate


def _arithmetic(name: str) -> Generate:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Generate:
    def generate(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, a, b), _VECTOR(1.0), _VECTOR(0.0))

    return generate


def _extreme(symbol: str) -> Generate:
    """As NumPy's minimum and maximum, it passes a NaN on."""

    def generate(builder: Any, a: Any, b: Any) -> Any:
        wins = builder.or_(builder.fcmp_ordered(symbol, a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(wins, a, b)

    return generate


for _name, _instruction in dict(add="fadd", sub="fsub", mul="fmul", truediv="fdiv").items():  # noqa: C408
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), 2, _arithmetic(_instruction))
for _name, _symbol in dict(lt="<", le="<=", gt=">", ge=">=").items():  # noqa: C408
    _define(getattr(operator, _name), 2, _comparison(_symbol))
for _function, _name in {abs: "fabs", np.sqrt: "sqrt", np.floor: "floor", np.rint: "rint"}.items():
    _define(_function, 1, _llvm(f"llvm.{_name}.v{LANES}f64"))
for _function, _name in {np.log: "log", np.arcsin: "asin", np.arccos: "acos"}.items():
    _define(_function, 1, _libm(_name))
for _function in (math.erf, math.erfc, np.log1p):
    _define(_function, 1, _libm(_function.__name__))
_define(np.arctan, 1, _libm("atan"))
_define(np.arctan2, 2, _libm("atan2"))
_define(np.float_power, 2, _libm("pow"))
_define(np.fmod, 2, _libm("fmod"))
_define(np.minimum, 2, _extreme("<"))
_define(np.maximum, 2, _extreme(">"))
_define(operator.neg, 1, lambda builder, x: builder.fneg(x))


def _intrinsic(result: Any, arity: int, generate: Generate) -> Any:
    def definition() -> Any:
        return result(*[lanes_type] * arity), lambda _, builder, __, args: generate(builder, *args)

    return intrinsic((lambda _, x: definition()) if arity == 1 else lambda _, x, y, z: definition())


def _total(builder: Any, x: Any) -> Any:
    width = LANES
    while width := width // 2:
        halves = (ir.VectorType(_INDEX, width)([*range(k, k + width)]) for k in (0, width))
        x = builder.fadd(*(builder.shuffle_vector(x, x, half) for half in halves))
    return builder.extract_element(x, _INDEX(0))


def _power_of_two(builder: Any, n: Any) -> Any:
    """Adding 2^52 leaves a whole number in the low bits, from where it moves into the exponent."""
    words = ir.VectorType(ir.IntType(64), LANES)
    biased = builder.bitcast(builder.fadd(n, _VECTOR(2.0**52 + 1023)), words)
    return builder.bitcast(builder.shl(biased, words(52)), _VECTOR)


def _where(builder: Any, test: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", test, _VECTOR(0.0)), a, b)


every: Callable[[float], Any] = _intrinsic(lanes_type, 1, lambda _, x: x)
"""The number in every lane."""
total: Callable[[Any], float] = _intrinsic(types.float64, 1, _total)
"""The sum of the lanes."""
where: Callable[[Any, Any, Any], Any] = _intrinsic(lanes_type, 3, _where)
"""In each lane the second argument if the first is not 0, and else the third."""
power_of_two: Callable[[Any], Any] = _intrinsic(lanes_type, 1, _power_of_two)
"""2^n, for whole numbers from -1022 to 1023."""
