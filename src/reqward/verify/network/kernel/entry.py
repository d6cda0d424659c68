"""Where the network verifier's compiled code begins."""

from __future__ import annotations

from reqward.native import compiler
from reqward.native.memory import Ints
from reqward.verify.network.kernel.attack import attack
from reqward.verify.network.kernel.bounds import bound_root
from reqward.verify.network.kernel.layout import ATTACK, BOUND, COMMAND, HEAD
from reqward.verify.network.kernel.primitives import at, unpack
from reqward.verify.network.kernel.search import search


@compiler.jit
def enter(table: Ints) -> None:
    m = unpack(table)
    # Bounding and attacking use the box in the stack's bottom row.
    lower, upper = at(m.stack, HEAD), at(m.stack, HEAD + m.neurons)
    if m.control[COMMAND] == BOUND:
        bound_root(m, lower, upper)
    elif m.control[COMMAND] == ATTACK:
        attack(m, lower, upper)
    else:
        search(m)
