"""Runs code on lanes of numbers, and backwards for its derivatives."""

from __future__ import annotations

import math
from typing import Any

import numpy

from reqward.loop.kernel import layout
from reqward.loop.kernel.layout import CodeRecord, EpisodesRecord, Registers
from reqward.native.compiler import at, jit
from reqward.native.lanes import every, where
from reqward.native.memory import Lanes, Rows
from reqward.sets.arena import as_floats
from reqward.sets.functions import value
from reqward.sets.lane_functions import derivatives, values
from reqward.sets.layout import CurveRecord

np: Any = numpy  # untyped, since its functions take lanes here


@jit
def finite(x: Lanes) -> Lanes:
    return where(abs(x) < math.inf, x, 0.0)


@jit
def apply(e: EpisodesRecord, f: CurveRecord, out: Rows, x: Rows) -> None:
    """Set out[0] = f(x[0]), by libm lane by lane if the episodes are `precise`."""
    if e.precise:
        for lane in range(e.precise):
            as_floats(out)[lane] = value(f, as_floats(x)[lane])
    else:
        out[0] = values(f, x[0])


@jit
def _remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = np.fmod(x, y)
    return where(rest * where(y < 0.0, -1.0, 1.0) < 0.0, rest + y, rest)


@jit
def run(e: EpisodesRecord, code: CodeRecord, count: int, frame: Rows) -> None:
    """Run the first `count` instructions. A condition is 1 or 0."""
    instructions = code.instructions
    for position in range(count):
        now = at(instructions, position)
        operation, out, x, y = now.operation, now.out, now.x, now.y
        if operation == layout.ADD:
            frame[out] = frame[x] + frame[y]
        elif operation == layout.SUB:
            frame[out] = frame[x] - frame[y]
        elif operation == layout.MUL:
            frame[out] = frame[x] * frame[y]
        elif operation == layout.DIV:
            frame[out] = frame[x] / frame[y]
        elif operation == layout.NEG:
            frame[out] = -frame[x]
        elif operation == layout.CURVE:
            apply(e, at(e.program.curves, now.curve), at(frame, out), at(frame, x))
        elif operation == layout.MAX:
            frame[out] = np.maximum(frame[x], frame[y])
        elif operation == layout.WHERE:
            frame[out] = where(frame[x], frame[y], frame[now.z])
        elif operation == layout.LE:
            frame[out] = frame[x] <= frame[y]
        elif operation == layout.LT:
            frame[out] = frame[x] < frame[y]
        elif operation == layout.AND:
            frame[out] = frame[x] * frame[y]
        elif operation == layout.NOT:
            frame[out] = 1.0 - frame[x]
        elif operation == layout.FLOOR:
            frame[out] = np.floor(frame[x])
        elif operation == layout.SIGN:
            frame[out] = where(frame[x] > 0.0, 1.0, where(frame[x] < 0.0, -1.0, frame[x]))
        elif operation == layout.MOD:
            frame[out] = _remainder(frame[x], frame[y])
        elif operation == layout.POW:
            frame[out] = np.float_power(frame[x], frame[y])
        elif operation == layout.ATAN2:
            frame[out] = np.arctan2(frame[x], frame[y])
        elif operation == layout.EITHER:
            frame[out] = 0.5 * (frame[x] + frame[y])
        else:
            frame[out] = every(math.nan)


@jit
def run_back(e: EpisodesRecord, code: CodeRecord, count: int, frame: Rows, d: Rows) -> None:
    """Reverse mode: pass each result's adjoint in `d` (register) on to its operands, and clear it.

    One that is not finite counts as 0: it may belong to a branch that was not taken, or to an
    episode that is over.
    """
    instructions = code.instructions
    for position in range(count - 1, -1, -1):
        now = at(instructions, position)
        operation, out, x, y = now.operation, now.out, now.x, now.y
        g = d[out]
        d[out] = every(0.0)
        if operation == layout.ADD:
            d[x] += g
            d[y] += g
        elif operation == layout.SUB:
            d[x] += g
            d[y] -= g
        elif operation == layout.MUL:
            d[x] += finite(g * frame[y])
            d[y] += finite(g * frame[x])
        elif operation == layout.DIV:
            g = g / frame[y]
            d[x] += finite(g)
            d[y] -= finite(g * frame[out])
        elif operation == layout.NEG:
            d[x] -= g
        elif operation == layout.CURVE:
            d[x] += finite(g * derivatives(at(e.program.curves, now.curve), frame[x], frame[out]))
        elif operation == layout.MAX:
            d[x] += where(frame[x] > frame[y], g, 0.0)
            d[y] += where(frame[x] > frame[y], 0.0, g)
        elif operation == layout.WHERE:
            d[y] += where(frame[x], g, 0.0)
            d[now.z] += where(frame[x], 0.0, g)
        elif operation == layout.MOD:
            d[x] += g
            d[y] -= finite(g * np.floor(frame[x] / frame[y]))
        elif operation == layout.POW:
            d[x] += finite(g * frame[y] * frame[out] / frame[x])
            d[y] += finite(g * frame[out] * np.log(frame[x]))
        elif operation == layout.ATAN2:
            g = g / (frame[x] * frame[x] + frame[y] * frame[y])
            d[x] += finite(g * frame[y])
            d[y] -= finite(g * frame[x])


@jit
def move(frame: Rows, to: Registers, source: Registers) -> None:
    for i in range(to.count):
        frame[to.at[i]] = frame[source.at[i]]
