"""The records of affine arithmetic."""

from __future__ import annotations

from typing import TypeAlias

from reqward.expr.functions import ROWS
from reqward.native.memory import Floats, Ints, Pointer, Record, Rows

MARGIN = 1e-13
"""Outward margin of each operation, relative to its operands: about 900 roundings of float64."""
ROUNDING = 2.3e-16  # of one operation, for sums of so many terms that the margin is too small
TINY = 1e-290  # covers underflow

# The curves that the rules themselves use. They stand first in every table of curves.
RECIPROCAL, RECTIFIER, ARCTANGENT, EXPONENTIAL, LOGARITHM, SQUARE = range(6)
IDENTITY = -1  # in place of a row, for a neuron that has no function
SATURATION, POWER = ROWS["saturation"], ROWS["power"]
CASE_DEPTH = 3  # the most switches that one step takes case by case


class Curve(Record):
    """A row of `expr.functions`, its parameters, and the facts about it."""

    row: int
    parameter: float
    low: float
    high: float
    leak: float
    monotone: int
    exact: int
    periodic: int
    underflows: int
    searched: int
    least: float
    most: float


class Rounding(Record):
    """float32 moves a neuron's sum z by at most of_terms (|w| . |x| + |b|) + of_sum |z|, and then
    its value h by relative |h| + of_argument |z| + absolute."""

    of_terms: float
    of_sum: float
    relative: float
    of_argument: float
    absolute: float


class Layers(Record):
    """A network. `weights` has each layer's matrix, by rows, and then its biases."""

    count: int
    sizes: Ints  # of the input, and of each layer
    weights: Floats
    neurons: Curve  # of every layer, in order
    rounding: Rounding  # likewise, or null for exact arithmetic
    # Neuron j reads only columns[starts[j]:starts[j + 1]], in a layer that is `sparse`.
    sparse: Ints
    starts: Ints
    columns: Ints
    traced: int  # the inputs are so few that it pays to find the neurons' terms from theirs


class Form(Record):
    """centre + sum_i terms[i] e_i, give or take `slack`, where each symbol e_i is in [-1, 1].

    The value also lies in [low, high], which is tighter at a saturation and exact at its limits.
    NaN means that nothing is known: it spreads, and no comparison with it is ever sure.
    A condition is a form that is 1 or 0, or may be either.
    """

    centre: float
    slack: float
    low: float
    high: float
    spread: float  # sum_i |terms[i]|
    rows: int  # of `terms`; later symbols have the coefficient 0
    terms: Rows
    guard: Form  # of an open condition: at least 0 where it holds, and else at most 0
    low_by_terms: int  # whether the terms gave this bound, and not interval arithmetic
    high_by_terms: int
    # The derivative of a loss by each part.
    d_centre: float
    d_slack: float
    d_low: float
    d_high: float
    d_spread: float
    d_terms: Rows


Forms: TypeAlias = Pointer[Form]

# The kinds of `Node`.
LINEAR, BOUNDED, SPAN, PRODUCT, CURVE, LEAN, FOLD, LAYER, REDUCTION = range(9)


class Node(Record):
    """How z = a x + b y + c, give or take an error, came about: one entry of the tape."""

    kind: int
    previous: Node
    z: Form
    x: Form
    y: Form
    a: float
    b: float
    symbol: int  # that holds the error, or -1 if the slack does
    error: float
    source: int  # as `Space` had it
    first: int  # of a fold, the first symbol folded
    low_from: Form  # the forms that gave z's interval
    high_from: Form
    curve: Curve
    # Where f(x) - a x is least and greatest, and where f(x) is.
    below_at: float
    above_at: float
    least_at: float
    most_at: float


class LayerNode(Record):
    kind: int
    previous: Node
    inputs: Forms
    outputs: Forms
    size: int  # of the input
    count: int
    weights: Floats
    offset: int  # of those, among the network's


class ReductionNode(Record):
    """See `sets.reduction` for what the parts mean."""

    kind: int
    previous: Node
    inputs: Forms
    outputs: Forms
    count: int
    order: Ints  # of the symbols: those that are kept, then those that are boxed
    kept: int
    boxed: int
    scales: Floats
    lengths: Floats
    matrix: Rows
    width: int


class Case(Record):
    """A switch that is taken as on (1), so that its guard is at least 0, or as off (-1)."""

    switch: int
    side: int
    level: float  # the stair of a `floor`: both its cases must take the same
    guard: Form  # once it has been met, and until the sets have been narrowed to it


class Space(Record):
    """Where forms live. Memory is handed out upwards from `top`, and released by lowering that."""

    top: int
    end: int
    curves: Curve
    used: int  # symbols
    paired: int  # the first symbols, whose products are symbols too; 0 for plain forms
    lumping: int  # errors join the slack and get no symbol, which is quicker
    taping: int
    tape: Node  # the latest
    error: float  # that the latest operation added
    source: int  # the register that is being computed
    shares: Floats  # (source): how much of the loss its errors are; or null
    true: Form
    false: Form
    # Switches: the points at which an evaluation jumps, so that it can be repeated case by case.
    switch: int  # the number of the one being evaluated, or -1 where cases may not be taken
    open: int  # the first that was open, or -1
    open_level: float
    cases: Case
    depth: int  # how many cases are taken
