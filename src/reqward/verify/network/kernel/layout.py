"""The memory that the compiled code works on."""

from __future__ import annotations

from reqward.native.memory import Floats, Ints, Record
from reqward.sets.layout import CurveRecord
from reqward.verify.network.kernel.tree_layout import Tree

BLOCK = 8  # the rows of a dense level are padded to a multiple of this
LINE = 2  # numbers of a line: its slope, then its offset
RELAXATION = 2 * LINE  # numbers of a neuron's relaxation: its lower line, then its upper

# Rounding; see `bounds`.
HEADROOM = 4  # on a neuron's magnitude: its line brings several such terms, and is itself rounded
UNDERFLOW = 1e-300  # added to a rounding margin to cover underflow, and to a divisor that may be 0
NEAR_MISS = 3  # a bound within so many rounding margins of a proof is left to a linear program

# Commands.
BOUND, ATTACK, SPLIT_INPUTS, SPLIT_NEURONS, REFINE = range(5)

# Entries of `control`.
COMMAND = 0
WORK = 1  # what is left of the time slice, in multiplications by a dense level's weights, roughly
HEIGHT = 2  # of the stack of open boxes
SEED = 3  # the state of the attack's random generator
NEXT_NODE = 4  # the number that the next box gets in a certificate's tree
LOGGED = 5  # rows of `log` in use
STALLED = 6  # whether the top box or domain needs a linear program
CLIP = 7  # whether a box may be shrunk to the part that can hold a violation
UNDEFINED = 8  # a neuron whose function may be outside its domain on the box, or 0
CONTROLS = 9

# Values of `intervals`: where interval arithmetic comes before the linear bounds.
NOWHERE, AT_ROOT, ON_EVERY_BOX = range(3)

# Entries of `best`: the least loss so far, the loss at which to report it, and then its input.
LOSS, TARGET_LOSS, POINT = range(3)

# A row of `stack` is a box: its number in the tree, and how many splits in a row have met only
# stable neurons. From HEAD on follow every neuron's lower bound, every upper bound, and for each
# clause whether it is still open. The inputs count as the neurons of level 0.
NODE, LINEAR_SPLITS, HEAD = range(3)
STACK_ROWS, LOG_ROWS = 400, 20_000
LOG_ENTRY = 4  # numbers that record a split: node, axis or neuron, point, first child

# Rows of `vectors`, in input splitting,
SCORES, CANDIDATE, HULL_LOW, COMBINED, MINIMISER, HULL_HIGH, PART_LOW, PART_HIGH, VECTORS = range(9)
# and in an attack.
SAMPLE, BEST_SAMPLE, MOMENTUM, VERTEX = range(4)
BALL_VECTORS = 7  # rows of `ball_vectors`


class NetworkMemory(Record):
    """A `Graph`, whose nodes are the neurons here, and a `Case`. Level 0 is the input."""

    levels: int  # not counting the input
    neurons: int
    atoms: int
    clauses: int
    row: int  # the length of a row of `stack`
    groups: int  # of the ball; 0 if there is none
    power: int  # of its norm
    intervals: int  # NOWHERE, AT_ROOT or ON_EVERY_BOX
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
    twin: Ints  # see `graph.Level`; -1 if it has none
    bias: Floats
    scale: Floats  # the magnitude of the terms that a coefficient of 1 on its value brings
    term_sum: Floats  # an upper bound on |w| . |h| + |b|
    # The network's tables.
    curves: CurveRecord
    weights: Floats
    sources: Ints  # of a sparse level's weights, which stand first
    roundoff: float  # the rounding error of any sum, relative to its terms' magnitudes
    # The violation: any clause, each a list of atoms a . [input, output] - b <= 0.
    atom_rows: Floats  # a: (atoms, inputs + outputs)
    atom_bounds: Floats  # b: (atoms,)
    clause_start: Ints  # (clauses + 1,): where each begins in `clause_atoms`
    clause_atoms: Ints
    # The `Ball` that inputs must also lie in, each (inputs, 2): the lower face, then the upper.
    edge: Floats
    rate: Floats
    group: Ints
    radius: Floats  # one number
    # State.
    stop: Ints  # one number, which another thread sets when time is up
    control: Ints
    best: Floats
    stack: Floats  # (STACK_ROWS, row)
    log: Floats  # (LOG_ROWS, LOG_ENTRY)
    tree: Tree  # for SPLIT_NEURONS and REFINE
    # Scratch.
    live: Ints  # per level, the neurons that are not constantly 0 on the box
    live_count: Ints
    used_from: Ints  # per level: outside these neurons, `coefficients` are 0
    used_to: Ints
    picks: Ints  # the rows of a matrix that a product takes, each times one of `factors`
    atom_bounded: Ints  # per atom: whether its row of `atom_lines` is of this box
    factors: Floats
    relaxation: Floats  # (neurons, RELAXATION)
    initial_relaxation: Floats  # the same, before any clause has optimised its slopes
    value_low: Floats  # per neuron: the range of its value
    value_high: Floats
    gap: Floats  # per neuron: how loose its relaxation is; 0 if it is stable
    sensitivity: Floats  # (neurons, inputs): |coefficients| of the neuron's linear bounds
    coefficients: Floats  # per neuron: of its value, in the linear bound under way
    pre_activations: Floats  # per neuron, at the point of the last forward pass
    values: Floats
    atom_lines: Floats  # (atoms, inputs + 1): a linear lower bound on each, the constant last
    atom_values: Floats  # per atom: a . [input, output] - b at the last point tried
    multipliers: Floats  # per atom of a clause: its weight in the objective
    vectors: Floats  # (VECTORS, inputs)
    ball_vectors: Floats  # (BALL_VECTORS, 2 * inputs)
