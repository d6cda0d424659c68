"""Runs code on affine forms. Every rule encloses the real-number result."""

from __future__ import annotations

import math

from reqward.loop.kernel import layout
from reqward.loop.kernel.layout import CodeRecord, Instruction, ReachRecord
from reqward.native.compiler import at, jit
from reqward.sets import piecewise
from reqward.sets.curves import apply_curve, product
from reqward.sets.forms import interval, linear, negated, number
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
        return product(s, x, y)
    if operation == layout.DIV:
        return piecewise.quotient(s, x, y)
    if operation == layout.NEG:
        return negated(s, x)
    if operation == layout.CURVE:
        return apply_curve(s, at(s.curves, now.curve), x)
    if operation == layout.MAX:
        return piecewise.maximum(s, x, y)
    if operation == layout.WHERE:
        return piecewise.select(s, x, y, frame[now.z])
    if operation == layout.LE:
        return piecewise.at_most(s, x, y, False)
    if operation == layout.LT:
        return piecewise.at_most(s, x, y, True)
    if operation == layout.AND:
        return piecewise.conjunction(s, x, y)
    if operation == layout.NOT:
        return piecewise.negation(s, x)
    if operation == layout.FLOOR:
        return piecewise.floor(s, x)
    if operation == layout.SIGN:
        return piecewise.sign(s, x)
    if operation == layout.MOD:
        return piecewise.remainder(s, x, y)
    if operation == layout.POW:
        logarithm = apply_curve(s, at(s.curves, LOGARITHM), x)
        return apply_curve(s, at(s.curves, EXPONENTIAL), product(s, y, logarithm))
    if operation == layout.ATAN2:
        return piecewise.arctan2(s, x, y)
    if operation == layout.EITHER:  # any number from x to y; a simulated run takes the middle
        return interval(s, x.low, y.high)
    return number(s, math.nan)


@jit
def run(r: ReachRecord, code: CodeRecord, count: int, switching: bool) -> None:
    """Run the first `count` instructions. If `switching`, their jumps may be taken by cases."""
    s, frame = r.space, r.frame
    for position in range(count):
        now = at(code.instructions, position)
        s.switch = _SWITCHES * now.out if switching else NO_CASES
        s.source = now.out
        frame[now.out] = _result(s, now, frame)
    # The network comes next, if anything does. Its switches are those of a discrete action.
    s.switch = _SWITCHES * r.program.registers if switching else NO_CASES
    s.source = r.program.registers
