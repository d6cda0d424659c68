"""The memory for neuron splitting. LANES domains are bounded at once, one in each SIMD lane.

A domain is the part of the box on which each unstable node's pre-activation lies in a given range.
An atom counts as one more unstable node, with the identity for its function: it is assumed by
giving it the upper bound 0.
"""

from __future__ import annotations

from reqward.native.memory import LANES, Floats, Ints, Record, Rows

GROUP = 4  # nodes whose pre-activations are computed together
FAR = 1e300  # in place of an infinite bound, so that 0 times it is 0

# A domain is a row that begins with these:
NUMBER = 0  # in a certificate's tree
CLAUSE = 1  # that it is to refute
OBJECTIVE = 2  # +-(k + 1), where +-z of the unstable node k is to be bounded from below
LOWER_BOUND = 3  # on the objective
SPLITS = 4  # that have led to it
NEWLY_SPLIT = 5  # whether its ranges have yet to be tightened to its last split
SPLIT_NODE = 6  # the unstable node to split next, or NOT_YET_BOUNDED, or STUCK if none would help
SPLIT_AT = 7
DOMAIN_HEAD = 8
# Then come the FIELDS of each unstable node: its range, and the parameters of `ascent`.
LOW, HIGH, ALPHA, BETA, FIELDS = range(5)
NOT_YET_BOUNDED, STUCK = -1, -2

# While it is bounded, each unstable node has STATE rows of lanes. After the FIELDS come its lower
# line and its upper, each (SLOPE + alpha SLOPE_BY_ALPHA) z + OFFSET + alpha OFFSET_BY_ALPHA. GAP is
# the line's distance from f at CANDIDATE_AT, which is where the node would be split.
SLOPE, OFFSET, SLOPE_BY_ALPHA, OFFSET_BY_ALPHA, GAP, LINE_ROWS = range(6)
LOWER_LINE, UPPER_LINE = FIELDS, FIELDS + LINE_ROWS
CANDIDATE_AT = UPPER_LINE + LINE_ROWS
IN_OBJECTIVE = CANDIDATE_AT + 1  # the coefficient of its pre-activation there: 1, -1 or 0
COEFFICIENT = CANDIDATE_AT + 2  # of its value, in the last backward pass
BETA_STEP = CANDIDATE_AT + 3
# AdaMax's first moment and infinity norm of each gradient.
ALPHA_MOMENT, ALPHA_NORM, BETA_MOMENT, BETA_NORM, STATE = range(BETA_STEP + 1, BETA_STEP + 6)

# Rows of `Tree.scratch`, after the GROUP that a matrix product fills. From HEADS on, each lane has
# a row for its domain's head.
THRESHOLDS, UNITS, BOUNDS, MARGINS, CHOSEN, HEADS = range(GROUP, GROUP + 6)
SCRATCH_ROWS = HEADS + LANES


class GroupedMatrix(Record):
    """For each GROUP of rows, the columns in which any has a weight, and GROUP weights for each."""

    group_at: Ints  # (groups + 1,): where each begins in `columns`
    columns: Ints
    weights: Floats  # (columns, GROUP)


class Tree(Record):
    """The nodes that matter on a box, in levels of whole groups, and a pool of open domains."""

    levels: int  # not counting the inputs
    unstable: int
    start: Ints  # per level
    forwards: GroupedMatrix
    backwards: GroupedMatrix  # the transpose
    # Per node.
    place: Ints  # among the unstable nodes, or -1 if its value is slope * z + offset
    slope: Floats
    offset: Floats
    bias: Floats
    scale: Floats  # as `NetworkMemory` has them
    term_sum: Floats
    # Per input.
    low: Floats
    high: Floats
    # Per unstable node.
    node: Ints
    neuron: Ints  # in `NetworkMemory`, or -1 for an atom, which is the identity
    width: Floats  # of its range on the whole box
    # Lanes.
    nu: Rows  # per node: the coefficient of its pre-activation
    values: Rows  # per node: at the minimiser of the relaxation
    mean: Rows  # per input: the mean of the minimisers, a candidate for a violation
    state: Rows  # (unstable, STATE)
    scratch: Rows  # (SCRATCH_ROWS,)
    # The pool: the domains `order[:height]` are open, and the last is taken first.
    domains: Floats
    order: Ints
    height: int
    capacity: int
    # For REFINE: the domain to start from, which takes the results, and the unstable nodes left.
    root: Floats
    jobs: Ints
    jobs_left: int
    limit: int  # domains for one bound
    # For a certificate: rows of (number, node, point, first child), and of (number, each nu).
    # REFINE writes one of each for a new bound, with the OBJECTIVE as its number.
    splits: Floats
    leaves: Floats
    split_count: int
    leaf_count: int
    log_size: int  # 0 if there is no log
    next_number: int
    bounded: int  # domains so far
    steps: int  # of ascent, for each domain
    retighten: int  # whether every split is followed by new bounds on all unstable nodes
