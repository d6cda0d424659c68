"""Encloses an ode's runs over one period, choosing the order and the length of each step, and
judges the watches along the way."""

from __future__ import annotations

import math

from reqward.loop.kernel.gusts import Gusts, draw, pieces_differ
from reqward.loop.kernel.layout import HIGHEST_ORDER, PIECES, Reach, WatchRecord
from reqward.loop.kernel.on_forms import run
from reqward.loop.kernel.taylor import Segment, arrive, expand, hull, part, validate
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import Ints, fields
from reqward.sets.arena import keep_only, new_forms, take, zeros
from reqward.sets.forms import between, is_lost, number
from reqward.sets.jumps import fails, holds
from reqward.sets.reduction import reduce

LOW_ORDER = 3  # it serves until a smooth step has to be shortened
TICKS = 4096  # per period; every step is a power of two of them
_ROUGH_TICKS = TICKS // 16  # shorter steps gain little across a kink or jump, or on a wide set
_WIDE = 0.25  # a set on which the rates' relaxations are this share of the rates
_TOLERANCE = 4e-3  # the remainder, as a share of a state's scale per period
_ROUGH_TOLERANCE = 5 * _TOLERANCE  # where the order had to drop
_LEAST_RADIUS = 3e-5  # of a state's size: thinner sets get no shorter steps
_OTHERS = 0.05  # the share of the widest state's radius that counts towards each state's scale
# The rates' own error stays however short the step, so the remainder may be this share of it. At
# order 1 the remainder holds all of it.
_UNAVOIDABLE, _UNAVOIDABLE_AT_1 = 0.1, 1.2
_OF_GUSTS = 0.25  # the share of E that a step may add
_GUSTY_TICKS = TICKS // 64  # the shortest step that is taken for that
_HALVINGS = 6  # of a segment's time, while a watch is in doubt
_SPARE_SYMBOLS = 6  # per state, beyond which a period's own are boxed
_as_segment, _SEGMENT_WORDS = viewing(Segment), len(fields(Segment))
_as_gusts, _GUSTS_WORDS = viewing(Gusts), len(fields(Gusts))


@jit
def _set_scales(r: Reach, g: Segment) -> bool:
    """Return whether the states are still worth following."""
    n, widest = r.program.moving.count, 0.0
    for i in range(n):
        x = g.start[i]
        g.scales[i] = (x.high - x.low) / 2 + _LEAST_RADIUS * max(-x.low, x.high, 1e-7 * r.units[i])
        widest = max(widest, g.scales[i] / r.units[i])
        if is_lost(x) or not (max(-x.low, x.high) < r.program.limit):
            return False
    for i in range(n):
        g.scales[i] += _OTHERS * widest * r.units[i]
        if r.tolerances:
            g.scales[i] += r.tolerances[i] / _TOLERANCE
    return True


@jit
def _excess(r: Reach, g: Segment, ticks: int, period: float) -> tuple[float, float]:
    """Return the remainder, and what the disturbances add, as multiples of what is tolerated."""
    n, rough = r.program.moving.count, g.order < r.order
    excess = relaxed = speed = pushed = in_units = gusty = 0.0
    for i in range(n):
        pushed = max(pushed, _OF_GUSTS * g.gusts.push[i] / g.scales[i])
        in_units = max(in_units, _OF_GUSTS * g.gusts.push[i] / r.units[i])
    for i in range(n if g.order else 0):
        rate, scale = g.start[n + i], g.scales[i]
        tolerated = (_ROUGH_TOLERANCE if rough else _TOLERANCE) * scale
        tolerated += rate.slack * period * (_UNAVOIDABLE_AT_1 if g.order == 1 else _UNAVOIDABLE)
        excess = max(excess, g.rest[i].slack * g.seconds**g.order / (tolerated * ticks / TICKS))
        if ticks > _GUSTY_TICKS:
            gusty = max(
                gusty,
                g.gusts.coupled[i]
                / (tolerated * ticks / TICKS + max(pushed * scale, in_units * r.units[i])),
            )
        relaxed = max(relaxed, rate.slack / scale)
        speed = max(speed, max(-rate.low, rate.high) / scale)
    if ticks <= _ROUGH_TICKS and (rough or relaxed > _WIDE * speed):
        excess = min(excess, 1.0)
    return excess if g.order else math.inf, gusty


@jit
def _take_step(r: Reach, g: Segment, done: int, period: float) -> int:
    """Validate the longest step that is accurate enough. Return its ticks, or else 0."""
    s, n, longest = r.space, r.program.moving.count, done & -done or TICKS
    if pieces_differ(r):  # as on a single run. In a part of a period, no step ends just at a piece.
        longest = min(longest, TICKS // PIECES if period == r.program.period else TICKS // 256)
    scale, s.lumping = period / r.program.period / TICKS, 0
    draw(r, g.gusts, done * scale, (done + longest) * scale)
    s.lumping = 1
    expand(r, g)
    for i in range(n):
        if is_lost(g.start[n + i]):
            return 0
    while True:
        ticks, mark, tape = min(r.ticks, longest), s.top, s.tape
        g.first, g.last, g.seconds = done / TICKS, (done + ticks) / TICKS, period * (ticks / TICKS)
        validate(r, g)
        excess, gusty = _excess(r, g, ticks, period)
        if max(excess, gusty) <= 1 or ticks == 1:
            break
        s.top, s.tape = mark, tape
        smooth = g.order == LOW_ORDER or not r.program.flags.count
        if r.order == LOW_ORDER and smooth and gusty <= 1 and (g.order or not g.gusts.varies):
            r.order = HIGHEST_ORDER
            expand(r, g)
        else:
            r.ticks = ticks // 2
    if g.order < LOW_ORDER:
        r.order = LOW_ORDER
    if excess < 0.5**g.order and gusty < 0.4 and ticks == r.ticks:
        r.ticks = min(2 * ticks, TICKS)
    return ticks if g.order else 0


@jit
def _between(r: Reach, first: float, last: float) -> None:
    p = r.program
    if p.share >= 0:
        r.frame[p.share] = between(r.space, first, last)
    run(r, p.between, p.between.count, False)


@jit
def _holds_throughout(r: Reach, g: Segment, watch: WatchRecord, first: float, last: float) -> bool:
    """Halve the time from the share `first` to `last` until the watch holds on every part."""
    s, mark, used = r.space, r.space.top, r.space.used
    depth, index = 0, 0
    while depth or not index:
        length = (last - first) / 2**depth
        part(r, g, first + index * length, first + (index + 1) * length)
        _between(r, first + index * length, first + (index + 1) * length)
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
def _judge(r: Reach, g: Segment, step: int, held: Ints, roughly: Ints) -> None:
    s, p = r.space, r.program
    mark, used, taping, s.taping = s.top, s.used, s.taping, 0
    for i in range(p.moving.count):
        r.frame[p.moving.at[i]] = hull(r, g, i)
    _between(r, g.first, g.last)
    for position in range(p.watched):
        roughly[position] = holds(r.frame[at(p.watches, position).holds])
    for position in range(p.watched):
        watch = at(p.watches, position)
        first, last = watch.first - step, watch.last - step
        if held[watch.claim] and not roughly[position] and first < 1 and last > 0:
            first, last = max(first, g.first), min(last, g.last)
            held[watch.claim] = first > last or _holds_throughout(r, g, watch, first, last)
    s.top, s.used, s.taping = mark, used, taping


@jit
def flow(r: Reach, step: int, period: float, held: Ints, roughly: Ints) -> None:
    """Set the moving states to those one `period` after the sample `step`, or to NaN. Clear the
    claims in `held` that may fail on the way."""
    s, p = r.space, r.program
    n, shared, g = p.moving.count, s.used, _as_segment(take(s, _SEGMENT_WORDS))
    g.start, g.rest, g.scales = new_forms(s, HIGHEST_ORDER * n), new_forms(s, n), zeros(s, n)
    g.low, g.high, g.guess_low, g.guess_high = zeros(s, n), zeros(s, n), zeros(s, n), zeros(s, n)
    w = g.gusts = _as_gusts(take(s, _GUSTS_WORDS))
    w.means, w.push, w.bulge = new_forms(s, p.ode_disturbances.count), zeros(s, n), zeros(s, n)
    w.stray, w.coupled = zeros(s, n), zeros(s, n)
    for i in range(n):
        g.start[i] = r.frame[p.carried.at[i]]
    done, mark = 0, s.top
    for _ in range(r.most_segments):
        s.lumping = 1
        ticks = _take_step(r, g, done, period) if _set_scales(r, g) and not r.stop[0] else 0
        s.lumping, done = 0, done + ticks
        if not ticks:
            break
        if p.watched:
            _judge(r, g, step, held, roughly)
        arrive(r, g)
        if done == TICKS:
            break
        if s.used > shared + _SPARE_SYMBOLS * max(n, 8):
            reduce(s, g.start, n, shared, shared + min(r.unboxed, (s.used - shared) // 3))
        keep_only(s, g.start, n, mark)
    for i in range(n):
        r.frame[p.moving.at[i]] = g.start[i] if done == TICKS else number(s, math.nan)
