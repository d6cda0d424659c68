"""Bounds the plant's step and the requirements: by sampling, by a table, or by an enclosure."""

from __future__ import annotations

import math
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.deploy.kernel.layout import (
    BAND_HIGH,
    BAND_LOW,
    BAND_SLOPES,
    BandTable,
    EnclosureCall,
    Guard,
    SampledStep,
)
from reqward.deploy.kernel.scalars import run
from reqward.loop.kernel.layout import HIGH, LOW, PARTS
from reqward.native.compiler import at, jit
from reqward.native.memory import LANES, Floats


def _call_kernel(_: object, function: types.Type, argument: types.Type) -> tuple[object, object]:
    """Call another `native.load.Kernel`, by addresses. Return 0 unless it raised an exception."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, args: list[ir.Value]
    ) -> ir.Value:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.IntType(32), [word.as_pointer(), word.as_pointer(), word])
        unused = [cgutils.alloca_once(builder, word) for _ in range(2)]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [*unused, args[1]])

    return types.int32(types.int64, types.int64), generate


call_kernel: Callable[[int, int], int] = intrinsic(_call_kernel)


@jit
def sample_step(samples: SampledStep, regs: Floats) -> None:
    """Set `low` and `high` to the range of the simulated next states.

    That is an inner approximation of the reachable range. Lanes that end in NaN, or are not
    simulated, are left out; with no lane left, the range is empty.
    """
    for i in range(samples.centre.count):
        centre, radius = regs[samples.centre.at[i]], regs[samples.radius.at[i]]
        starts, corners = at(samples.starts, i * LANES), at(samples.corners, i * LANES)
        for lane in range(LANES):
            starts[lane] = centre + corners[lane] * radius
    for i in range(samples.action.count):
        action, actions = regs[samples.action.at[i]], at(samples.actions, i * LANES)
        for lane in range(LANES):
            actions[lane] = action
    for place in range(samples.low.count * LANES):
        samples.ends[place] = math.nan
    call_kernel(samples.function, samples.call)
    for i in range(samples.low.count):
        low, high, ends = math.inf, -math.inf, at(samples.ends, i * LANES)
        for lane in range(LANES):
            low = ends[lane] if ends[lane] < low else low
            high = ends[lane] if ends[lane] > high else high
        regs[samples.low.at[i]], regs[samples.high.at[i]] = low, high


@jit
def _cell(bands: BandTable, regs: Floats) -> int:
    """Return the flat index of the cell whose bounds hold on the whole box, or -1."""
    cell = 0
    for j in range(bands.centre.count):
        centre, radius = regs[bands.centre.at[j]], regs[bands.radius.at[j]]
        position = (centre - bands.first[j]) / bands.width[j]
        index = int(min(position, bands.cuts[j] - 1.0)) if position > 0 else 0
        middle = bands.first[j] + (index + 0.5) * bands.width[j]
        if not abs(centre - middle) + radius <= bands.reach[j]:
            return -1
        cell = cell * bands.cuts[j] + index
    return cell


@jit
def _look_up(bands: BandTable, regs: Floats) -> None:
    """Bound the next state x' over the box |v - c| <= r, by the cell's band.

    The band gives A v + low <= x' <= A v + high, and |A v - A c| <= |A| r. Hence

        A c - |A| r + low <= x' <= A c + |A| r + high.
    """
    cell, axes, size = _cell(bands, regs), bands.centre.count, bands.low.count
    for i in range(size):
        low = high = math.nan
        if cell >= 0:
            row = at(bands.rows, (cell * size + i) * (BAND_SLOPES + axes))
            middle = spread = 0.0
            for j in range(axes):
                middle += row[BAND_SLOPES + j] * regs[bands.centre.at[j]]
                spread += abs(row[BAND_SLOPES + j]) * regs[bands.radius.at[j]]
            low, high = middle - spread + row[BAND_LOW], middle + spread + row[BAND_HIGH]
        regs[bands.low.at[i]], regs[bands.high.at[i]] = low, high


@jit
def _enclose(enclosure: EnclosureCall, regs: Floats) -> None:
    """Run the closed loop's reachability from the box, and copy out its last bounds."""
    for i in range(enclosure.centre.count):
        centre, radius = regs[enclosure.centre.at[i]], regs[enclosure.radius.at[i]]
        enclosure.given[2 * i], enclosure.given[2 * i + 1] = centre - radius, centre + radius
    for place in range(enclosure.low.count * PARTS):
        enclosure.last[place] = math.nan
    enclosure.reach.done, enclosure.reach.space.top = 0, enclosure.bottom
    call_kernel(enclosure.function, enclosure.call)
    for i in range(enclosure.low.count):
        regs[enclosure.low.at[i]] = enclosure.last[i * PARTS + LOW]
        regs[enclosure.high.at[i]] = enclosure.last[i * PARTS + HIGH]


@jit
def run_deferred(g: Guard, regs: Floats) -> None:
    """Go through the deferred bounds in order, and compute those that this step wants."""
    deferred = g.deferred
    while deferred:
        run(deferred.prelude, g.curves, regs)
        if regs[deferred.wanted]:
            if deferred.bands:
                _look_up(deferred.bands, regs)
            if deferred.samples:
                sample_step(deferred.samples, regs)
            if deferred.enclosure:
                _enclose(deferred.enclosure, regs)
        deferred = deferred.after
