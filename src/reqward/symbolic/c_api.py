"""The parts of CLIPS's C API that clipspy does not wrap.

clipspy has no public way to remove a built-in function, to halt a running engine, to read its
memory use, or to see its stack. This file alone uses clipspy's private `_clips` and `_env`, and
pyproject.toml bounds clipspy's version for it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import clips
from clips import _clips

_ffi, _lib = _clips.ffi, _clips.lib
_LIBRARY = ctypes.CDLL(_clips.__file__)
_LIBRARY.MemUsed.restype = ctypes.c_longlong
_SIGNATURE = "void(Environment *, UDFContext *, UDFValue *)"

Pointer = Any  # cffi's, which has no types


def _address(pointer: Pointer) -> int:
    return int(_ffi.cast("uintptr_t", pointer))


class ClipsHandle:
    """The C side of one `clips.Environment`.

    An exception, such as that of Ctrl-C, cannot pass through C. One that a function defined here
    raises halts the engine, and waits in `raised`.
    """

    def __init__(self, environment: clips.Environment) -> None:
        self._engine = ctypes.c_void_p(_address(environment._env))
        self._callbacks: list[Pointer] = []  # kept alive, since CLIPS points to them
        self.raised: BaseException | None = None

    def memory_used(self) -> int:
        """In bytes."""
        return int(_LIBRARY.MemUsed(self._engine))

    def halt(self) -> None:
        """Halt it as an error does, so that CLIPS names each construct that was under way."""
        _LIBRARY.SetEvaluationError(self._engine, True)

    def remove(self, name: str) -> None:
        _LIBRARY.RemoveUDF(self._engine, name.encode())

    def define_builtin(self, name: str, symbol: str) -> None:
        """Define `(name TEXT)` as CLIPS's own C function `symbol`."""
        self._define(name, 1, _LIBRARY[symbol])

    def define_probe(self, name: str, probe: Callable[[int], None]) -> None:
        """Define `(name)`, which calls `probe` with an address on CLIPS's stack."""
        self._define(name, 0, self._callback(lambda _engine, context, _: probe(_address(context))))

    def define_filter(
        self, name: str, probe: Callable[[int], None], convert: Callable[[str], str]
    ) -> None:
        """Define `(name TEXT)`, which calls `probe` likewise and returns `convert(TEXT)`."""

        def function(engine: Pointer, context: Pointer, result: Pointer) -> None:
            probe(_address(context))
            if _lib.UDFFirstArgument(context, _lib.SYMBOL_BIT | _lib.STRING_BIT, result):
                text = convert(_ffi.string(result.lexemeValue.contents).decode())
                result.lexemeValue = _lib.CreateString(engine, text.encode())

        self._define(name, 1, self._callback(function))

    def _define(self, name: str, count: int, function: object) -> None:
        """Add a C function that takes `count` strings or symbols, and may return anything."""
        _LIBRARY.AddUDF(self._engine, name.encode(), b"*", count, count, b"sy", function, b"", None)

    def _callback(self, function: Callable[[Pointer, Pointer, Pointer], None]) -> ctypes.c_void_p:
        def defer(_kind: type, error: BaseException, _traceback: object) -> None:
            self.raised = error
            self.halt()

        self._callbacks.append(callback := _ffi.callback(_SIGNATURE, function, onerror=defer))
        return ctypes.c_void_p(_address(callback))
