"""Compiles a module's `enter` to an object file that needs nothing but libm, on stdout."""

from __future__ import annotations

import importlib
import sys

import llvmlite.binding as llvm
from numba.core.dispatcher import Dispatcher

from reqward.native.load import ENTRY, target_machine


def object_code(function: Dispatcher) -> bytes:
    """Export the function as `ENTRY`, make all else internal, and optimise the whole module."""
    [compiled] = function.overloads.values()
    module, machine = llvm.parse_assembly(compiled.library.get_llvm_str()), target_machine()
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name == compiled.fndesc.llvm_func_name:
            symbol.name, symbol.linkage = ENTRY, "external"
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code(importlib.import_module(sys.argv[1]).enter))
