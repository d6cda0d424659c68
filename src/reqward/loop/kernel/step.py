"""One step of the closed loop on sets, taken case by case wherever a switch is open."""

from __future__ import annotations

import math

from reqward.loop.kernel.flow import flow
from reqward.loop.kernel.layout import Reach, Registers
from reqward.loop.kernel.on_forms import run
from reqward.native.compiler import at, jit, viewing
from reqward.native.memory import Ints, Record, fields
from reqward.sets.arena import as_form, as_ints, copied, keep_only, new_forms, take
from reqward.sets.choice import chosen
from reqward.sets.forms import between, folded, is_number, larger, smaller
from reqward.sets.layout import CASE_DEPTH, Forms
from reqward.sets.narrow import narrow
from reqward.sets.network import outputs

BRANCHES = 32  # the most members that one box may become
CAPACITY = BRANCHES * (1 + 2**CASE_DEPTH)


class Members(Record):
    """The sets that one box has become."""

    count: int
    forms: Forms  # (member, state)
    used: Ints  # symbols
    old: Ints  # those from here on are the errors of the latest step
    split: Ints  # whether it has cases
    held: Ints  # (member, claim): it held on the way here


_as_members, _MEMBERS_WORDS = viewing(Members), len(fields(Members))


@jit
def new_members(r: Reach, capacity: int) -> Members:
    s = r.space
    members = _as_members(take(s, _MEMBERS_WORDS))
    members.count, members.forms = 0, new_forms(s, capacity * r.program.state.count)
    members.used, members.old = as_ints(take(s, capacity)), as_ints(take(s, capacity))
    members.split = as_ints(take(s, capacity))
    members.held = as_ints(take(s, capacity * r.program.failed.count))
    return members


@jit
def copy_member(r: Reach, to: Members, source: Members, member: int) -> None:
    """Add a member to `to`, which may be `source` itself if it has fewer."""
    size, claims, place = r.program.state.count, r.program.failed.count, to.count
    for i in range(size):
        to.forms[place * size + i] = source.forms[member * size + i]
    for i in range(claims):
        to.held[place * claims + i] = source.held[member * claims + i]
    to.used[place], to.old[place], to.count = source.used[member], source.old[member], place + 1


@jit
def gathered(r: Reach, registers: Registers, spare: int) -> Forms:
    forms = new_forms(r.space, registers.count + spare)
    for i in range(registers.count):
        forms[i] = r.frame[registers.at[i]]
    return forms


@jit
def _narrow_to_cases(r: Reach, forms: Forms, count: int) -> None:
    """Narrow the forms, which have room for the guards after them, to the cases met lately."""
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
def _control(r: Reach) -> None:
    """Set the network's outputs, with one new symbol for each, or else its choice."""
    s, p, frame = r.space, r.program, r.frame
    fed, count, shared = gathered(r, p.fed, 0), p.outputs.count, s.used
    if p.choices:
        frame[p.index], frame[p.value] = chosen(s, r.network, fed, p.choices)
        return
    sums, results = new_forms(s, count), new_forms(s, count)
    outputs(s, r.network, fed, sums, results)
    s.used = shared
    for j in range(count):
        frame[p.pre_activations.at[j]], frame[p.outputs.at[j]] = (
            sums[j],
            folded(s, results[j], shared),
        )


@jit
def _narrow_inputs(r: Reach) -> None:
    """Narrow all that the rest of the step starts from."""
    p, frame, count = r.program, r.frame, 0
    registers = as_ints(take(r.space, p.carried.count + p.fed.count + p.outputs.count))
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
def _once(r: Reach, before: Members, member: int, after: Members, step: int) -> None:
    """Add to `after` the member's successor, in the cases that are taken."""
    s, p, frame, branching = r.space, r.program, r.frame, r.branching != 0
    size, place, mark = p.state.count, after.count, s.top
    s.used, s.open, held = before.used[member], -1, at(after.held, place * p.failed.count)
    for i in range(p.failed.count):
        held[i] = 1
    for i in range(s.depth):
        at(s.cases, i).guard = as_form(0)
    for i in range(size):
        frame[p.carried.at[i]] = before.forms[member * size + i]
    ranges = at(r.disturbances, 2 * r.varying * (step - 1) * p.disturbances.count)
    for i in range(p.disturbances.count):
        frame[p.disturbances.at[i]] = between(s, ranges[2 * i], ranges[2 * i + 1])
    run(r, p.sense, p.sense.count, True)
    if r.network:
        _control(r)
    if s.depth:
        _narrow_inputs(r)
    run(r, p.act, p.act.count, True)
    if p.moving.count:
        period = p.period * (r.last_share if step == r.last_step else 1.0)
        flow(r, step - 1, period, held, as_ints(take(s, p.watched)))
    run(r, p.finish, p.finish.count, True)
    forms = gathered(r, p.next, CASE_DEPTH)
    _narrow_to_cases(r, forms, size)
    for i in range(size):
        after.forms[place * size + i] = forms[i]
    after.used[place], after.old[place], after.count = s.used, before.used[member], place + 1
    if branching:
        keep_only(s, at(after.forms, place * size), size, mark)


@jit
def _by_cases(r: Reach, before: Members, member: int, cases: Members, step: int) -> None:
    """Add to `cases` the member's successors, taking the first open switch on and then off."""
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
        _once(r, before, member, cases, step)


@jit
def _merge(r: Reach, wholes: Members, member: int, cases: Members, first: int, last: int) -> None:
    """Bound a member by the hull of its cases, and let it hold what they all hold."""
    size, claims = r.program.state.count, r.program.failed.count
    for i in range(size):
        low, high, whole = math.inf, -math.inf, wholes.forms[member * size + i]
        for case in range(first, last):
            x = cases.forms[case * size + i]
            low, high = smaller(low, x.low), larger(high, x.high)
        if low <= high and not is_number(whole):
            whole = wholes.forms[member * size + i] = copied(r.space, whole)
            whole.low, whole.high = larger(whole.low, low), smaller(whole.high, high)
    for i in range(claims):
        everywhere = 1
        for case in range(first, last):
            everywhere &= cases.held[case * claims + i]
        wholes.held[member * claims + i] |= everywhere
        for case in range(first, last):
            cases.held[case * claims + i] = wholes.held[member * claims + i]


@jit
def advance(r: Reach, members: Members, wholes: Members, cases: Members, step: int) -> None:
    """Replace each member by its successor or, if branching, by the cases of that. If those are
    too many, the members stay whole, and the cases only tighten their bounds."""
    s, unsplit, wholes.count, cases.count = r.space, 0, 0, 0
    for member in range(members.count):
        first, s.depth = cases.count, 0
        _once(r, members, member, wholes, step)
        r.switched |= s.open >= 0
        if r.branching and s.open >= 0:
            _by_cases(r, members, member, cases, step)
            _merge(r, wholes, member, cases, first, cases.count)
        wholes.split[member] = cases.count > first
        unsplit += cases.count == first
    members.count, splitting = 0, unsplit + cases.count <= BRANCHES
    for member in range(wholes.count):
        if not (splitting and wholes.split[member]):
            copy_member(r, members, wholes, member)
    for case in range(cases.count if splitting else 0):
        copy_member(r, members, cases, case)
