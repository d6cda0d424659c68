"""Compiles annotated functions on numbers, `Lanes`, pointers and records."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numba
from llvmlite import ir
from numba import types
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

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_ADDRESS = ir.IntType(8).as_pointer()
_PLAIN = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.void}


class _RecordType(types.Type):  # type: ignore[misc]
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(record.__name__)


def numba_type(hint: Any) -> Any:
    if get_origin(hint) is Pointer:
        return types.CPointer(numba_type(*get_args(hint)))
    if get_origin(hint) is tuple:
        return types.Tuple([*map(numba_type, get_args(hint))])
    return lanes_type if hint is Lanes else _PLAIN.get(hint) or _RecordType(hint)


def jit(function: F) -> F:
    """Compile it now, for the types that it is annotated with. What it calls stands above it."""
    *arguments, result = map(numba_type, get_type_hints(function).values())
    compiled: F = numba.njit(result(*arguments), **OPTIONS)(function)
    return compiled


@register_model(_RecordType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _ADDRESS)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, kind: _RecordType, field: str) -> Any:
        hints = fields(kind.record)
        return numba_type(hints[field]) if field in hints else None


def _place(context: Any, builder: Any, kind: _RecordType, address: Any, field: str) -> Any:
    hints = fields(kind.record)
    place = builder.gep(address, [ir.IntType(64)(WORD * [*hints].index(field))])
    return builder.bitcast(place, context.get_value_type(numba_type(hints[field])).as_pointer())


@lower_getattr_generic(_RecordType)
def _get(context: Any, builder: Any, kind: _RecordType, address: Any, field: str) -> Any:
    return builder.load(_place(context, builder, kind, address, field))


@lower_setattr_generic(_RecordType)
def _set(context: Any, builder: Any, signature: Any, args: Any, field: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, numba_type(fields(kind.record)[field]))
    builder.store(value, _place(context, builder, kind, args[0], field))


@lower_builtin(operator.is_, _RecordType, _RecordType)
def _same(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.icmp_unsigned("==", *args)


@type_callable(bool)
def _truth(_: Any) -> Any:
    return lambda x: types.boolean if isinstance(x, _RecordType | types.CPointer) else None


@lower_builtin(bool, _RecordType)
@lower_builtin(bool, types.CPointer)
def _is_not_null(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.icmp_unsigned("!=", args[0], args[0].type(None))


def _at(_: Any, pointer: Any, offset: Any) -> Any:
    """Move a pointer on by so many values, or a record's address by so many records."""
    size = WORD * len(fields(pointer.record)) if isinstance(pointer, _RecordType) else 1

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [builder.mul(args[1], args[1].type(size))])

    return pointer(pointer, types.int64), generate


at: Callable[[T, int], T] = intrinsic(_at)


def viewing(hint: type[T]) -> Callable[[Any], T]:
    """Return a compiled function that takes any address, or a number, as one of this type."""
    kind = numba_type(hint)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.inttoptr if isinstance(args[0].type, ir.IntType) else builder.bitcast
        return convert(args[0], context.get_value_type(kind))

    view: Callable[[Any], T] = intrinsic(lambda _, address: (kind(address), generate))
    return view


def _admit_callees(function: Callable[..., Any]) -> None:
    """Let compiled code call the plain functions of its own module that this one calls."""
    named = inspect.getclosurevars(function)
    for callee in (*named.nonlocals.values(), *named.globals.values()):
        if inspect.isfunction(callee) and callee.__module__ == function.__module__:
            _admit(callee)


@cache
def _admit(function: Callable[..., Any]) -> None:
    _admit_callees(function)
    register_jitable(**OPTIONS)(function)


def switch(cases: Sequence[Callable[..., Any]], *hints: Any) -> Callable[..., Any]:
    """Return a compiled function of a number and a tuple of arguments, which calls that case.
    `hints` are the types of the arguments, then of the result. Any other number stops the
    process, since no result would be safe."""
    *arguments, result = map(numba_type, hints)
    signature = result(*arguments)
    for case in cases:
        _admit_callees(case)
    functions = [numba.njit(signature, **OPTIONS)(case) for case in cases]

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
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


_TRAP = ir.FunctionType(ir.VoidType(), [])
