"""Simulates an ode's period by the classical fourth-order Runge-Kutta method, and differentiates
those steps. No bound rests on it.

The steps end at even shares of the period and at the edges of the watches' windows, and the watches
are evaluated there.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.layout import PIECES, EpisodesRecord, WatchRecord
from reqward.loop.kernel.on_lanes import np, run, run_back
from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total, where
from reqward.native.memory import Lanes, Rows

# The Butcher tableau: how far along each stage's slope the next stage lies, and the weights.
_AHEAD = (0.5, 0.5, 1.0, 0.0)
_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_STAGES = 4
_STABLE = 2.2  # the greatest h |lambda|: the method's limit is 2.78, and a jump looks like 2
_MOST_PARTS = 256  # into which a stiff substep is cut
_NOISE = 1e-9  # of the rates: a smaller difference of slopes is rounding
_PIECE_SLACK, _SUBSTEP_SLACK = 1e-9, 1e-6  # a share this close below an edge counts as on it


@jit
def _applies(watch: WatchRecord, step: int, share: float) -> bool:
    return watch.first - step <= share <= watch.last - step


@jit
def _piece(share: float) -> int:
    return min(int(share * PIECES + _PIECE_SLACK), PIECES - 1)


@jit
def _set_disturbances(e: EpisodesRecord, frame: Rows, share: float) -> None:
    """Set the disturbances, for a step that begins at this share of the period."""
    p = e.program
    for j in range(p.ode_disturbances.count):
        frame[p.ode_disturbances.at[j]] = frame[p.pieces.at[j * PIECES + _piece(share)]]


@jit
def _evaluate_watches(e: EpisodesRecord, frame: Rows, share: float) -> None:
    p = e.program
    if p.share >= 0:
        frame[p.share] = every(share)
    run(e, p.between, p.between.count, frame)


@jit
def _next_stop(e: EpisodesRecord, step: int, share: float, end: float) -> float:
    stop = min((math.floor(share * e.substeps + _SUBSTEP_SLACK) + 1) / e.substeps, end)
    if e.program.ode_disturbances.count:
        stop = min(stop, (_piece(share) + 1) / PIECES)
    for position in range(e.program.watched):
        watch = at(e.program.watches, position)
        for edge in (watch.first - step, watch.last - step, e.after_sample, e.before_sample):
            stop = edge if share < edge < stop else stop
    return stop


@jit
def _watch(e: EpisodesRecord, frame: Rows, step: int, share: float) -> None:
    """Update each watch's least margin, and the first time at which it is broken."""
    p = e.program
    _evaluate_watches(e, frame, share)
    for position in range(p.watched):
        watch = at(p.watches, position)
        if _applies(watch, step, share):
            margin, least = frame[watch.margin], frame[watch.least]
            frame[watch.least] = where(margin < least, margin, least)
            broken = (1.0 - frame[watch.holds]) * (margin <= 0.0)  # a NaN breaks nothing
            frame[watch.broken] = np.minimum(
                frame[watch.broken], where(broken, step + share, math.inf)
            )


@jit
def _stages(e: EpisodesRecord, frame: Rows, stages: Rows, h: float) -> Lanes:
    """From the state in the first row of `stages`, find the others, and the slope at each. Return
    in which lanes one is beyond the limit; the last row then holds the first such."""
    p, escaped = e.program, every(0.0)
    n = p.moving.count
    for i in range(n):
        escaped = np.maximum(escaped, abs(stages[i]) >= p.limit)
    for stage in range(_STAGES):
        for i in range(n):
            frame[p.moving.at[i]] = stages[stage * n + i]
        run(e, p.flow, p.lengths[0], frame)
        beyond = escaped
        for i in range(n):
            slope = e.slopes[stage * n + i] = frame[p.series.at[i]]
            if stage < _STAGES - 1:
                ahead = where(
                    escaped, stages[stage * n + i], stages[i] + (_AHEAD[stage] * h) * slope
                )
                stages[(stage + 1) * n + i] = ahead
                beyond = np.maximum(beyond, abs(ahead) >= p.limit)
        escaped = beyond
    return escaped


@jit
def _stability(e: EpisodesRecord, stages: Rows, live: Lanes) -> tuple[bool, bool]:
    """Return whether h |lambda| exceeds `_STABLE`, and whether three times it does, so that the
    step should not be doubled.

    k_3 - k_2 is about (h / 2) J (k_2 - k_1) for the Jacobian J, so h |lambda| is estimated by 2
    |k_3 - k_2| / |k_2 - k_1|, in the maximum norm.
    """
    n, k = e.program.moving.count, e.slopes
    first = second = speed = size = every(0.0)
    for i in range(n):
        first = np.maximum(first, abs(k[n + i] - k[i]))
        second = np.maximum(second, abs(k[2 * n + i] - k[n + i]))
        speed, size = np.maximum(speed, abs(k[i])), np.maximum(size, abs(stages[i]))
    live = live * (size < e.program.limit) * (speed < math.inf)
    stable = 2.0 * second <= _STABLE * first + _NOISE * speed
    return total(live * (1.0 - stable)) > 0, total(live * (6.0 * second > _STABLE * first)) > 0


@jit
def flow(e: EpisodesRecord, frame: Rows, step: int, end: float, live: Lanes) -> None:
    """Take the moving states from the sample `step` to the share `end` of the next period. One
    that reaches the limit in size stays there."""
    p, share, part, e.taken = e.program, 0.0, 1.0, 0
    n = p.moving.count
    for i in range(n):
        e.stages[i] = frame[p.carried.at[i]]
    for position in range(p.watched):
        watch = at(p.watches, position)
        frame[watch.least] = frame[watch.broken] = every(math.inf)
    e.shares[0] = 0.0
    while share < end:
        stop = _next_stop(e, step, share, end)
        after = min(share + part / e.substeps, stop) if part < 1 else stop
        stages, h = at(e.stages, e.taken * _STAGES * n), (after - share) * p.period
        _set_disturbances(e, frame, share)
        escaped = _stages(e, frame, stages, h)
        if e.adaptive:
            unstable, near = _stability(e, stages, live)
            if unstable and part > 1 / _MOST_PARTS:
                part /= 2
                continue
            part = part if near else min(2 * part, 1.0)
        else:  # the gradient needs every step again
            e.taken += 1
            e.shares[e.taken] = after
        for i in range(n):
            k = at(e.slopes, i)
            x = stages[i] + (h / 6) * (k[0] + 2.0 * (k[n] + k[2 * n]) + k[3 * n])
            x = np.minimum(np.maximum(where(escaped, stages[3 * n + i], x), -p.limit), p.limit)
            frame[p.moving.at[i]] = e.stages[e.taken * _STAGES * n + i] = x
        share = after
        if p.watched and share == stop < 1:
            _watch(e, frame, step, share)


@jit
def _watch_back(e: EpisodesRecord, frame: Rows, d: Rows, step: int, share: float) -> None:
    p = e.program
    _evaluate_watches(e, frame, share)
    for position in range(p.watched):
        watch = at(p.watches, position)
        if _applies(watch, step, share):
            least = frame[watch.margin] <= frame[watch.least]
            d[watch.margin] += where(least, d[watch.least], 0.0)
            d[watch.least] = where(least, 0.0, d[watch.least])
    run_back(e, p.between, p.between.count, frame, d)


@jit
def flow_back(e: EpisodesRecord, frame: Rows, d: Rows, step: int) -> None:
    """Pass the derivatives of the moving states, and of the watches' least margins, back through
    the latest `flow`."""
    p = e.program
    n, moving = p.moving.count, p.moving.at
    d_end, d_start = e.slopes, at(e.slopes, n)
    for taken in range(e.taken - 1, -1, -1):
        stages, share = at(e.stages, taken * _STAGES * n), e.shares[taken + 1]
        if p.watched and share < 1:
            for i in range(n):
                frame[moving[i]] = stages[_STAGES * n + i]
            _watch_back(e, frame, d, step, share)
        h = (share - e.shares[taken]) * p.period
        _set_disturbances(e, frame, e.shares[taken])
        for i in range(n):
            d_end[i] = d_start[i] = d[moving[i]]
            d[moving[i]] = every(0.0)
        for stage in range(_STAGES - 1, -1, -1):
            for i in range(n):  # d[moving] is the derivative of the stage after this one
                e.slopes[2 * n + i] = h * (
                    _WEIGHTS[stage] * d_end[i] + _AHEAD[stage] * d[moving[i]]
                )
                frame[moving[i]], d[moving[i]] = stages[stage * n + i], every(0.0)
            for i in range(n):
                d[p.series.at[i]] += e.slopes[2 * n + i]
            run(e, p.flow, p.lengths[0], frame)
            run_back(e, p.flow, p.lengths[0], frame, d)
            for i in range(n):
                d_start[i] += d[moving[i]]
        for i in range(n):
            d[moving[i]] = d_start[i]
        for j in range(p.ode_disturbances.count):
            d[p.pieces.at[j * PIECES + _piece(e.shares[taken])]] += d[p.ode_disturbances.at[j]]
            d[p.ode_disturbances.at[j]] = every(0.0)
    for i in range(n):
        d[p.carried.at[i]] += d[moving[i]]
