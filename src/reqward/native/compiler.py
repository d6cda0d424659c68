"""Compiles annotated functions on numbers, `Lanes`, pointers and records."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from reqward.native.lanes import lanes_type
from reqward.native.memory import WORD, Lanes, Pointer, fields

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")
Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_ADDRESS = ir.IntType(8).as_pointer()
_TRAP = ir.FunctionType(ir.VoidType(), [])
_PLAIN: dict[object, types.Type] = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    type(None): types.void,
}


class _RecordType(types.Type):  # type: ignore[misc]
    """numba's type for a `Record`, whose value is the record's address."""

    def __init__(self, record: type) -> None:
        self.record = record
        super().__init__(record.__name__)


def numba_type(hint: object) -> types.Type:
    if get_origin(hint) is Pointer:
        return types.CPointer(numba_type(*get_args(hint)))
    if get_origin(hint) is tuple:
        return types.Tuple([*map(numba_type, get_args(hint))])
    return lanes_type if hint is Lanes else _PLAIN.get(hint) or _RecordType(cast(type, hint))


def jit(function: F) -> F:
    """Compile the function now, for its annotated types. Its callees must be defined above it."""
    *arguments, result = map(numba_type, get_type_hints(function).values())
    compiled: F = numba.njit(result(*arguments), **OPTIONS)(function)
    return compiled


@register_model(_RecordType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, _ADDRESS)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, kind: _RecordType, field: str) -> types.Type | None:
        hints = fields(kind.record)
        return numba_type(hints[field]) if field in hints else None


def _field_address(
    context: BaseContext, builder: ir.IRBuilder, kind: _RecordType, address: ir.Value, field: str
) -> ir.Value:
    hints = fields(kind.record)
    place = builder.gep(address, [ir.IntType(64)(WORD * [*hints].index(field))])
    return builder.bitcast(place, context.get_value_type(numba_type(hints[field])).as_pointer())


@lower_getattr_generic(_RecordType)
def _get_field(
    context: BaseContext, builder: ir.IRBuilder, kind: _RecordType, address: ir.Value, field: str
) -> ir.Value:
    return builder.load(_field_address(context, builder, kind, address, field))


@lower_setattr_generic(_RecordType)
def _set_field(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: Sequence[ir.Value],
    field: str,
) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, numba_type(fields(kind.record)[field]))
    builder.store(value, _field_address(context, builder, kind, args[0], field))


@lower_builtin(operator.is_, _RecordType, _RecordType)
def _is_same_record(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    return builder.icmp_unsigned("==", *args)


@type_callable(bool)
def _truth(_: Context) -> Callable[[types.Type], types.Type | None]:
    return lambda x: types.boolean if isinstance(x, _RecordType | types.CPointer) else None


@lower_builtin(bool, _RecordType)
@lower_builtin(bool, types.CPointer)
def _is_not_null(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    return builder.icmp_unsigned("!=", args[0], args[0].type(None))


def _at(_: Context, pointer: types.Type, offset: types.Type) -> tuple[Signature, Lowering]:
    """Pointer arithmetic: advance a pointer by `offset` values, or a record by `offset` records."""
    size = WORD * len(fields(pointer.record)) if isinstance(pointer, _RecordType) else 1

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.gep(args[0], [builder.mul(args[1], args[1].type(size))])

    return pointer(pointer, types.int64), generate


at: Callable[[T, int], T] = intrinsic(_at)


def viewing(hint: type[T]) -> Callable[[object], T]:
    """Return a compiled cast from any address, or an integer, to the type `hint`."""
    kind = numba_type(hint)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        convert = builder.inttoptr if isinstance(args[0].type, ir.IntType) else builder.bitcast
        return convert(args[0], context.get_value_type(kind))

    view: Callable[[object], T] = intrinsic(lambda _, address: (kind(address), generate))
    return view


def _register_callees(function: Callable[..., object]) -> None:
    """Let compiled code call the plain functions of its own module that this one calls."""
    named = inspect.getclosurevars(function)
    for callee in (*named.nonlocals.values(), *named.globals.values()):
        if inspect.isfunction(callee) and callee.__module__ == function.__module__:
            _register(callee)


@cache
def _register(function: Callable[..., object]) -> None:
    _register_callees(function)
    register_jitable(**OPTIONS)(function)


def switch(cases: Sequence[Callable[..., object]], *hints: object) -> Callable[..., Any]:
    """Return a compiled jump table: `f(i, args)` calls `cases[i](*args)`.

    `hints` are the types of the arguments, then of the result. An index out of range traps, since
    no result would be safe.
    """
    *arguments, result = map(numba_type, hints)
    signature = result(*arguments)
    for case in cases:
        _register_callees(case)
    functions = [numba.njit(signature, **OPTIONS)(case) for case in cases]

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        unknown, end = builder.append_basic_block(), builder.append_basic_block()
        branches = builder.switch(args[0], unknown)
        with builder.goto_block(unknown):
            builder.call(builder.module.declare_intrinsic("llvm.trap", fnty=_TRAP), [])
            builder.unreachable()
        with builder.goto_block(end):
            chosen = builder.phi(context.get_value_type(result))
        for number, function in enumerate(functions):
            branches.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            value = context.get_function(numba.typeof(function), signature)(builder, values)
            chosen.add_incoming(value, builder.block)
            builder.branch(end)
        builder.position_at_end(end)
        return chosen

    whole = result(types.int64, types.Tuple(arguments))
    compiled: Callable[..., Any] = intrinsic(lambda _, number, args: (whole, generate))
    return compiled
