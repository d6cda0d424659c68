"""Encloses an ode's runs over one period by validated Taylor steps, and checks the watches at every
instant along the way."""

from __future__ import annotations

import math

from reqward.loop.kernel.disturbances import DisturbanceBounds, draw_means, pieces_differ
from reqward.loop.kernel.layout import HIGHEST_ORDER, PIECES, ReachRecord, WatchRecord
from reqward.loop.kernel.on_forms import run
from reqward.loop.kernel.step_size import (
    DISTURBED_GROWTH,
    LOW_ORDER,
    TICKS,
    error_ratios,
    set_scales,
)
from reqward.loop.kernel.taylor import Segment, enclose_times, expand, hull, move_to_end, validate
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import Ints, fields
from reqward.sets.arena import allocate, compact, new_forms, zeros
from reqward.sets.forms import interval, is_lost, number
from reqward.sets.piecewise import fails, holds
from reqward.sets.reduction import reduce_order

# These trade tightness for time, and have no bearing on soundness.
_HALVINGS = 6  # of a segment's time, while a watch is undecided
_SPARE_SYMBOLS, _MIN_STATES = 6, 8  # beyond so many per state, a period's own symbols are reduced
UNBOXED_ONE_IN = 3  # an order reduction keeps at most one in so many of the new symbols
_PARTIAL_TICKS = TICKS // 256  # the longest step in a partial period whose pieces differ
_as_segment, _SEGMENT_WORDS = viewing(Segment), len(fields(Segment))
_as_bounds, _BOUNDS_WORDS = viewing(DisturbanceBounds), len(fields(DisturbanceBounds))


@jit
def _take_step(r: ReachRecord, g: Segment, done: int, period: float) -> int:
    """Validate the longest step from the tick `done` that `step_size` accepts. Return its ticks, or
    0 if none can be validated."""
    s, n, longest = r.space, r.program.moving.count, done & -done or TICKS
    if pieces_differ(r):  # steps end where pieces do; in a partial period they can only be short
        longest = min(longest, TICKS // PIECES if period == r.program.period else _PARTIAL_TICKS)
    scale, s.lumping = period / r.program.period / TICKS, 0
    draw_means(r, g.disturbances, done * scale, (done + longest) * scale)
    s.lumping = 1
    expand(r, g)
    for i in range(n):
        if is_lost(g.start[n + i]):
            return 0
    while True:
        ticks, mark, tape = min(r.ticks, longest), s.top, s.tape
        g.first, g.last, g.seconds = done / TICKS, (done + ticks) / TICKS, period * (ticks / TICKS)
        validate(r, g)
        remainder_ratio, disturbance_ratio = error_ratios(r, g, ticks, period)
        if max(remainder_ratio, disturbance_ratio) <= 1 or ticks == 1:
            break
        s.top, s.tape = mark, tape
        smooth = g.order == LOW_ORDER or not r.program.flags.count
        if (
            r.order == LOW_ORDER
            and smooth
            and disturbance_ratio <= 1
            and (g.order or not g.disturbances.varies)
        ):
            r.order = HIGHEST_ORDER
            expand(r, g)
        else:
            r.ticks = ticks // 2
    if g.order < LOW_ORDER:
        r.order = LOW_ORDER
    if remainder_ratio < 0.5**g.order and disturbance_ratio < DISTURBED_GROWTH and ticks == r.ticks:
        r.ticks = min(2 * ticks, TICKS)
    return ticks if g.order else 0


@jit
def _evaluate_watches(r: ReachRecord, first: float, last: float) -> None:
    p = r.program
    if p.share >= 0:
        r.frame[p.share] = interval(r.space, first, last)
    run(r, p.between, p.between.count, False)


@jit
def _holds_throughout(
    r: ReachRecord, g: Segment, watch: WatchRecord, first: float, last: float
) -> bool:
    """Return whether the watch holds at all times from the share `first` to `last`, by depth-first
    bisection of that time."""
    s, mark, used = r.space, r.space.top, r.space.used
    depth, index = 0, 0
    while depth or not index:
        length = (last - first) / 2**depth
        enclose_times(r, g, first + index * length, first + (index + 1) * length)
        _evaluate_watches(r, first + index * length, first + (index + 1) * length)
        sure, hopeless = holds(r.frame[watch.holds]), fails(r.frame[watch.holds])
        s.top, s.used = mark, used
        if sure:
            index += 1
            while depth and index % 2 == 0:
                depth, index = depth - 1, index // 2
        elif hopeless or depth == _HALVINGS or first == last:
            return False
        else:
            depth, index = depth + 1, 2 * index
    return True


@jit
def _check_watches(r: ReachRecord, g: Segment, step: int, held: Ints, holds_on_hull: Ints) -> None:
    """Clear held[claim] for each watch that may fail during the segment. The segment's hull is
    tried first, and `holds_on_hull` (watch) is scratch for that."""
    s, p = r.space, r.program
    mark, used, taping, s.taping = s.top, s.used, s.taping, 0
    for i in range(p.moving.count):
        r.frame[p.moving.at[i]] = hull(r, g, i)
    _evaluate_watches(r, g.first, g.last)
    for position in range(p.watched):
        holds_on_hull[position] = holds(r.frame[at(p.watches, position).holds])
    for position in range(p.watched):
        watch = at(p.watches, position)
        first, last = watch.first - step, watch.last - step
        if held[watch.claim] and not holds_on_hull[position] and first < 1 and last > 0:
            first, last = max(first, g.first), min(last, g.last)
            held[watch.claim] = first > last or _holds_throughout(r, g, watch, first, last)
    s.top, s.used, s.taping = mark, used, taping


@jit
def flow(r: ReachRecord, step: int, period: float, held: Ints, holds_on_hull: Ints) -> None:
    """Set the moving states to those one `period` after the sample `step`, or to NaN. Clear the
    claims in `held` that may fail on the way."""
    s, p = r.space, r.program
    n, shared, g = p.moving.count, s.used, _as_segment(allocate(s, _SEGMENT_WORDS))
    g.start, g.remainder, g.scales = new_forms(s, HIGHEST_ORDER * n), new_forms(s, n), zeros(s, n)
    g.low, g.high, g.guess_low, g.guess_high = zeros(s, n), zeros(s, n), zeros(s, n), zeros(s, n)
    w = g.disturbances = _as_bounds(allocate(s, _BOUNDS_WORDS))
    w.means, w.forcing, w.deviation = (
        new_forms(s, p.ode_disturbances.count),
        zeros(s, n),
        zeros(s, n),
    )
    w.residual, w.propagated = zeros(s, n), zeros(s, n)
    for i in range(n):
        g.start[i] = r.frame[p.carried.at[i]]
    done, mark = 0, s.top
    for _ in range(r.most_segments):
        s.lumping = 1
        ticks = _take_step(r, g, done, period) if set_scales(r, g) and not r.stop[0] else 0
        s.lumping, done = 0, done + ticks
        if not ticks:
            break
        if p.watched:
            _check_watches(r, g, step, held, holds_on_hull)
        move_to_end(r, g)
        if done == TICKS:
            break
        if s.used > shared + _SPARE_SYMBOLS * max(n, _MIN_STATES):
            reduce_order(
                s, g.start, n, shared, shared + min(r.unboxed, (s.used - shared) // UNBOXED_ONE_IN)
            )
        compact(s, g.start, n, mark)
    for i in range(n):
        r.frame[p.moving.at[i]] = g.start[i] if done == TICKS else number(s, math.nan)
