"""Loads a compiled kernel, from the cache if it is there.

numba's own cache needs numba itself, which takes most of a second to start. Plain object code
loads in a few hundredths.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import subprocess
import sys
import threading
import warnings
from functools import cached_property
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from reqward import files

ENTRY = "reqward_kernel"
_PACKAGE = Path(__file__).parents[1]
_LOADING = threading.Lock()
_CHECKSUM_BYTES = 32  # a cached file is the SHA-256 of the object code, and then that code


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=3, jit=True)


class Kernel:
    """The function `enter` of a `module`, which takes one address. `sources` are the patterns,
    within this package, of all the files that it is compiled from."""

    def __init__(self, module: str, *sources: str) -> None:
        self._module, self._sources = module, (*sources, "native/*.py")

    def __call__(self, address: int) -> bool:
        """Run it, without the GIL. Return false if it raised an exception."""
        unused = (ctypes.c_void_p * 2)()  # numba's places for the result and the exception
        return not self.function(
            unused, ctypes.byref(unused, ctypes.sizeof(ctypes.c_void_p)), address
        )

    def load(self) -> None:
        """Compile or load it now, so that its first call is not charged with that time."""
        _ = self.function

    @cached_property
    def function(self) -> ctypes._CFunctionType:
        with _LOADING:
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(self.object_code()))
            engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
        function = signature(engine.get_function_address(ENTRY))
        function.engine = engine  # type: ignore[attr-defined]  # it owns the code
        return function

    def cache_file(self) -> Path:
        """Return a path named by the hash of the kernel's sources, the compiler and this CPU."""
        paths = sorted(path for pattern in self._sources for path in _PACKAGE.glob(pattern))
        features = llvm.get_host_cpu_features().flatten()
        host = repr((llvmlite.__version__, llvm.get_process_triple(), features)).encode()
        key = hashlib.sha256(b"".join(map(Path.read_bytes, paths)) + host).hexdigest()[:24]
        folder = os.environ.get("REQWARD_CACHE") or user_cache_path("reqward")
        return Path(folder, f"kernel-{key}.o")

    def object_code(self) -> bytes:
        path = self.cache_file()
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
                return stored[_CHECKSUM_BYTES:]
        code = self.compile()
        try:
            files.write(path, hashlib.sha256(code).digest() + code)
        except OSError as error:
            warnings.warn(
                f"the solver cannot be kept in {path.parent} ({error.strerror}), so every start "
                "compiles it again; set REQWARD_CACHE to a folder that can be written",
                stacklevel=1,
            )
        return code

    def compile(self) -> bytes:
        """Compile in a subprocess, since numba's settings are process-wide.

        NUMBA_OPT=0 stops numba from optimising each function again within every caller; `build`
        optimises the whole once.
        """
        print("Compiling a solver, once for this machine: about half a minute.", file=sys.stderr)
        others = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
        paths = os.pathsep.join([str(_PACKAGE.parent), *filter(None, sys.path)])
        return subprocess.run(
            [sys.executable, "-P", "-m", "reqward.native.build", self._module],
            env=others | {"NUMBA_OPT": "0", "PYTHONPATH": paths},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
