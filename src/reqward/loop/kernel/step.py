"""One step of the closed loop on sets, with branching wherever a switch is open.

The step is first enclosed whole. If a switch was open, it is repeated for each case of up to
CASE_DEPTH switches, with the set narrowed to that case. The cases cover the set, so their
successors cover its successor.
"""

from __future__ import annotations

import math

from reqward.loop.kernel.flow import flow
from reqward.loop.kernel.layout import ReachRecord, Registers
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import Ints, Record, fields
from reqward.sets.arena import allocate, as_form, as_ints, compact, copied, new_forms
from reqward.sets.choice import enclose_argmax
from reqward.sets.forms import condensed, interval, is_number, larger, smaller
from reqward.sets.layout import CASE_DEPTH, Forms
from reqward.sets.narrow import narrow
from reqward.sets.network import enclose_network

MAX_BRANCHES = 32  # the most branches that one box may become
CAPACITY = MAX_BRANCHES * (1 + 2**CASE_DEPTH)  # of the cases of one step


class SetBranches(Record):
    """The sets that one start box has become. Each array has the branch as its first axis."""

    count: int
    forms: Forms  # (branch, state)
    used: Ints  # how many symbols
    old: Ints  # the symbols from here on are the errors of the latest step
    split: Ints  # whether it has cases
    held: Ints  # (branch, claim): it held on the way here


_as_branches, _BRANCHES_WORDS = viewing(SetBranches), len(fields(SetBranches))


@jit
def new_branches(r: ReachRecord, capacity: int) -> SetBranches:
    s = r.space
    branches = _as_branches(allocate(s, _BRANCHES_WORDS))
    branches.count, branches.forms = 0, new_forms(s, capacity * r.program.state.count)
    branches.used, branches.old = as_ints(allocate(s, capacity)), as_ints(allocate(s, capacity))
    branches.split = as_ints(allocate(s, capacity))
    branches.held = as_ints(allocate(s, capacity * r.program.failed.count))
    return branches


@jit
def copy_branch(r: ReachRecord, to: SetBranches, source: SetBranches, branch: int) -> None:
    """Append a branch to `to`. That may be `source` itself, which is then compacted in place."""
    size, claims, place = r.program.state.count, r.program.failed.count, to.count
    for i in range(size):
        to.forms[place * size + i] = source.forms[branch * size + i]
    for i in range(claims):
        to.held[place * claims + i] = source.held[branch * claims + i]
    to.used[place], to.old[place], to.count = source.used[branch], source.old[branch], place + 1


@jit
def gathered(r: ReachRecord, registers: Registers, spare: int) -> Forms:
    """Return the forms in these registers, with room for `spare` more."""
    forms = new_forms(r.space, registers.count + spare)
    for i in range(registers.count):
        forms[i] = r.frame[registers.at[i]]
    return forms


@jit
def _narrow_to_cases(r: ReachRecord, forms: Forms, count: int) -> None:
    """Narrow `forms` to each case whose guard was evaluated since the last narrowing. The array has
    room for CASE_DEPTH guards after its `count` forms."""
    s, guards = r.space, 0
    for i in range(s.depth):
        if at(s.cases, i).guard:
            forms[count + guards], guards = at(s.cases, i).guard, guards + 1
    for i in range(s.depth - 1, -1, -1):
        case = at(s.cases, i)
        if case.guard:
            guards, case.guard = guards - 1, as_form(0)
            least, most = (0.0, math.inf) if case.side > 0 else (-math.inf, 0.0)
            narrow(s, forms, count + guards, forms[count + guards], least, most)


@jit
def _control(r: ReachRecord) -> None:
    """Set the network's outputs, with one new symbol for each, or else its choice."""
    s, p, frame = r.space, r.program, r.frame
    network_inputs, count, shared = gathered(r, p.fed, 0), p.outputs.count, s.used
    if p.choices:
        frame[p.index], frame[p.value] = enclose_argmax(s, r.network, network_inputs, p.choices)
        return
    pre_activations, results = new_forms(s, count), new_forms(s, count)
    enclose_network(s, r.network, network_inputs, pre_activations, results)
    s.used = shared
    for j in range(count):
        frame[p.pre_activations.at[j]], frame[p.outputs.at[j]] = (
            pre_activations[j],
            condensed(s, results[j], shared),
        )


@jit
def _narrow_inputs(r: ReachRecord) -> None:
    """Narrow all that the rest of the step starts from."""
    p, frame, count = r.program, r.frame, 0
    registers = as_ints(allocate(r.space, p.carried.count + p.fed.count + p.outputs.count))
    for group in (p.carried, p.fed, p.outputs):
        for i in range(0 if p.choices and group is p.outputs else group.count):
            registers[count], count = group.at[i], count + 1
    forms = new_forms(r.space, count + CASE_DEPTH)
    for i in range(count):
        forms[i] = frame[registers[i]]
    _narrow_to_cases(r, forms, count)
    for i in range(count):
        frame[registers[i]] = forms[i]


@jit
def _add_successor(
    r: ReachRecord, before: SetBranches, branch: int, after: SetBranches, step: int
) -> None:
    """Add to `after` the branch's successor, in the cases that are taken."""
    s, p, frame, branching = r.space, r.program, r.frame, r.branching != 0
    size, place, mark = p.state.count, after.count, s.top
    s.used, s.open, held = before.used[branch], -1, at(after.held, place * p.failed.count)
    for i in range(p.failed.count):
        held[i] = 1
    for i in range(s.depth):
        at(s.cases, i).guard = as_form(0)
    for i in range(size):
        frame[p.carried.at[i]] = before.forms[branch * size + i]
    ranges = at(r.disturbances, 2 * r.varying * (step - 1) * p.disturbances.count)
    for i in range(p.disturbances.count):
        frame[p.disturbances.at[i]] = interval(s, ranges[2 * i], ranges[2 * i + 1])
    run(r, p.sense, p.sense.count, True)
    if r.network:
        _control(r)
    if s.depth:
        _narrow_inputs(r)
    run(r, p.act, p.act.count, True)
    if p.moving.count:
        period = p.period * (r.last_share if step == r.last_step else 1.0)
        flow(r, step - 1, period, held, as_ints(allocate(s, p.watched)))
    run(r, p.finish, p.finish.count, True)
    forms = gathered(r, p.next, CASE_DEPTH)
    _narrow_to_cases(r, forms, size)
    for i in range(size):
        after.forms[place * size + i] = forms[i]
    after.used[place], after.old[place], after.count = s.used, before.used[branch], place + 1
    if branching:
        compact(s, at(after.forms, place * size), size, mark)


@jit
def _by_cases(
    r: ReachRecord, before: SetBranches, branch: int, cases: SetBranches, step: int
) -> None:
    """Add to `cases` the branch's successors, by depth-first search: the first open switch is taken
    on, and then off."""
    s = r.space
    while True:
        if s.open >= 0 and s.depth < CASE_DEPTH:
            cases.count -= s.depth > 0  # that one is replaced by its own cases
            case, s.depth = at(s.cases, s.depth), s.depth + 1
            case.switch, case.side, case.level = s.open, 1, s.open_level
        else:
            while s.depth and at(s.cases, s.depth - 1).side < 0:
                s.depth -= 1
            if not s.depth:
                return
            at(s.cases, s.depth - 1).side = -1
        _add_successor(r, before, branch, cases, step)


@jit
def _merge(
    r: ReachRecord, wholes: SetBranches, branch: int, cases: SetBranches, first: int, last: int
) -> None:
    """Intersect a whole successor with the interval hull of its cases. A claim holds on it, and on
    each case, if it holds on the whole or on all the cases."""
    size, claims = r.program.state.count, r.program.failed.count
    for i in range(size):
        low, high, whole = math.inf, -math.inf, wholes.forms[branch * size + i]
        for case in range(first, last):
            x = cases.forms[case * size + i]
            low, high = smaller(low, x.low), larger(high, x.high)
        if low <= high and not is_number(whole):
            whole = wholes.forms[branch * size + i] = copied(r.space, whole)
            whole.low, whole.high = larger(whole.low, low), smaller(whole.high, high)
    for i in range(claims):
        everywhere = 1
        for case in range(first, last):
            everywhere &= cases.held[case * claims + i]
        wholes.held[branch * claims + i] |= everywhere
        for case in range(first, last):
            cases.held[case * claims + i] = wholes.held[branch * claims + i]


@jit
def advance(
    r: ReachRecord, branches: SetBranches, wholes: SetBranches, cases: SetBranches, step: int
) -> None:
    """Replace each branch by its successor or, if branching, by the cases of that. If those are
    too many, the branches stay whole, and the cases only tighten their bounds."""
    s, unsplit, wholes.count, cases.count = r.space, 0, 0, 0
    for branch in range(branches.count):
        first, s.depth = cases.count, 0
        _add_successor(r, branches, branch, wholes, step)
        r.switched |= s.open >= 0
        if r.branching and s.open >= 0:
            _by_cases(r, branches, branch, cases, step)
            _merge(r, wholes, branch, cases, first, cases.count)
        wholes.split[branch] = cases.count > first
        unsplit += cases.count == first
    branches.count, splitting = 0, unsplit + cases.count <= MAX_BRANCHES
    for branch in range(wholes.count):
        if not (splitting and wholes.split[branch]):
            copy_branch(r, branches, wholes, branch)
    for case in range(cases.count if splitting else 0):
        copy_branch(r, branches, cases, case)
