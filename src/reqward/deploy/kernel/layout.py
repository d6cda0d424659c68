"""The records that the guard's kernel works on."""

from __future__ import annotations

from reqward.loop.kernel.layout import Code, Registers
from reqward.native.memory import Floats, Ints, Record
from reqward.sets.layout import Curve, Layers

WATCH, DECIDE, KEEP = 1, 2, 4
"""The phases of a step, in their order."""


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
    """`time`, `calm`, `attention` and `stopped` are registers."""

    frame: Floats
    curves: Curve
    time: int
    calm: int  # 1 until the first alarm
    attention: int  # the step stops after `verdict` unless this is 0
    stopped: int  # the phase after which it did, or 0
    trials: Trials  # or null
    limits: Floats  # (step, limit); the last row serves all later steps
    last_row: int
    limited: Registers
    watch: Code
    region: Region  # or null
    verdict: Code
    fed: Registers
    network: Layers  # its matrices are by columns
    neurons: Floats  # the input, then each layer's values
    groups: Ints  # (discrete number, its first score or their count or its least value), or null
    sent: Registers
    finish: Code
    memory: Registers  # it is updated only while it is calm
    updates: Registers
    kept: Registers
    next: Registers
    spare: Floats
    reports: Registers
    reported: Floats


class Call(Record):
    phases: int
    guard: Guard
