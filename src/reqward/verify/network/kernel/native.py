"""Loads the compiled kernel, from the cache if it is there.

numba's own cache needs numba itself, which takes most of a second to start. Plain object code
loads in a few hundredths.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from reqward import files

_ENTRY = "reqward_kernel"


def _machine() -> Any:
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=3, jit=True)


def cache_file() -> Path:
    """The name depends on the kernel's source, the compiler and this processor."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    host = (llvmlite.__version__, llvm.get_process_triple(), llvm.get_host_cpu_features().flatten())
    key = hashlib.sha256(b"".join(sources) + repr(host).encode()).hexdigest()[:24]
    return Path(os.environ.get("REQWARD_CACHE") or user_cache_path("reqward"), f"kernel-{key}.o")


def _object_code() -> bytes:
    path = cache_file()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    from reqward.verify.network.kernel.build import compile_kernel

    code = compile_kernel(_machine(), _ENTRY)
    try:
        files.write(path, hashlib.sha256(code).digest() + code)
    except OSError as error:
        warnings.warn(
            f"the solver cannot be kept in {path.parent} ({error.strerror}), so every start "
            "compiles it again; set REQWARD_CACHE to a folder that can be written",
            stacklevel=1,
        )
    return code


@cache
def kernel() -> Callable[[int], None]:
    """Return the kernel as a function of a `Memory` table's address. It releases the GIL."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code()))
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(_ENTRY))
    function.engine = engine  # type: ignore[attr-defined]  # it owns the code
    return function
