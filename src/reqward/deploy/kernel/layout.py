"""The records that the guard's kernel works on.

All values of a step live in one array of floats, the register file. A field of the type `Registers`
lists indices into it, and so does an `int` whose comment says "register". Arrays are flat, in C
order, with the shapes that their comments give.
"""

from __future__ import annotations

from reqward.loop.kernel.layout import CodeRecord, ReachRecord, Registers
from reqward.native.memory import Floats, Ints, Record
from reqward.sets.layout import CurveRecord, Layers

WATCH, DROP, DECIDE, KEEP = 1, 2, 4, 8
"""The phases of a step, as bits, in the order in which they run.

WATCH checks the new state, DECIDE runs the network, and KEEP stores what the next step needs. A
step whose input is unusable runs DROP in place of the last two: it notes that the fallback was
sent.
"""

NO_CAUSE = -1

CAUSE, STEP, VALUES = range(3)
"""The columns of an alarm's row: its cause, its step, and the first value for its message."""

BAND_LOW, BAND_HIGH, BAND_SLOPES = range(3)
"""The columns of a band's row: the ends of the remainder, and the first of its slopes."""

GROUP_FIRST, GROUP_COUNT, GROUP_START, GROUP_COLUMNS = range(4)
"""The columns of a `spaces.ScoreGroup`, and how many they are."""


class SampledStep(Record):
    """Simulations of the plant's step from LANES points of a box, on the closed loop's kernel."""

    function: int  # the address of that kernel
    call: int  # the address of its argument
    centre: Registers  # of the box: the state, then the uncertain constants
    radius: Registers
    corners: Floats  # (entry, lane), each -1, 0 or 1: a lane starts at centre + corner * radius
    action: Registers
    starts: Floats  # (entry, lane): the simulator's input
    actions: Floats  # (action, lane): the simulator's input
    ends: Floats  # (entry, lane): the simulator's output
    low: Registers  # the result: each next state's minimum over the lanes
    high: Registers  # and its maximum


class BandTable(Record):
    """The linear bounds of `deploy.bands`, on a grid over v = (state, action)."""

    centre: Registers  # of the box of v that is looked up
    radius: Registers
    first: Floats  # (axis): the grid's lower corner
    width: Floats  # (axis): of a cell
    cuts: Ints  # (axis): the number of cells
    reach: Floats  # (axis): how far from its middle a cell's bounds hold
    rows: Floats  # (cell, state, BAND_SLOPES + axes)
    low: Registers  # the result: bounds on each next state, or NaN outside the grid
    high: Registers


class EnclosureCall(Record):
    """A reachability computation from one box, on the closed loop's kernel."""

    function: int  # the address of that kernel
    call: int  # the address of its argument
    reach: ReachRecord
    bottom: int  # where its working memory begins; each call allocates from here again
    centre: Registers  # of the start box, then of each step's disturbances
    radius: Registers
    given: Floats  # (side, low or high): the same box, as that kernel reads it
    last: Floats  # (report, PARTS): the last step of its tube
    low: Registers  # the result: bounds on each report there, or NaN if nothing is known
    high: Registers


class DeferredBound(Record):
    """Bounds that are computed only in a step that needs them. These records form a linked list.

    Exactly one of `bands`, `samples` and `enclosure` is not null.
    """

    prelude: CodeRecord  # runs first, and sets `wanted`
    wanted: int  # register: whether to compute the bounds
    bands: BandTable
    samples: SampledStep
    enclosure: EnclosureCall
    after: DeferredBound  # the next in the list, or null


class AlarmRule(Record):
    """One cause of an alarm."""

    flag: int  # register: whether the cause holds in this step
    latch: int  # register: whether the episode has this alarm already. Causes may share one
    first: int  # where its registers begin in `AlarmTable.values`
    count: int  # how many they are


class AlarmTable(Record):
    """The causes of alarms, and a row for each alarm that the episode has raised."""

    count: int  # of causes
    causes: AlarmRule  # (cause)
    values: Ints  # the registers whose values the causes' messages quote
    no_output: int  # the cause to raise if the network's output is not finite
    raised: Ints  # (1): the number of rows that are written
    width: int  # of a row
    rows: Floats  # (alarm, width)


class RegionTest(Record):
    """The region of a proof for all time: a union of boxes {x : |W x + b| <= 1}."""

    boxes: int
    rows: int  # of each W
    weight: Floats  # (box, row, entry): W
    bias: Floats  # (box, row): b
    centre: Registers  # of the box in which the true x lies
    radius: Registers
    away: int  # register: the steps since x may last have been in the region


class Guard(Record):
    """Everything that one step needs. `deploy.guard_program` describes the pieces of code."""

    regs: Floats  # the register file
    curves: CurveRecord  # the functions that the code calls
    time: int  # register: the states that were kept
    calls: int  # register: the steps that were taken, including dropped ones
    no_alarm: int  # register: 1 until the first alarm
    attention: int  # register, set by `screen`: whether a check fails or may fail
    readable: int  # register, set by `watch`: whether no variable or requirement is NaN

    # WATCH
    samples: SampledStep  # of every step; null if the plant is not checked
    tube: Floats  # (step, limit): the proof's bounds on the variables
    last_row: int  # of the tube; it serves all later steps
    tube_limits: Registers  # (limit): these receive the current row
    watch: CodeRecord
    region: RegionTest  # or null
    screen: CodeRecord
    deferred: DeferredBound  # the first, or null
    confirm: CodeRecord  # sets the causes' flags
    journal: AlarmTable
    fallback: Floats  # (action)

    # DECIDE
    network_input: Registers
    network: Layers  # with column-major matrices. If it is null, the caller sets the outputs
    neurons: Floats  # the input, then each layer's values
    outputs: Floats  # the last layer's part of those
    scores: int  # the number of outputs
    groups: Ints  # (discrete action, GROUP_COLUMNS); null for continuous actions
    command: Registers  # the action that is sent

    # DROP and KEEP
    last_command: Registers  # the newest place of the delay line
    finish: CodeRecord
    memory: Registers  # the task's `memory`, which is frozen from the first alarm on
    updates: Registers  # its next values
    kept: Registers  # all other state of the program
    next: Registers  # its next values
    scratch: Floats  # (kept, then memory): so that all are updated at once
    reports: Registers  # what `Runtime.status` shows
    reported: Floats  # their values in the latest state that was kept


class GuardCall(Record):
    """The kernel's argument."""

    cause: int  # of an alarm to raise first, or NO_CAUSE
    phases: int
    guard: Guard
