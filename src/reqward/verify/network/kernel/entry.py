"""Where the network verifier's compiled code begins."""

from __future__ import annotations

from reqward.native.compiler import at, jit
from reqward.verify.network.kernel.attack import attack
from reqward.verify.network.kernel.bounds import bound_neurons
from reqward.verify.network.kernel.input_splitting import split_inputs
from reqward.verify.network.kernel.layout import (
    ATTACK,
    BOUND,
    COMMAND,
    HEAD,
    SPLIT_INPUTS,
    SPLIT_NEURONS,
    NetworkMemory,
)
from reqward.verify.network.kernel.neuron_splitting import refine, split_neurons


@jit
def enter(m: NetworkMemory) -> None:
    # Bounding and attacking use the box in the stack's bottom row.
    lower, upper = at(m.stack, HEAD), at(m.stack, HEAD + m.neurons)
    if m.control[COMMAND] == BOUND:
        bound_neurons(m, lower, upper, True)
    elif m.control[COMMAND] == ATTACK:
        attack(m, lower, upper)
    elif m.control[COMMAND] == SPLIT_INPUTS:
        split_inputs(m)
    elif m.control[COMMAND] == SPLIT_NEURONS:
        split_neurons(m, m.tree)
    else:
        refine(m, m.tree)
