"""Where the network verifier's compiled code begins."""

from __future__ import annotations

from reqward.native.compiler import at, jit
from reqward.verify.network.kernel.attack import attack
from reqward.verify.network.kernel.bounds import bound_neurons
from reqward.verify.network.kernel.branching import branch, refine
from reqward.verify.network.kernel.layout import (
    ATTACK,
    BOUND,
    BRANCH,
    COMMAND,
    HEAD,
    SEARCH,
    Memory,
)
from reqward.verify.network.kernel.search import search


@jit
def enter(m: Memory) -> None:
    # Bounding and attacking use the box in the stack's bottom row.
    lower, upper = at(m.stack, HEAD), at(m.stack, HEAD + m.neurons)
    if m.control[COMMAND] == BOUND:
        bound_neurons(m, lower, upper, True)
    elif m.control[COMMAND] == ATTACK:
        attack(m, lower, upper)
    elif m.control[COMMAND] == SEARCH:
        search(m)
    elif m.control[COMMAND] == BRANCH:
        branch(m, m.tree)
    else:
        refine(m, m.tree)
