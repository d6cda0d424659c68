"""The records of affine arithmetic (Stolfi and de Figueiredo, 1997).

A symbol is a noise symbol e_i in [-1, 1]. Several forms over the same symbols are a zonotope, whose
i-th generator is the vector of their coefficients of e_i.
"""

from __future__ import annotations

from typing import TypeAlias

from reqward.expr.functions import ROWS
from reqward.native.memory import Floats, Ints, Pointer, Record, Rows

MARGIN = 1e-13
"""Outward margin of each operation, relative to its operands: about 900 roundings of float64."""
ROUNDING = 2.3e-16  # above 2^-52; the margin per term of a sum for which MARGIN is too small
TINY = 1e-290  # an absolute margin, which covers underflow
MIN_DIVISOR = 1e-150  # the floor on a width that is divided by; its square is still normal

# The curves that the rules themselves use. They stand first in every table of curves.
RECIPROCAL, RECTIFIER, ARCTANGENT, EXPONENTIAL, LOGARITHM, SQUARE = range(6)
IDENTITY = -1  # in place of a row, for a neuron that has no function
SATURATION, POWER = ROWS["saturation"], ROWS["power"]
CASE_DEPTH = 3  # the most switches that one step takes case by case


class CurveRecord(Record):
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
    """Bounds on float32's errors in a neuron with pre-activation z = w . x + b and value h:

    |error of z| <= of_terms (|w| . |x| + |b|) + of_sum |z|,
    |error of h| <= relative |h| + of_argument |z| + absolute.
    """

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
    neurons: CurveRecord  # of every layer, in order
    rounding: Rounding  # likewise, or null for exact arithmetic
    # Neuron j reads only columns[starts[j]:starts[j + 1]], in a layer that is `sparse`.
    sparse: Ints
    starts: Ints
    columns: Ints
    traced: int  # the inputs are so few that `network._terms_by_gain` is quicker than W x


class AffineForm(Record):
    """x = centre + sum_i terms[i] e_i + d, where each e_i is in [-1, 1] and |d| <= slack.

    x also lies in [low, high], which is tighter at a saturation and exact at its limits. A form
    that is NaN is "lost": nothing is known of it, NaN propagates, and no comparison with it is
    decided. A condition is a form that is 1 or 0, or "open" if it may be either.
    """

    centre: float
    slack: float
    low: float
    high: float
    spread: float  # sum_i |terms[i]|
    rows: int  # of LANES coefficients each; later symbols have the coefficient 0
    terms: Rows
    guard: AffineForm  # of an open condition: at least 0 where it holds, and else at most 0
    low_by_terms: int  # whether the terms gave this bound, and not interval arithmetic
    high_by_terms: int
    # Adjoints: the derivative of a loss with respect to each field.
    d_centre: float
    d_slack: float
    d_low: float
    d_high: float
    d_spread: float
    d_terms: Rows


Forms: TypeAlias = Pointer[AffineForm]

# The kinds of `TapeEntry`.
LINEAR, BOUNDED, SPAN, PRODUCT, CURVE, SLOPED, CONDENSE, LAYER, REDUCTION = range(9)


class TapeEntry(Record):
    """An operation z = a x + b y + c +- error, recorded for reverse-mode differentiation."""

    kind: int
    previous: TapeEntry
    z: AffineForm
    x: AffineForm
    y: AffineForm
    a: float
    b: float
    symbol: int  # that holds the error, or -1 if the slack does
    error: float
    source: int  # the register that was being computed
    first: int  # of a condensation, the first symbol that it replaces
    low_from: AffineForm  # the forms that gave z's interval
    high_from: AffineForm
    curve: CurveRecord
    # Where f(x) - a x is least and greatest, and where f(x) is.
    below_at: float
    above_at: float
    least_at: float
    most_at: float


class LayerEntry(Record):
    """An affine layer on the tape, from `size` inputs to `count` pre-activations."""

    kind: int
    previous: TapeEntry
    inputs: Forms
    outputs: Forms
    size: int
    count: int
    weights: Floats
    offset: int  # of this layer's weights, among the network's


class ReductionEntry(Record):
    """An order reduction on the tape. `sets.reduction` defines the matrices."""

    kind: int
    previous: TapeEntry
    inputs: Forms
    outputs: Forms
    count: int
    order: Ints  # of the symbols: those that are kept, then those that are boxed
    kept: int
    boxed: int
    scales: Floats  # (form): its radius
    lengths: Floats  # (axis): sum_j |A_kj|
    matrix: Rows  # (axis, width): [A, V]
    width: int


class SwitchCase(Record):
    """A switch that is taken as on (1), so that its guard is at least 0, or as off (-1)."""

    switch: int
    side: int
    level: float  # the integer at which a `floor` is split; both its cases must use the same
    guard: AffineForm  # set when the switch is evaluated, and cleared when sets are narrowed to it


class Space(Record):
    """The arena in which forms live, and the state of the arithmetic. Memory is allocated upwards
    from `top`, and released by lowering that."""

    top: int
    end: int
    curves: CurveRecord
    used: int  # how many symbols there are
    paired: int  # how many leading symbols have their products as symbols; see `second_order`
    lumping: int  # errors join the slack and get no symbol, which is quicker
    taping: int  # operations are recorded
    tape: TapeEntry  # the latest entry
    error: float  # that the latest operation added
    source: int  # the register that is being computed
    error_shares: Floats  # (source): its relaxation errors times their adjoints; or null
    true: AffineForm
    false: AffineForm
    # Switches: the points at which an evaluation jumps, so that it can be repeated case by case.
    switch: int  # the number of the one being evaluated, or -1 where cases may not be taken
    open: int  # the first that was open, or -1
    open_level: float
    cases: SwitchCase
    depth: int  # how many cases are taken
