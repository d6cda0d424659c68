"""The records that the closed loop's kernel works on.

A "share" is a time within an ode's period, as a fraction from 0 to 1. The "origin" is what a run
starts from: by default, the plant's states and uncertain constants. Comments give an array's axes
in brackets.
"""

from __future__ import annotations

from reqward.native.memory import Floats, Ints, Record, Rows
from reqward.sets.layout import CurveRecord, Forms, Layers, Space

OPERATIONS = (
    "add", "sub", "mul", "div", "neg", "curve", "max", "where", "le", "lt", "and", "not", "floor",
    "sign", "mod", "pow", "atan2", "either",
)  # fmt: skip
(
    ADD, SUB, MUL, DIV, NEG, CURVE, MAX, WHERE, LE, LT, AND, NOT, FLOOR, SIGN, MOD, POW, ATAN2,
    EITHER,
) = range(len(OPERATIONS))  # fmt: skip

PIECES = 4  # of an ode's period, on each of which a simulated disturbance is constant
HIGHEST_ORDER = 5  # of an ode's Taylor series
# An entry of a tube: a report's bounds, and the part of its radius not linear in the start.
LOW, HIGH, ERROR, PARTS = range(4)


class Instruction(Record):
    """register[out] = operation(register[x], register[y], register[z])."""

    operation: int
    out: int
    x: int
    y: int
    z: int
    curve: int


class CodeRecord(Record):
    count: int
    instructions: Instruction


class Registers(Record):
    count: int
    at: Ints


class WatchRecord(Record):
    """A condition that must hold between an ode's samples, from the time `first` to `last`."""

    claim: int  # its index in `ProgramRecord.failed`
    holds: int  # this and the next three are registers
    margin: int
    least: int  # the least margin in the latest period
    broken: int  # the first time in it at which the condition failed, or infinity
    first: float
    last: float


class ProgramRecord(Record):
    """One step of a closed loop, as straight-line code. In order:

    at time 0   `begin` takes `origin` to `initial`, which becomes the `state`;
    later       `kept` becomes `carried`; `sense` gives `fed`; the network gives `outputs`; `act`
                runs; an ode's `moving` states flow from the first of `carried`; and `finish` gives
                `next`, which becomes the `state`;
    always      `monitor` gives `ends`, `failed`, the `reports`, and what is `kept`.
    """

    registers: int
    constants: Registers
    values: Floats  # of the constants
    curves: CurveRecord
    time: int
    origin: Registers
    begin: CodeRecord
    initial: Registers
    carried: Registers
    disturbances: Registers  # all that is drawn for a step: see `Loop.noise`
    sense: CodeRecord
    fed: Registers  # the network's inputs
    pre_activations: Registers  # of the last layer
    outputs: Registers
    choices: Floats  # a discrete action's values, or null
    index: int  # this register and the next hold the choice
    value: int
    act: CodeRecord
    finish: CodeRecord
    next: Registers
    state: Registers
    monitor: CodeRecord
    ends: int
    failed: Registers  # for each claim, whether an episode that has come this far fails it now
    reports: Registers
    kept: Registers
    limit: float  # a state of this size has diverged
    # An ode.
    period: float
    moving: Registers  # the states that it integrates
    flow: CodeRecord
    series: Registers  # (order, state): the Taylor coefficients x_1, x_2, ...
    lengths: Ints  # instructions of `flow`: [0] give the rates, and [k] the series up to x_k
    flags: Registers  # x_3 and beyond hold while all are constant, and x_2 while the jumps' are
    kinks: int  # how many flags come before those of the jumps
    ode_disturbances: Registers  # their values at this instant
    pieces: Registers  # (ode disturbance, piece): among the `disturbances`
    deviate: CodeRecord  # a Jacobian-vector product of the rates, from `directions` to `deviations`
    directions: Registers  # of the states, then of the ode's disturbances
    deviations: Registers
    share: int  # the register that tells `between` how much of the period has gone, or -1
    between: CodeRecord  # evaluates the watches between samples
    watches: WatchRecord
    watched: int  # how many


class EpisodesRecord(Record):
    """A batch of episodes, in blocks of LANES. The block is the last index of each array."""

    program: ProgramRecord
    network: Layers  # or null, if the actions are among the disturbances
    varied: Rows  # (weight): each episode's own weights; or null
    blocks: int
    first_block: int
    last_block: int
    first_step: int
    last_step: int
    sensing: int  # stop as soon as `fed` is known
    precise: int  # if not 0, so many lanes take libm's functions, and the others are left out
    substeps: int
    adaptive: int  # shorten the substeps where they would be unstable
    last_share: float  # how much of the last period is run
    after_sample: float  # two more shares at which the watches are evaluated, or infinity
    before_sample: float
    stop: Ints  # one number, which another thread sets when time is up
    starts: Rows  # (origin)
    disturbances: Rows  # (step, disturbance), or null
    frames: Rows  # (block, register)
    live: Rows  # 1 until the episode ends
    steps: Rows  # how many it has taken
    lowest: Rows  # (report): over an episode
    highest: Rows
    latest: Rows
    history: Rows  # (step, report), or null
    # For the gradient.
    checkpoints: Rows  # (block, step, carried), or null
    seeds: Rows  # (step, report): a loss's gradient with respect to `history`
    d_starts: Rows
    d_disturbances: Rows
    d_weights: Floats
    # Scratch.
    d_frame: Rows
    neurons: Rows  # the input, then each layer's pre-activations and values
    d_neurons: Rows
    columns: Ints  # 0, 1, 2, ...
    slopes: Rows  # (stage, state): the rates k_1 to k_4 of a Runge-Kutta step
    stages: Rows  # (substep, stage, state): where they are evaluated
    shares: Floats  # at which each substep begins, and the last ends
    taken: int  # substeps


class ReachRecord(Record):
    """A reachability problem: a batch of start boxes, whose runs are to be enclosed."""

    program: ProgramRecord
    network: Layers
    space: Space
    count: int
    boxes: Floats  # (box, origin, low or high)
    wide: Ints  # which origins have a symbol
    second_order: int  # sets are polynomial zonotopes
    branching: int  # open switches are taken case by case
    last_step: int
    last_share: float
    disturbances: Floats  # (step, disturbance, low or high)
    varying: int  # 0 if one row of those serves every step
    units: Floats  # a typical size of each origin
    tolerances: Floats  # (origin): a remainder per period that needs no shorter steps; or null
    widest: float  # give up on a state that is wider than so many `units`
    unboxed: int  # the most of a step's own symbols that are kept as they are
    order_factor: int  # multiplies the number of symbols that a set may have
    most_segments: int  # give up on a period that needs more Taylor steps
    stop: Ints
    # Results, for each box.
    proven: Ints  # (claim): on entry those that are wanted, and on return those that hold
    reached: Ints  # the last step that was enclosed
    doubted: Ints  # (report): the last step at which it may have been 0 or less
    stride: int  # steps in each point of the tube
    points: int
    tube: Floats  # (point, report, part)
    done: int  # boxes
    switched: int  # whether any step had an open switch
    # For the gradient, which is of one box.
    history: Forms  # (step, report)
    seeds: Floats  # (step, report, part)
    d_weights: Floats
    d_radii: Floats
    # Scratch.
    frame: Forms
    start_symbols: int  # how many symbols the start box has
    order: int  # of the next Taylor step
    ticks: int  # and its length


class NetworkPass(Record):
    """The gradient of a network alone, on a batch."""

    episodes: EpisodesRecord  # for its network, its blocks and its scratch
    inputs: Rows
    d_outputs: Rows
    d_inputs: Rows


SIMULATE, SIMULATE_BACK, ENCLOSE, ENCLOSE_BACK, PASS = range(5)


class CallRecord(Record):
    command: int
    record: int  # the address of an `EpisodesRecord`, a `ReachRecord` or a `NetworkPass`
