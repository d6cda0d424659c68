"""Compiles the kernel, through numba, to an object file that needs nothing but libm."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types

from reqward.verify.network.kernel.attack import attack
from reqward.verify.network.kernel.bounds import bound_root
from reqward.verify.network.kernel.layout import ATTACK, BOUND, COMMAND, HEAD
from reqward.verify.network.kernel.primitives import at, unpack
from reqward.verify.network.kernel.search import search


def _enter(table: Any) -> None:
    m = unpack(table)
    # Bounding and attacking use the box in the stack's bottom row.
    lower, upper = at(m.stack, HEAD), at(m.stack, HEAD + m.neurons)
    if m.control[COMMAND] == BOUND:
        bound_root(m, lower, upper)
    elif m.control[COMMAND] == ATTACK:
        attack(m, lower, upper)
    else:
        search(m)


def compile_kernel(machine: Any, entry: str) -> bytes:
    """Return machine code in which `entry` takes the address of a `Memory`."""
    function = numba.cfunc(types.void(types.CPointer(types.int64)), error_model="numpy")(_enter)
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = entry
    # numba's wrapper refers to Python and to numba's runtime in order to report exceptions.
    # The kernel raises none, so those references become traps.
    stubs: list[str] = []
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.is_declaration and symbol.name.startswith(("numba_", "NRT_", "Py", "_Py")):
            symbol.name = f"reqward_trap_{len(stubs)}"
            stubs.append(f"define void @{symbol.name}() {{ call void @llvm.trap() unreachable }}")
    traps = llvm.parse_assembly("\n".join(["declare void @llvm.trap()", *stubs]))
    traps.triple, traps.data_layout = module.triple, module.data_layout
    module.link_in(traps)
    return bytes(machine.emit_object(module))
