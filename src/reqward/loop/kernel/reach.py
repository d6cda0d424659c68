"""Encloses every run from a box of starts, judges the claims, and differentiates that."""

from __future__ import annotations

import math

from reqward.loop.kernel.flow import LOW_ORDER, TICKS
from reqward.loop.kernel.layout import ERROR, HIGH, LOW, PARTS, Reach
from reqward.loop.kernel.on_forms import run
from reqward.loop.kernel.step import BRANCHES, CAPACITY, Members, advance, copy_member, new_members
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import fields
from reqward.sets.adjoint import backward, d_terms
from reqward.sets.arena import as_tape_entry, keep_only, new_forms, set_term, take, term
from reqward.sets.forms import between, is_lost, is_number, number, size, tighten, up
from reqward.sets.jumps import fails, holds
from reqward.sets.layout import CASE_DEPTH, MARGIN, TINY, AffineForm, SwitchCase
from reqward.sets.reduction import reduce
from reqward.sets.second_order import paired_symbols

# Boxing generators makes a set a little larger, and boxing the box at every step would make it grow
# exponentially. So each step boxes only its own errors, and older symbols are cut back rarely and
# by much: from the larger of the first two numbers, the second being per state, to that of the
# rest.
_MOST_SYMBOLS, _MOST_PER_STATE, _KEPT_SYMBOLS, _KEPT_PER_STATE = 100, 12, 32, 4
_as_case, _CASE_WORDS = viewing(SwitchCase), len(fields(SwitchCase))


@jit
def _begin(r: Reach, box: int, members: Members) -> None:
    s, p, frame = r.space, r.program, r.frame
    s.used, s.paired, s.lumping, s.depth = 0, 0, 1, 0
    s.tape, s.cases = as_tape_entry(0), _as_case(take(s, CASE_DEPTH * _CASE_WORDS))
    s.true, s.false, r.order, r.ticks = number(s, 1.0), number(s, 0.0), LOW_ORDER, TICKS
    for i in range(p.registers):
        frame[i] = s.false
    for i in range(p.constants.count):
        frame[p.constants.at[i]] = number(s, p.values[i])
    for i in range(p.origin.count):
        ends = at(r.boxes, 2 * (box * p.origin.count + i))
        low, high = ends[0], ends[1]
        if r.wide[i]:
            x = number(s, (low + high) / 2)
            set_term(s, x, s.used, up((high - low) / 2))
            x.slack, s.used = MARGIN * max(-low, high) + TINY, s.used + 1
            tighten(x, low, high)
        else:
            x = between(s, low, high)
        frame[p.origin.at[i]] = x
    r.start_symbols, s.paired, s.lumping = s.used, s.used * r.second_order, 0
    s.used = paired_symbols(s.used) if r.second_order else s.used
    members.count, members.old[0] = 1, s.used
    run(r, p.begin, p.begin.count, False)
    members.used[0] = s.used
    for i in range(p.state.count):
        members.forms[i] = frame[p.initial.at[i]]
    for i in range(p.failed.count):
        members.held[i] = 1


@jit
def _error(r: Reach, x: AffineForm) -> float:
    """Return the part of x's radius that is not linear in the start."""
    error = x.spread + x.slack
    for i in range(r.start_symbols):
        error -= abs(term(x, i))
    return error


@jit
def _record(r: Reach, box: int, step: int) -> None:
    p = r.program
    count = p.reports.count
    for i in range(count):
        x = r.frame[p.reports.at[i]]
        entry = at(r.tube, ((box * r.points + step // r.stride) * count + i) * PARTS)
        entry[LOW] = x.low if not entry[LOW] <= x.low else entry[LOW]  # at first it is NaN
        entry[HIGH] = x.high if not entry[HIGH] >= x.high else entry[HIGH]
        entry[ERROR] = _error(r, x)
        if not x.low > 0:
            r.doubted[box * count + i] = step
        if r.space.taping:
            r.history[step * count + i] = x


@jit
def _is_known(r: Reach) -> bool:
    """Whether the state is defined and has not diverged, and every report is defined."""
    p, known = r.program, True
    for i in range(p.state.count):
        for x in (r.frame[p.state.at[i]], r.frame[p.kept.at[i]]):
            known &= size(x) < p.limit and not is_lost(x)
    for i in range(p.origin.count):
        x = r.frame[p.state.at[i]]
        known &= not x.high - x.low > 2 * r.widest * r.units[i]
    for i in range(p.reports.count):
        known &= not is_lost(r.frame[p.reports.at[i]])
    return known


@jit
def _judge(r: Reach, box: int, members: Members, step: int) -> bool:
    """Judge each member, and keep those whose episodes may go on. Return whether all are known."""
    s, p = r.space, r.program
    items, claims, count, members.count = p.state.count, p.failed.count, members.count, 0
    fixed = paired_symbols(s.paired) if s.paired else r.start_symbols
    for member in range(count):
        forms, s.used = at(members.forms, member * items), members.used[member]
        for i in range(items):
            r.frame[p.state.at[i]] = forms[i]
        run(r, p.monitor, p.monitor.count, False)
        if not _is_known(r):
            return False
        _record(r, box, step)
        for i in range(claims):
            sure = members.held[member * claims + i] and fails(r.frame[p.failed.at[i]])
            r.proven[box * claims + i] &= sure
        if holds(r.frame[p.ends]):
            continue
        varying, old = 0, members.old[member]
        for i in range(items):
            forms[i] = r.frame[p.kept.at[i]]
            varying += not is_number(forms[i])
        if old > fixed + r.order_factor * max(_MOST_SYMBOLS, _MOST_PER_STATE * varying):
            kept = r.order_factor * max(_KEPT_SYMBOLS, _KEPT_PER_STATE * varying)
            reduce(s, forms, items, fixed, fixed + kept)
        else:
            reduce(s, forms, items, old, old + min(r.unboxed, (s.used - old) // 3))
        members.used[member] = s.used
        copy_member(r, members, members, member)
    return True


@jit
def _enclose_box(r: Reach, box: int) -> None:
    """A claim stays proven only if every run is followed to an end that is sure."""
    s, p = r.space, r.program
    r.frame, claims = new_forms(s, p.registers), p.failed.count
    most, proven = BRANCHES if r.branching else 1, at(r.proven, box * claims)
    members, wholes = new_members(r, most), new_members(r, most)
    cases = new_members(r, CAPACITY if r.branching else 0)
    _begin(r, box, members)
    mark, r.reached[box] = s.top, -1
    for step in range(r.last_step + 1):
        r.frame[p.time] = number(s, step)
        if step:
            advance(r, members, wholes, cases, step)
        if not _judge(r, box, members, step):
            break
        r.reached[box], wanted = step, claims == 0
        if not members.count:
            return
        for i in range(claims):
            wanted |= proven[i] != 0
        if r.stop[0] or not wanted:
            break
        keep_only(s, members.forms, members.count * p.state.count, mark)
    for i in range(claims):
        proven[i] = 0


@jit
def enclose(r: Reach) -> None:
    """Go on from the box `done`. What the last box made stays, for `enclose_back`."""
    bottom = r.space.top
    while r.done < r.count:
        r.space.top = bottom
        _enclose_box(r, r.done)
        r.done += 1


@jit
def enclose_back(r: Reach) -> None:
    """From the `seeds`, which are derivatives by the tube, find those by the weights and by the
    radii of the box."""
    s, p = r.space, r.program
    for place in range((r.reached[0] + 1) * p.reports.count):
        x, seed = r.history[place], at(r.seeds, place * PARTS)
        x.d_low, x.d_high = x.d_low + seed[LOW], x.d_high + seed[HIGH]
        if seed[ERROR]:
            x.d_spread, x.d_slack = x.d_spread + seed[ERROR], x.d_slack + seed[ERROR]
            for i in range(r.start_symbols):
                if term(x, i):
                    d_terms(s, x)[i] -= seed[ERROR] * math.copysign(1.0, term(x, i))
    backward(s, r.d_weights)
    symbol = 0
    for i in range(p.origin.count):
        x = r.frame[p.origin.at[i]]
        r.d_radii[i] = x.d_high - x.d_low + x.d_spread + d_terms(s, x)[symbol] if r.wide[i] else 0.0
        symbol += r.wide[i]
