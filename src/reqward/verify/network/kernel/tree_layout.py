"""The memory for branching on neurons. LANES domains are bounded at once, one in each lane."""

from __future__ import annotations

from reqward.native.memory import Floats, Ints, Record, Rows

GROUP = 4  # nodes whose sums are gathered together
FAR = 1e300  # in place of an infinite bound, so that 0 times it is 0

# A domain is a row: these, and then for each bent node the four FIELDS, one after the other.
# OBJECTIVE is +-(1 + the bent node whose sum, times that sign, is bounded from below).
NUMBER, CLAUSE, OBJECTIVE, LEAST, HALVINGS, NEWLY_CUT, CHOICE, CUT, DOMAIN_HEAD = range(9)
LOW, HIGH, ALPHA, BETA, FIELDS = range(5)
UNBOUNDED, STUCK = -1, -2  # in place of a CHOICE of the node to cut

# Each bent node has STATE rows of lanes: the FIELDS, and these. A side's line is its SLOPE and
# OFFSET plus ALPHA times its TURN and SHIFT. SLACK is how far it lies from f at the CUT_AT.
SLOPE, OFFSET, TURN, SHIFT, SLACK, SIDE = range(6)
LOWER_LINE, UPPER_LINE = FIELDS, FIELDS + SIDE
CUT_AT, WANTED, COEFFICIENT, RATE = range(UPPER_LINE + SIDE, UPPER_LINE + SIDE + 4)
ALPHA_MEAN, ALPHA_SIZE, BETA_MEAN, BETA_SIZE, STATE = range(RATE + 1, RATE + 6)


class Matrix(Record):
    """For each GROUP of rows, the columns in which any has a weight, and GROUP weights for each."""

    group_at: Ints
    columns: Ints
    weights: Floats


class Tree(Record):
    """The nodes that matter on a box, in levels of whole groups, and a pool of open domains."""

    levels: int  # not counting the inputs
    bent: int
    start: Ints  # per level
    forwards: Matrix
    backwards: Matrix  # the transpose
    # Per node.
    place: Ints  # among the bent nodes, or -1 if its value is slope * z + offset
    slope: Floats
    offset: Floats
    bias: Floats
    scale: Floats  # as `Memory` has them
    total: Floats
    # Per input.
    low: Floats
    high: Floats
    # Per bent node.
    node: Ints
    neuron: Ints  # in `Memory`, or -1 for an atom, which is the identity
    width: Floats  # of its range on the whole box
    # Lanes.
    nu: Rows  # per node: the coefficient of its sum
    values: Rows
    mean: Rows  # per input: the mean of the points where the bounds were attained
    state: Rows
    lane: Rows  # scratch
    # The pool: the domains `order[:height]` are open, and the last is taken first.
    domains: Floats
    order: Ints
    height: int
    capacity: int
    # For REFINE: the domain to start from, which takes the results, and the bent nodes left.
    root: Floats
    jobs: Ints
    jobs_left: int
    limit: int  # domains for one bound
    # For a certificate: rows of (number, choice, cut, first child), and of (number, each nu).
    # REFINE writes one of each for a new bound, with the OBJECTIVE as its number.
    cuts: Floats
    leaves: Floats
    cut_count: int
    leaf_count: int
    log_size: int  # 0 if there is no log
    next_number: int
    bounded: int  # domains so far
    steps: int  # of ascent, for each domain
    retighten: int  # whether every cut is followed by new bounds on all bent nodes
