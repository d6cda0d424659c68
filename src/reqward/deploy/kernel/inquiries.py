"""Finds what the plant and the requirements make of readings, by simulation and by bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.deploy.kernel.layout import Bands, Bounds, Guard, Trials
from reqward.deploy.kernel.scalars import run
from reqward.loop.kernel.layout import HIGH, LOW, PARTS
from reqward.native.compiler import at, jit
from reqward.native.memory import LANES, Floats


def _call_kernel(_: Any, function: Any, argument: Any) -> Any:
    """Call another `native.load.Kernel`, by addresses. Return 0 unless it raised an exception."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.IntType(32), [word.as_pointer(), word.as_pointer(), word])
        unused = [cgutils.alloca_once(builder, word) for _ in range(2)]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [*unused, args[1]])

    return types.int32(types.int64, types.int64), generate


call_kernel: Callable[[int, int], int] = intrinsic(_call_kernel)


@jit
def try_steps(trials: Trials, frame: Floats) -> None:
    """A lane that ends in NaN explains nothing, and nor does one that is not simulated."""
    for i in range(trials.centre.count):
        centre, radius = frame[trials.centre.at[i]], frame[trials.radius.at[i]]
        starts, corners = at(trials.starts, i * LANES), at(trials.corners, i * LANES)
        for lane in range(LANES):
            starts[lane] = centre + corners[lane] * radius
    for i in range(trials.action.count):
        action, actions = frame[trials.action.at[i]], at(trials.actions, i * LANES)
        for lane in range(LANES):
            actions[lane] = action
    for place in range(trials.low.count * LANES):
        trials.ends[place] = math.nan
    call_kernel(trials.function, trials.call)
    for i in range(trials.low.count):
        low, high, ends = math.inf, -math.inf, at(trials.ends, i * LANES)
        for lane in range(LANES):
            low = ends[lane] if ends[lane] < low else low
            high = ends[lane] if ends[lane] > high else high
        frame[trials.low.at[i]], frame[trials.high.at[i]] = low, high


@jit
def _cell(bands: Bands, frame: Floats) -> int:
    """Return the cell whose bounds hold for all that the readings allow, or -1."""
    cell = 0
    for j in range(bands.centre.count):
        centre, radius = frame[bands.centre.at[j]], frame[bands.radius.at[j]]
        position = (centre - bands.first[j]) / bands.width[j]
        index = int(min(position, bands.cuts[j] - 1.0)) if position > 0 else 0
        middle = bands.first[j] + (index + 0.5) * bands.width[j]
        if not abs(centre - middle) + radius <= bands.reach[j]:
            return -1
        cell = cell * bands.cuts[j] + index
    return cell


@jit
def _look_up(bands: Bands, frame: Floats) -> None:
    """Where |v - c| <= r, slopes v is within |slopes| r of slopes c."""
    cell, axes, size = _cell(bands, frame), bands.centre.count, bands.low.count
    for i in range(size):
        low = high = math.nan
        if cell >= 0:
            row = at(bands.rows, (cell * size + i) * (2 + axes))
            middle = spread = 0.0
            for j in range(axes):
                middle += row[2 + j] * frame[bands.centre.at[j]]
                spread += abs(row[2 + j]) * frame[bands.radius.at[j]]
            low, high = middle - spread + row[0], middle + spread + row[1]
        frame[bands.low.at[i]], frame[bands.high.at[i]] = low, high


@jit
def _enclose(bounds: Bounds, frame: Floats) -> None:
    for i in range(bounds.centre.count):
        centre, radius = frame[bounds.centre.at[i]], frame[bounds.radius.at[i]]
        bounds.given[2 * i], bounds.given[2 * i + 1] = centre - radius, centre + radius
    for place in range(bounds.low.count * PARTS):
        bounds.last[place] = math.nan
    bounds.reach.done, bounds.reach.space.top = 0, bounds.bottom
    call_kernel(bounds.function, bounds.call)
    for i in range(bounds.low.count):
        frame[bounds.low.at[i]] = bounds.last[i * PARTS + LOW]
        frame[bounds.high.at[i]] = bounds.last[i * PARTS + HIGH]


@jit
def inquire(g: Guard, frame: Floats) -> None:
    inquiry = g.inquiries
    while inquiry:
        run(inquiry.ask, g.curves, frame)
        if frame[inquiry.wanted]:
            if inquiry.bands:
                _look_up(inquiry.bands, frame)
            if inquiry.trials:
                try_steps(inquiry.trials, frame)
            if inquiry.bounds:
                _enclose(inquiry.bounds, frame)
        inquiry = inquiry.after
