"""Runs code on affine forms. Every rule encloses the real-number result."""

from __future__ import annotations

import math

from reqward.loop.kernel import layout
from reqward.loop.kernel.layout import Code, Instruction, Reach
from reqward.native.compiler import at, jit
from reqward.sets import jumps
from reqward.sets.curves import through, times
from reqward.sets.forms import between, linear, negated, number
from reqward.sets.layout import EXPONENTIAL, LOGARITHM, AffineForm, Forms, Space

NO_CASES = -1
_SWITCHES = 2  # the most that one instruction has


@jit
def _result(s: Space, now: Instruction, frame: Forms) -> AffineForm:
    operation, x, y = now.operation, frame[now.x], frame[now.y]
    if operation == layout.ADD:
        return linear(s, 1.0, x, 1.0, y)
    if operation == layout.SUB:
        return linear(s, 1.0, x, -1.0, y)
    if operation == layout.MUL:
        return times(s, x, y)
    if operation == layout.DIV:
        return jumps.quotient(s, x, y)
    if operation == layout.NEG:
        return negated(s, x)
    if operation == layout.CURVE:
        return through(s, at(s.curves, now.curve), x)
    if operation == layout.MAX:
        return jumps.greater(s, x, y)
    if operation == layout.WHERE:
        return jumps.choose(s, x, y, frame[now.z])
    if operation == layout.LE:
        return jumps.at_most(s, x, y, False)
    if operation == layout.LT:
        return jumps.at_most(s, x, y, True)
    if operation == layout.AND:
        return jumps.both(s, x, y)
    if operation == layout.NOT:
        return jumps.opposite(s, x)
    if operation == layout.FLOOR:
        return jumps.floor(s, x)
    if operation == layout.SIGN:
        return jumps.sign(s, x)
    if operation == layout.MOD:
        return jumps.remainder(s, x, y)
    if operation == layout.POW:
        logarithm = through(s, at(s.curves, LOGARITHM), x)
        return through(s, at(s.curves, EXPONENTIAL), times(s, y, logarithm))
    if operation == layout.ATAN2:
        return jumps.angle(s, x, y)
    if operation == layout.EITHER:  # any number from x to y; a simulated run takes the middle
        return between(s, x.low, y.high)
    return number(s, math.nan)


@jit
def run(r: Reach, code: Code, count: int, switching: bool) -> None:
    """Run the first `count` instructions. If `switching`, their jumps may be taken by cases."""
    s, frame = r.space, r.frame
    for position in range(count):
        now = at(code.instructions, position)
        s.switch = _SWITCHES * now.out if switching else NO_CASES
        s.source = now.out
        frame[now.out] = _result(s, now, frame)
    s.switch = _SWITCHES * r.program.registers if switching else NO_CASES  # those of a choice
    s.source = r.program.registers  # it stands for the network
