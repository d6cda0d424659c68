"""One step of the guard: it watches the state, decides on an action, and keeps what it must."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reqward.deploy.kernel.layout import DECIDE, KEEP, WATCH, Call, Guard, Region, Trials
from reqward.deploy.kernel.scalars import forward, run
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
def _single(x: float) -> float:
    return float(np.float64(np.float32(x)))


@jit
def _try_steps(trials: Trials, frame: Floats) -> None:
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
def _may_hold(region: Region, frame: Floats) -> bool:
    """Whether |weight centre + bias| <= 1 + |weight| radius, in every row of some box."""
    size = region.centre.count
    for box in range(region.boxes):
        inside = True
        for row in range(box * region.rows, (box + 1) * region.rows):
            offset, limit = region.bias[row], 1.0
            for i in range(size):
                weight = region.weight[row * size + i]
                offset += weight * frame[region.centre.at[i]]
                limit += abs(weight) * frame[region.radius.at[i]]
            if not abs(offset) <= limit:
                inside = False
                break
        if inside:
            return True
    return False


@jit
def _watch(g: Guard, frame: Floats) -> None:
    step = int(frame[g.time])
    later = step > 0 and frame[g.calm] != 0
    if later and bool(g.trials):
        _try_steps(g.trials, frame)
    limits = at(g.limits, min(step, g.last_row) * g.limited.count)
    for i in range(g.limited.count):
        frame[g.limited.at[i]] = limits[i]
    run(g.watch, g.curves, frame)
    if later and bool(g.region):
        away = g.region.away
        frame[away] = 0.0 if _may_hold(g.region, frame) else frame[away] + 1
    run(g.verdict, g.curves, frame)


@jit
def _decide(g: Guard, frame: Floats) -> bool:
    """Return whether the network's outputs are finite. The first of equal scores wins."""
    for i in range(g.fed.count):
        g.neurons[i] = _single(frame[g.fed.at[i]])
    outputs = forward(g.network, g.neurons)
    for j in range(g.network.sizes[g.network.count]):
        outputs[j] = _single(outputs[j])
        if not abs(outputs[j]) < math.inf:
            return False
    for i in range(g.sent.count):
        if g.groups:
            scores, best = at(outputs, g.groups[3 * i]), 0
            for j in range(g.groups[3 * i + 1]):
                best = j if scores[j] > scores[best] else best
            frame[g.sent.at[i]] = g.groups[3 * i + 2] + best
        else:
            frame[g.sent.at[i]] = outputs[i]
    return True


@jit
def _keep(g: Guard, frame: Floats) -> None:
    for i in range(g.reports.count):
        g.reported[i] = frame[g.reports.at[i]]
    run(g.finish, g.curves, frame)
    count, updated = g.kept.count, g.memory.count if frame[g.calm] else 0
    for i in range(count):
        g.spare[i] = frame[g.next.at[i]]
    for i in range(updated):
        g.spare[count + i] = frame[g.updates.at[i]]
    for i in range(count):
        frame[g.kept.at[i]] = g.spare[i]
    for i in range(updated):
        frame[g.memory.at[i]] = g.spare[count + i]


@jit
def enter(call: Call) -> None:
    g = call.guard
    frame = g.frame
    frame[g.stopped] = 0.0
    if call.phases & WATCH:
        _watch(g, frame)
        if frame[g.attention]:
            frame[g.stopped] = WATCH
            return
    if call.phases & DECIDE and frame[g.calm] != 0 and not _decide(g, frame):
        frame[g.stopped] = DECIDE
        return
    if call.phases & KEEP:
        _keep(g, frame)
