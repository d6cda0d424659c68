"""The memory that the compiled code works on."""

from __future__ import annotations

from reqward.native.memory import Floats, Ints, Record
from reqward.sets.layout import Curve
from reqward.verify.network.kernel.tree_layout import Tree

BLOCK = 8  # the rows of a dense level are padded to a multiple of this

# What to do.
BOUND, ATTACK, SEARCH, BRANCH, REFINE = range(5)
# Entries of `control`.
COMMAND, WORK, HEIGHT, SEED, NEXT_NODE, LOGGED, STALLED, CLIP, UNDEFINED, CONTROLS = range(10)
# Where interval arithmetic comes before the linear bounds.
NOWHERE, AT_ROOT, ON_EVERY_BOX = range(3)
# Entries of `best`, which its input follows: its loss, and the loss at which to report one.
LOSS, WANTED, POINT = range(3)
# A row of `stack` is these, then every neuron's lower bound, every upper bound, and for each
# clause whether it is still open. The inputs count as the first level's neurons.
NODE, FLAT_RUN, HEAD = range(3)

STACK_ROWS, LOG_ROWS = 400, 20_000


class Memory(Record):
    """A `Graph`, whose nodes are the neurons here, and a case. Level 0 is the input."""

    layers: int  # levels, not counting the input
    neurons: int
    atoms: int
    clauses: int
    row: int  # the length of a row of `stack`
    groups: int  # of the ball; 0 if there is none
    power: int  # of its norm
    intervals: int
    # Per level. A dense one reads `reads` neurons in a row; a sparse one has `reads` 0.
    start: Ints
    size: Ints
    first_read: Ints
    reads: Ints
    columns_at: Ints  # its matrix, by columns, in `weights`
    # Per neuron.
    level: Ints
    weight_at: Ints  # its row in `weights`
    terms: Ints  # the length of that row
    curve: Ints  # its function's place in `curves`
    twin: Ints
    bias: Floats
    scale: Floats  # the magnitude of the numbers that computing it handles
    total: Floats  # |w| . |h| + |b|, at most
    # The network's tables.
    curves: Curve
    weights: Floats
    sources: Ints  # of a sparse level's weights, which stand first
    margin: float  # for rounding, relative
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
    tree: Tree  # for BRANCH and REFINE
    # Scratch.
    live: Ints  # per level, the neurons that are not constantly 0 on the box
    live_count: Ints
    used_from: Ints  # per level: outside these neurons, `coefficients` are 0
    used_to: Ints
    picks: Ints
    known: Ints  # per atom: whether `atom_lines` is of this box
    factors: Floats
    lines: Floats  # per neuron: slope and offset of the lower line, then of the upper
    first_lines: Floats
    floor: Floats  # per neuron: the range of its value
    ceiling: Floats
    gap: Floats  # per neuron: the distance between its lines
    pull: Floats  # per neuron and input: how much the one depends on the other
    coefficients: Floats
    sums: Floats
    values: Floats
    atom_lines: Floats  # per atom: a lower bound that is linear in the input, and its constant
    atom_values: Floats
    mix: Floats  # per atom of a clause: its weight in the objective
    vectors: Floats  # 8 vectors, each as long as the input
    radii: Floats  # 7 vectors for the ball, each with two numbers per input
