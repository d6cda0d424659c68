"""The memory that the compiled code works on."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

# Arrays here, and pointers to them in the compiled code.
Floats: TypeAlias = Any
Ints: TypeAlias = Any

LANES = 4  # every layer is padded to a multiple of this

# What to do.
BOUND, ATTACK, SEARCH = range(3)
# Entries of `control`.
COMMAND, WORK, HEIGHT, SEED, NEXT_NODE, LOGGED, STALLED, CLIP, CONTROLS = range(9)
# Entries of `best`, which its input follows: its loss, and the loss at which to report one.
LOSS, WANTED, POINT = range(3)
# A row of `stack` is these, then every neuron's lower bound, every upper bound, and for each
# clause whether it is still open. The inputs count as the first layer's neurons.
NODE, FLAT_RUN, HEAD = range(3)

STACK_ROWS, LOG_ROWS = 400, 20_000


class Memory(NamedTuple):
    """Layer 0 is the input. "Per neuron" arrays are indexed from start[layer]."""

    layers: int  # not counting the input
    neurons: int  # padded
    atoms: int
    clauses: int
    row: int  # the length of a row of `stack`
    groups: int  # of the ball; 0 if there is none
    power: int  # of its norm
    # The network.
    start: Ints
    size: Ints
    weight_at: Ints  # per neuron: its row in `weights`
    column_at: Ints  # per neuron: its column, the weights that leave it, in `columns`
    kind: Ints
    weights: Floats
    columns: Floats
    bias: Floats
    low: Floats  # a piecewise-linear neuron is the identity on [low, high]
    high: Floats
    leak: Floats
    scale: Floats  # per neuron: the magnitude of the numbers that computing it handles
    margin: Floats  # one number: the relative rounding margin
    # The violation: any clause, each a list of atoms a . [input, output] - b <= 0.
    atom_rows: Floats
    atom_bounds: Floats
    clause_start: Ints
    clause_atoms: Ints
    # The ball that inputs must also lie in: per input, its lower wall and its upper.
    edge: Floats
    rate: Floats
    group: Ints
    radius: Floats  # one number
    # State.
    stop: Ints  # one number, which another thread sets when time is up
    control: Ints
    best: Floats
    stack: Floats
    log: Floats  # for each split: node, axis, point, first child
    # Scratch.
    live: Ints  # per layer, the neurons that are not constantly 0 on the box
    live_count: Ints
    picks: Ints
    known: Ints  # per atom: whether `atom_lines` is of this box
    factors: Floats
    lines: Floats  # per neuron: slope and offset of the lower line, then of the upper
    first_lines: Floats
    gap: Floats  # per neuron: the distance between its lines
    pull: Floats  # per neuron and input: how much the one depends on the other
    coefficients: Floats
    sums: Floats
    values: Floats
    atom_lines: Floats  # per atom: a lower bound that is linear in the input, and its constant
    atom_values: Floats
    mix: Floats  # per atom of a clause: its weight in the objective
    vectors: Floats  # 8 vectors, each as long as the padded input
    radii: Floats  # 7 vectors for the ball, each with two numbers per input
