"""One step of the guard: check the state, choose the action, and update the program's state."""

from __future__ import annotations

import math

import numpy as np

from reqward.deploy.kernel import layout
from reqward.deploy.kernel.bounding import run_deferred, sample_step
from reqward.deploy.kernel.layout import DECIDE, DROP, KEEP, WATCH, Guard, GuardCall, RegionTest
from reqward.deploy.kernel.scalars import forward, run
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats


@jit
def _single(x: float) -> float:
    """Round to float32."""
    return float(np.float64(np.float32(x)))


@jit
def _may_hold(region: RegionTest, regs: Floats) -> bool:
    """Whether the true state may lie in some box of the region.

    For |x - centre| <= radius, each row has |w x + b| >= |w centre + b| - |w| radius. So a box is
    ruled out if some row breaks |w centre + b| <= 1 + |w| radius.
    """
    size = region.centre.count
    for box in range(region.boxes):
        inside = True
        for row in range(box * region.rows, (box + 1) * region.rows):
            offset, limit = region.bias[row], 1.0
            for i in range(size):
                weight = region.weight[row * size + i]
                offset += weight * regs[region.centre.at[i]]
                limit += abs(weight) * regs[region.radius.at[i]]
            if not abs(offset) <= limit:
                inside = False
                break
        if inside:
            return True
    return False


@jit
def _raise(g: Guard, regs: Floats, number: int) -> None:
    """Switch to the fallback and write the alarm's row, unless its latch is set already."""
    journal, cause = g.journal, at(g.journal.causes, number)
    if regs[cause.latch]:
        return
    regs[cause.latch], regs[g.no_alarm] = 1.0, 0.0
    for i in range(g.command.count):
        regs[g.command.at[i]] = g.fallback[i]
    row = at(journal.rows, journal.raised[0] * journal.width)
    row[layout.CAUSE], row[layout.STEP] = number, regs[g.calls]
    for i in range(cause.count):
        row[layout.VALUES + i] = regs[journal.values[cause.first + i]]
    journal.raised[0] += 1


@jit
def _watch(g: Guard, regs: Floats) -> None:
    """Check the new state. The costly bounds are computed only if `screen` asks for attention."""
    step = int(regs[g.time])
    later = step > 0 and regs[g.no_alarm] != 0
    if later and bool(g.samples):
        sample_step(g.samples, regs)
    limits = at(g.tube, min(step, g.last_row) * g.tube_limits.count)
    for i in range(g.tube_limits.count):
        regs[g.tube_limits.at[i]] = limits[i]
    run(g.watch, g.curves, regs)
    if later and bool(g.region):
        away = g.region.away
        regs[away] = 0.0 if _may_hold(g.region, regs) else regs[away] + 1
    run(g.screen, g.curves, regs)
    if regs[g.attention]:
        run_deferred(g, regs)
        run(g.confirm, g.curves, regs)
        for number in range(g.journal.count):
            if regs[at(g.journal.causes, number).flag]:
                _raise(g, regs, number)


@jit
def _decide(g: Guard, regs: Floats) -> bool:
    """Set the command from the network's outputs, and return whether those are finite.

    Inputs and outputs are rounded to float32. As in ArgMax, the first of equal scores wins.
    """
    outputs = g.outputs
    if g.network:
        for i in range(g.network_input.count):
            g.neurons[i] = _single(regs[g.network_input.at[i]])
        forward(g.network, g.neurons)
    for j in range(g.scores):
        outputs[j] = _single(outputs[j]) if g.network else outputs[j]
        if not abs(outputs[j]) < math.inf:
            return False
    for i in range(g.command.count):
        if g.groups:
            group = at(g.groups, layout.GROUP_COLUMNS * i)
            scores, best = at(outputs, group[layout.GROUP_FIRST]), 0
            for j in range(group[layout.GROUP_COUNT]):
                best = j if scores[j] > scores[best] else best
            regs[g.command.at[i]] = group[layout.GROUP_START] + best
        else:
            regs[g.command.at[i]] = outputs[i]
    return True


@jit
def _keep(g: Guard, regs: Floats) -> None:
    """Store the reports, and give every register of the program's state its next value."""
    for i in range(g.reports.count):
        g.reported[i] = regs[g.reports.at[i]]
    run(g.finish, g.curves, regs)
    count, updated = g.kept.count, g.memory.count if regs[g.no_alarm] else 0
    for i in range(count):
        g.scratch[i] = regs[g.next.at[i]]
    for i in range(updated):
        g.scratch[count + i] = regs[g.updates.at[i]]
    for i in range(count):
        regs[g.kept.at[i]] = g.scratch[i]
    for i in range(updated):
        regs[g.memory.at[i]] = g.scratch[count + i]


@jit
def enter(call: GuardCall) -> None:
    g, phases = call.guard, call.phases
    regs = g.regs
    if call.cause != layout.NO_CAUSE:
        _raise(g, regs, call.cause)
    if phases & WATCH:
        _watch(g, regs)
        phases = phases if regs[g.readable] else DROP
    if phases & DROP:
        for i in range(g.last_command.count):
            regs[g.last_command.at[i]] = g.fallback[i]
    if phases & DECIDE and regs[g.no_alarm] != 0 and not _decide(g, regs):
        _raise(g, regs, g.journal.no_output)
    if phases & KEEP:
        _keep(g, regs)
    if phases & (DROP | KEEP):
        regs[g.calls] += 1
