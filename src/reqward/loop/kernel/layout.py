"""The records that the closed loop's kernel works on."""

from __future__ import annotations

from reqward.native.memory import Floats, Ints, Record, Rows
from reqward.sets.layout import Curve, Forms, Layers, Space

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
LOW, HIGH, ERROR, PARTS = range(4)  # of an entry of a tube


class Instruction(Record):
    """register[out] = operation(register[x], register[y], register[z])."""

    operation: int
    out: int
    x: int
    y: int
    z: int
    curve: int


class Code(Record):
    count: int
    instructions: Instruction


class Registers(Record):
    count: int
    at: Ints


class Watch(Record):
    """A condition that must hold between an ode's samples, from the time `first` to `last`."""

    claim: int
    holds: int  # this and the next three are registers
    margin: int
    least: int  # the least margin in the latest period
    broken: int  # the first time in it at which the condition failed, or infinity
    first: float
    last: float


class Program(Record):
    """One step of a closed loop, as straight-line code. In order:

    at time 0   `begin` takes `origin` to `initial`, which becomes the `state`;
    later       `kept` becomes `carried`; `sense` gives `fed`; the network gives `outputs`; `act`
                runs; an ode's `moving` states flow from the first of `carried`; and `finish` gives
                `next`, which becomes the `state`;
    always      `judge` gives `ends`, `failed`, the `reports`, and what is `kept`.
    """

    registers: int
    constants: Registers
    values: Floats  # of the constants
    curves: Curve
    time: int
    origin: Registers
    begin: Code
    initial: Registers
    carried: Registers
    disturbances: Registers
    sense: Code
    fed: Registers
    sums: Registers  # the last layer's pre-activations
    outputs: Registers
    choices: Floats  # a discrete action's values, or null
    index: int  # this register and the next hold the choice
    value: int
    act: Code
    finish: Code
    next: Registers
    state: Registers
    judge: Code
    ends: int
    failed: Registers  # for each claim, whether an episode that has come this far fails it now
    reports: Registers
    kept: Registers
    limit: float  # a state of this size has diverged
    # An ode.
    period: float
    moving: Registers
    flow: Code
    series: Registers  # x_1 of each state, then x_2, and so on
    lengths: Ints  # how much of `flow` gives the rates; then, for each order, all up to that
    flags: Registers  # x_3 and beyond hold while all are constant, and x_2 while the jumps' are
    kinks: int  # how many flags come before those of the jumps
    gusts: Registers  # the disturbances' values now
    pieces: Registers  # (gust, piece): among the `disturbances`
    deviate: Code  # it takes `directions`, of the states and the gusts, to the rates' `deviations`
    directions: Registers
    deviations: Registers
    share: int  # the register that tells `between` how much of the period has gone, or -1
    between: Code
    watches: Watch
    watched: int


class Episodes(Record):
    """A batch of episodes, in blocks of LANES. The block is the last index of each array."""

    program: Program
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
    last_share: float  # of the period before `last_step`
    early_share: float  # two more at which to watch, or infinity
    late_share: float
    stop: Ints  # one number, which another thread sets when time is up
    starts: Rows  # (origin)
    disturbances: Rows  # (step, disturbance), or null
    frames: Rows  # (block, register)
    live: Rows
    steps: Rows
    lowest: Rows  # (report): over an episode
    highest: Rows
    latest: Rows
    history: Rows  # (step, report), or null
    # For the gradient.
    trail: Rows  # (block, step, carried), or null
    seeds: Rows  # (step, report): the derivatives of a loss
    d_starts: Rows
    d_disturbances: Rows
    d_weights: Floats
    # Scratch.
    d_frame: Rows
    neurons: Rows  # the input, then each layer's sums and values
    d_neurons: Rows
    columns: Ints  # 0, 1, 2, ...
    slopes: Rows
    stages: Rows  # (substep, stage, state)
    shares: Floats  # at which each substep begins, and the last ends
    taken: int  # substeps


class Reach(Record):
    """A batch of boxes of starts, whose runs are to be enclosed."""

    program: Program
    network: Layers
    space: Space
    count: int
    boxes: Floats  # (box, origin, low or high)
    wide: Ints  # which origins have a symbol
    pairing: int  # sets are of second order
    branching: int
    last_step: int
    last_share: float
    disturbances: Floats  # (step, disturbance, low or high)
    varying: int  # 0 if one row of those serves every step
    units: Floats  # a typical size of each origin
    enough: Floats  # (origin): a remainder per period that needs no shorter steps; or null
    widest: float  # give up on a state that is wider than so many of those
    unboxed: int  # the most of a step's own symbols that are kept as they are
    roominess: int  # the factor on how many symbols a set may have
    most_segments: int  # give up on a period that needs more Taylor steps
    stop: Ints
    # Results, for each box.
    proven: Ints  # (claim): at first, those that are wanted
    reached: Ints  # the last step that was enclosed
    doubted: Ints  # (report): the last step at which it may have been 0 or less
    stride: int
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
    starting: int  # symbols
    order: int
    ticks: int


class Pass(Record):
    """The gradient of a network alone, on a batch."""

    episodes: Episodes  # for its network, its blocks and its scratch
    inputs: Rows
    d_outputs: Rows
    d_inputs: Rows


SIMULATE, SIMULATE_BACK, ENCLOSE, ENCLOSE_BACK, PASS = range(5)


class Call(Record):
    command: int
    record: int  # the address of an `Episodes`, a `Reach` or a `Pass`
