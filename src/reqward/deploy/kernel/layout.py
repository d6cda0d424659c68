"""The records that the guard's kernel works on."""

from __future__ import annotations

from reqward.loop.kernel.layout import Code, Reach, Registers
from reqward.native.memory import Floats, Ints, Record
from reqward.sets.layout import Curve, Layers

WATCH, DROP, DECIDE, KEEP = 1, 2, 4, 8
"""The phases of a step, in their order. One whose state cannot be judged ends with DROP."""

CAUSE, STEP, SHOWN = range(3)
"""The places in a row of the journal. The last is that of the first value."""


class Trials(Record):
    """The plant's step from LANES states at once, on the closed loop's kernel."""

    function: int  # the address of that kernel
    call: int  # and of its argument
    centre: Registers
    radius: Registers
    corners: Floats  # (entry, lane): each -1, 0 or 1
    action: Registers
    starts: Floats  # (entry, lane)
    actions: Floats  # (item, lane)
    ends: Floats  # (entry, lane)
    low: Registers  # the least and the greatest end of each state
    high: Registers


class Bands(Record):
    """A grid over states and actions v. In a cell, the next state is slopes v + [least, most]."""

    centre: Registers  # of v
    radius: Registers
    first: Floats  # (axis): where the grid begins
    width: Floats
    cuts: Ints  # how many cells
    reach: Floats  # how far from its middle a cell's bounds hold
    rows: Floats  # (cell, state, least or most or the slope by each axis)
    low: Registers  # NaN outside the grid
    high: Registers


class Bounds(Record):
    """An enclosure from one box, on the closed loop's kernel."""

    function: int
    call: int
    reach: Reach
    bottom: int  # of its memory
    centre: Registers  # of the box, then of the disturbances
    radius: Registers
    given: Floats  # (those, low or high)
    last: Floats  # the tube's last point
    low: Registers  # of each report there; NaN if nothing is known
    high: Registers


class Inquiry(Record):
    """`ask` sets the register `wanted`. If that is not 0, the one method that is not null runs."""

    ask: Code
    wanted: int
    bands: Bands
    trials: Trials
    bounds: Bounds
    after: Inquiry  # or null


class Cause(Record):
    """One reason for an alarm. It shares the register `listed` with those that it rules out."""

    flag: int  # a register
    listed: int
    first: int  # its registers among `Journal.shown`
    count: int


class Journal(Record):
    """The alarms of an episode, each with the values that its words need."""

    count: int
    causes: Cause
    shown: Ints
    no_output: int  # the cause that an output which is not finite has
    raised: Ints  # one number: the rows that are written
    width: int
    rows: Floats


class Region(Record):
    """Boxes |weight x + bias| <= 1, of which a run must keep visiting one."""

    boxes: int
    rows: int
    weight: Floats  # (box, row, entry)
    bias: Floats
    centre: Registers
    radius: Registers
    away: int  # the register of the steps since a visit


class Guard(Record):
    """`time`, `calls`, `calm`, `attention` and `readable` are registers."""

    frame: Floats
    curves: Curve
    time: int  # the states that were kept
    calls: int  # the steps that were taken
    calm: int  # 1 until the first alarm
    attention: int  # `doubt` sets it if a check fails or is in doubt
    readable: int
    trials: Trials  # or null
    limits: Floats  # (step, limit); the last row serves all later steps
    last_row: int
    limited: Registers
    watch: Code
    region: Region  # or null
    doubt: Code
    inquiries: Inquiry  # the first, or null
    verdict: Code  # it sets the causes' flags
    journal: Journal
    fallback: Floats
    fed: Registers
    network: Layers  # its matrices are by columns. If it is null, the caller sets the outputs
    neurons: Floats  # the input, then each layer's values
    outputs: Floats  # the last of those
    scores: int  # how many they are
    groups: Ints  # (discrete number, its first score or their count or its least value), or null
    sent: Registers
    latest: Registers  # what was sent, once a step is kept
    finish: Code
    memory: Registers  # it is updated only while it is calm
    updates: Registers
    kept: Registers
    next: Registers
    spare: Floats
    reports: Registers
    reported: Floats


class Call(Record):
    cause: int  # of an alarm to raise first, or -1
    phases: int
    guard: Guard
