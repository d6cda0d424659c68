"""Reachability: encloses every run from a box of starts in zonotopes, step by step, and checks the
claims on them. `enclose_back` gives the gradient of those bounds."""

from __future__ import annotations

import math

from reqward.loop.kernel.flow import UNBOXED_ONE_IN
from reqward.loop.kernel.layout import ERROR, HIGH, LOW, PARTS, ReachRecord
from reqward.loop.kernel.on_forms import run
from reqward.loop.kernel.step import (
    CAPACITY,
    MAX_BRANCHES,
    SetBranches,
    advance,
    copy_branch,
    new_branches,
)
from reqward.loop.kernel.step_size import LOW_ORDER, TICKS
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import fields
from reqward.sets.adjoint import backward, d_terms
from reqward.sets.arena import allocate, as_tape_entry, compact, new_forms, set_term, term
from reqward.sets.forms import interval, is_lost, is_number, number, size, tighten, up
from reqward.sets.layout import CASE_DEPTH, MARGIN, TINY, AffineForm, SwitchCase
from reqward.sets.piecewise import fails, holds
from reqward.sets.reduction import reduce_order
from reqward.sets.second_order import paired_symbols

# Each order reduction enlarges a set a little, and reducing all of it at every step would compound
# that exponentially: the wrapping effect. So each step boxes only its own errors, and older symbols
# are reduced rarely and by much. The numbers are tuned, and have no bearing on soundness.
_MOST_SYMBOLS, _MOST_PER_STATE = 100, 12  # beyond the larger of these, old symbols are reduced
_KEPT_SYMBOLS, _KEPT_PER_STATE = 32, 4  # to the larger of these
_as_case, _CASE_WORDS = viewing(SwitchCase), len(fields(SwitchCase))


@jit
def _begin(r: ReachRecord, box: int, branches: SetBranches) -> None:
    """Make the box the first set: each side that is `wide` gets a symbol of its own."""
    s, p, frame = r.space, r.program, r.frame
    s.used, s.paired, s.lumping, s.depth = 0, 0, 1, 0
    s.tape, s.cases = as_tape_entry(0), _as_case(allocate(s, CASE_DEPTH * _CASE_WORDS))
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
            x = interval(s, low, high)
        frame[p.origin.at[i]] = x
    r.start_symbols, s.paired, s.lumping = s.used, s.used * r.second_order, 0
    s.used = paired_symbols(s.used) if r.second_order else s.used
    branches.count, branches.old[0] = 1, s.used
    run(r, p.begin, p.begin.count, False)
    branches.used[0] = s.used
    for i in range(p.state.count):
        branches.forms[i] = frame[p.initial.at[i]]
    for i in range(p.failed.count):
        branches.held[i] = 1


@jit
def _nonlinear_radius(r: ReachRecord, x: AffineForm) -> float:
    """Return the part of x's radius that is not linear in the start."""
    error = x.spread + x.slack
    for i in range(r.start_symbols):
        error -= abs(term(x, i))
    return error


@jit
def _record(r: ReachRecord, box: int, step: int) -> None:
    """Widen this step's point of the tube to hold the reports in the frame."""
    p = r.program
    count = p.reports.count
    for i in range(count):
        x = r.frame[p.reports.at[i]]
        entry = at(r.tube, ((box * r.points + step // r.stride) * count + i) * PARTS)
        entry[LOW] = x.low if not entry[LOW] <= x.low else entry[LOW]  # at first it is NaN
        entry[HIGH] = x.high if not entry[HIGH] >= x.high else entry[HIGH]
        entry[ERROR] = _nonlinear_radius(r, x)
        if not x.low > 0:
            r.doubted[box * count + i] = step
        if r.space.taping:
            r.history[step * count + i] = x


@jit
def _is_known(r: ReachRecord) -> bool:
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
def _check_claims(r: ReachRecord, box: int, branches: SetBranches, step: int) -> bool:
    """Check the claims on each branch, keep those whose episodes may go on, and reduce their order.
    Return false if any is lost."""
    s, p = r.space, r.program
    items, claims, count, branches.count = p.state.count, p.failed.count, branches.count, 0
    fixed = paired_symbols(s.paired) if s.paired else r.start_symbols
    for branch in range(count):
        forms, s.used = at(branches.forms, branch * items), branches.used[branch]
        for i in range(items):
            r.frame[p.state.at[i]] = forms[i]
        run(r, p.monitor, p.monitor.count, False)
        if not _is_known(r):
            return False
        _record(r, box, step)
        for i in range(claims):
            sure = branches.held[branch * claims + i] and fails(r.frame[p.failed.at[i]])
            r.proven[box * claims + i] &= sure
        if holds(r.frame[p.ends]):
            continue
        varying, old = 0, branches.old[branch]
        for i in range(items):
            forms[i] = r.frame[p.kept.at[i]]
            varying += not is_number(forms[i])
        if old > fixed + r.order_factor * max(_MOST_SYMBOLS, _MOST_PER_STATE * varying):
            kept = r.order_factor * max(_KEPT_SYMBOLS, _KEPT_PER_STATE * varying)
            reduce_order(s, forms, items, fixed, fixed + kept)
        else:
            reduce_order(
                s, forms, items, old, old + min(r.unboxed, (s.used - old) // UNBOXED_ONE_IN)
            )
        branches.used[branch] = s.used
        copy_branch(r, branches, branches, branch)
    return True


@jit
def _enclose_box(r: ReachRecord, box: int) -> None:
    """Follow one box. A claim stays proven only if every branch is followed until its episode has
    surely ended."""
    s, p = r.space, r.program
    r.frame, claims = new_forms(s, p.registers), p.failed.count
    most, proven = MAX_BRANCHES if r.branching else 1, at(r.proven, box * claims)
    branches, wholes = new_branches(r, most), new_branches(r, most)
    cases = new_branches(r, CAPACITY if r.branching else 0)
    _begin(r, box, branches)
    mark, r.reached[box] = s.top, -1
    for step in range(r.last_step + 1):
        r.frame[p.time] = number(s, step)
        if step:
            advance(r, branches, wholes, cases, step)
        if not _check_claims(r, box, branches, step):
            break
        r.reached[box], wanted = step, claims == 0
        if not branches.count:
            return
        for i in range(claims):
            wanted |= proven[i] != 0
        if r.stop[0] or not wanted:
            break
        compact(s, branches.forms, branches.count * p.state.count, mark)
    for i in range(claims):
        proven[i] = 0


@jit
def enclose(r: ReachRecord) -> None:
    """Enclose the boxes from `done` to `count`. The last one's forms stay in memory, for
    `enclose_back`."""
    bottom = r.space.top
    while r.done < r.count:
        r.space.top = bottom
        _enclose_box(r, r.done)
        r.done += 1


@jit
def enclose_back(r: ReachRecord) -> None:
    """From `seeds`, a loss's gradient with respect to the tube, find those with respect to the
    weights and to the radii of the box."""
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
