"""One step of the guard: it watches the state, decides on an action, and keeps what it must."""

from __future__ import annotations

import math

import numpy as np

from reqward.deploy.kernel import layout
from reqward.deploy.kernel.inquiries import inquire, try_steps
from reqward.deploy.kernel.layout import DECIDE, DROP, KEEP, WATCH, Call, Guard, Region
from reqward.deploy.kernel.scalars import forward, run
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats


@jit
def _single(x: float) -> float:
    return float(np.float64(np.float32(x)))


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
def _raise(g: Guard, frame: Floats, number: int) -> None:
    """Latch the fallback, and write the alarm's row, unless it or a rival is listed already."""
    journal, cause = g.journal, at(g.journal.causes, number)
    if frame[cause.listed]:
        return
    frame[cause.listed], frame[g.calm] = 1.0, 0.0
    for i in range(g.sent.count):
        frame[g.sent.at[i]] = g.fallback[i]
    row = at(journal.rows, journal.raised[0] * journal.width)
    row[layout.CAUSE], row[layout.STEP] = number, frame[g.calls]
    for i in range(cause.count):
        row[layout.SHOWN + i] = frame[journal.shown[cause.first + i]]
    journal.raised[0] += 1


@jit
def _watch(g: Guard, frame: Floats) -> None:
    step = int(frame[g.time])
    later = step > 0 and frame[g.calm] != 0
    if later and bool(g.trials):
        try_steps(g.trials, frame)
    limits = at(g.limits, min(step, g.last_row) * g.limited.count)
    for i in range(g.limited.count):
        frame[g.limited.at[i]] = limits[i]
    run(g.watch, g.curves, frame)
    if later and bool(g.region):
        away = g.region.away
        frame[away] = 0.0 if _may_hold(g.region, frame) else frame[away] + 1
    run(g.doubt, g.curves, frame)
    if frame[g.attention]:
        inquire(g, frame)
        run(g.verdict, g.curves, frame)
        for number in range(g.journal.count):
            if frame[at(g.journal.causes, number).flag]:
                _raise(g, frame, number)


@jit
def _decide(g: Guard, frame: Floats) -> bool:
    """Return whether the network's outputs are finite. The first of equal scores wins."""
    outputs = g.outputs
    if g.network:
        for i in range(g.fed.count):
            g.neurons[i] = _single(frame[g.fed.at[i]])
        forward(g.network, g.neurons)
    for j in range(g.scores):
        outputs[j] = _single(outputs[j]) if g.network else outputs[j]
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
    g, phases = call.guard, call.phases
    frame = g.frame
    if call.cause >= 0:
        _raise(g, frame, call.cause)
    if phases & WATCH:
        _watch(g, frame)
        phases = phases if frame[g.readable] else DROP
    if phases & DROP:
        for i in range(g.latest.count):
            frame[g.latest.at[i]] = g.fallback[i]
    if phases & DECIDE and frame[g.calm] != 0 and not _decide(g, frame):
        _raise(g, frame, g.journal.no_output)
    if phases & KEEP:
        _keep(g, frame)
    if phases & (DROP | KEEP):
        frame[g.calls] += 1
