"""Branch and bound over the ranges of neurons."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import LANES, Floats
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel import layout
from reqward.verify.network.kernel.ascent import ascend
from reqward.verify.network.kernel.attack import try_point
from reqward.verify.network.kernel.domains import (
    choose,
    domain,
    fields,
    in_lane,
    load,
    numbers,
    set_range,
    store,
)
from reqward.verify.network.kernel.layout import LOSS, WORK, Memory
from reqward.verify.network.kernel.neuron import curve, is_linear
from reqward.verify.network.kernel.primitives import copy, fill, vector
from reqward.verify.network.kernel.tree_layout import (
    CHOICE,
    CUT,
    CUT_AT,
    DOMAIN_HEAD,
    FIELDS,
    GROUP,
    HALVINGS,
    HIGH,
    LEAST,
    LOW,
    NEWLY_CUT,
    NUMBER,
    OBJECTIVE,
    STUCK,
    UNBOUNDED,
    Tree,
)

# Rows of `lane`, after the GROUP that `ascent` uses.
_GOAL, _UNIT, _BOUND, _PAID, _CHOSEN, _HEADS = range(GROUP, GROUP + 6)
_RANGE_STEPS, _ROOT_STEPS = 10, 20  # of ascent for a neuron's range: in a tree, and at its root
_NODE_WORK = 400  # of one step for one node, beside 4 for each weight


@jit
def _scratch(t: Tree, row: int) -> Floats:
    return numbers(at(t.lane, row))


@jit
def _put(m: Memory, t: Tree, row: Floats, lane: int, objective: int, goal: float) -> None:
    load(m, t, row, lane, objective, objective == row[OBJECTIVE])
    _scratch(t, _GOAL)[lane], _scratch(t, _UNIT)[lane] = goal, t.width[abs(objective) - 1]


@jit
def _bound(m: Memory, t: Tree, count: int, steps: int) -> None:
    """Bound the first `count` lanes."""
    fill(at(_scratch(t, _GOAL), count), -math.inf, LANES - count)
    t.lane[_BOUND], t.lane[_PAID] = ascend(t, t.lane[_GOAL], t.lane[_UNIT], m.margin, steps)
    nodes = t.start[t.levels + 1]
    m.control[WORK] -= (steps + 2) * (_NODE_WORK * nodes + 16 * t.forwards.group_at[nodes // GROUP])
    t.bounded += count


@jit
def _goal(m: Memory, t: Tree, row: Floats, objective: int) -> float:
    """Return the bound at which a neuron's range would be past its next kink, or be empty."""
    k = abs(objective) - 1
    f, least, most = curve(m, max(t.neuron[k], 0)), fields(row, k)[LOW], fields(row, k)[HIGH]
    for kink in (f.low, f.high) if objective > 0 else (f.high, f.low):
        if f.row == SATURATION and least < kink < most:
            return float(kink if objective > 0 else -kink)
    return float(most if objective > 0 else -least)


@jit
def _narrow(row: Floats, objective: int, bound: float) -> bool:
    """Take up a bound on an objective. Return whether any of its range is left."""
    ends = fields(row, abs(objective) - 1)
    if objective > 0 and bound > ends[LOW]:
        ends[LOW] = bound
    elif objective < 0 and -bound < ends[HIGH]:
        ends[HIGH] = -bound
    return bool(ends[LOW] <= ends[HIGH])


@jit
def _bends(m: Memory, t: Tree, row: Floats, k: int) -> bool:
    return not is_linear(curve(m, max(t.neuron[k], 0)), fields(row, k)[LOW], fields(row, k)[HIGH])


@jit
def _log_leaf(t: Tree, number: float, lane: int) -> None:
    if t.log_size:
        entry = at(t.leaves, (t.bent + 1) * t.leaf_count)
        entry[0], t.leaf_count = number, t.leaf_count + 1
        for k in range(t.bent):
            entry[k + 1] = numbers(at(t.nu, t.node[k]))[lane]


@jit
def _log_cut(t: Tree, number: float, choice: int, cut: float) -> None:
    if t.log_size:
        entry, t.cut_count = at(t.cuts, 4 * t.cut_count), t.cut_count + 1
        entry[0], entry[1], entry[2], entry[3] = number, choice, cut, t.next_number


@jit
def _log_is_full(t: Tree) -> bool:
    return bool(t.log_size and max(t.cut_count, t.leaf_count) + LANES > t.log_size)


@jit
def _tighten(m: Memory, t: Tree, row: Floats, first: int, count: int, steps: int) -> bool:
    """Bound both sides of the nodes jobs[first:][:count], at most LANES / 2, on one domain.
    Return whether any of it is left."""
    for lane in range(2 * count):
        objective = (t.jobs[first + lane // 2] + 1) * (1 - 2 * (lane % 2))
        _put(m, t, row, lane, objective, _goal(m, t, row, objective))
    _bound(m, t, 2 * count, steps)
    left = True
    for lane in range(2 * count):
        objective = (t.jobs[first + lane // 2] + 1) * (1 - 2 * (lane % 2))
        bound, ends = _scratch(t, _BOUND)[lane], fields(row, abs(objective) - 1)
        if t.log_size:  # as a cut, whose outer part this lane refutes with a margin to spare
            bound -= _scratch(t, _PAID)[lane]
            if bound > (ends[LOW] if objective > 0 else -ends[HIGH]):
                _log_cut(t, objective, abs(objective) - 1, bound if objective > 0 else -bound)
                _log_leaf(t, objective, lane)
        left &= _narrow(row, objective, bound)
    return left


@jit
def _is_due(t: Tree, row: Floats) -> bool:
    return bool(t.retighten and row[NEWLY_CUT])


@jit
def _expand(m: Memory, t: Tree, goal: float, ordered: bool) -> int:
    """Replace the top domains by those of their halves that stay under the goal. The lowest
    bound ends on top: of all if `ordered`, and else of the new ones. Return its lane, or -1."""
    count, room = 0, t.capacity - t.height
    while t.height and count + 2 <= min(LANES, 2 * room):
        row = domain(t, t.height - 1)
        choice = int(row[CHOICE])
        if choice == STUCK or (count and _is_due(t, row)):
            break
        t.height -= 1
        if choice != UNBOUNDED:
            _log_cut(t, row[NUMBER], choice, row[CUT])
        for half in range(1 if choice == UNBOUNDED else 2):
            _put(m, t, row, count, int(row[OBJECTIVE]), goal)
            head = _scratch(t, _HEADS + count)
            copy(head, row, DOMAIN_HEAD)
            if choice != UNBOUNDED:
                ends = fields(row, choice)
                least, most = (row[CUT], ends[HIGH]) if half else (ends[LOW], row[CUT])
                set_range(m, t, choice, count, least, most)
                head[NUMBER], head[NEWLY_CUT] = t.next_number, 1
                head[HALVINGS] += 1
                t.next_number += 1
            count += 1
    _bound(m, t, count, t.steps)
    choose(t, at(t.lane, _CHOSEN))
    floor, lowest, bounds = 0 if ordered else t.height, -1, _scratch(t, _BOUND)
    for lane in range(count):
        head = _scratch(t, _HEADS + lane)
        if bounds[lane] > goal:
            _log_leaf(t, head[NUMBER], lane)
            continue
        lowest = lane if lowest < 0 or bounds[lane] < bounds[lowest] else lowest
        head[LEAST] = bounds[lane] if bounds[lane] > head[LEAST] else head[LEAST]
        hairline = not ordered and bounds[lane] > goal - 3 * _scratch(t, _PAID)[lane]
        head[CHOICE] = choice = STUCK if hairline else int(_scratch(t, _CHOSEN)[lane])
        head[CUT] = in_lane(t, max(choice, 0), lane)[LANES * CUT_AT]
        copy(domain(t, t.height), head, DOMAIN_HEAD)
        store(t, domain(t, t.height), lane)
        position, t.height = t.height, t.height + 1
        while position > floor and domain(t, position - 1)[LEAST] < head[LEAST]:
            t.order[position], t.order[position - 1] = t.order[position - 1], t.order[position]
            position -= 1
    return lowest


@jit
def _retighten(m: Memory, t: Tree, row: Floats) -> bool:
    """Tighten every bent node's range to a domain's cuts. Return whether any of it is left."""
    count = 0
    for k in range(t.bent):
        if _bends(m, t, row, k):
            t.jobs[count], count = k, count + 1
    for first in range(0, count, LANES // 2):
        if not _tighten(
            m, t, row, first, min(LANES // 2, count - first), max(_RANGE_STEPS, t.steps // 2)
        ):
            return False
    row[NEWLY_CUT], row[CHOICE] = 0, UNBOUNDED
    return True


@jit
def _retighten_top(m: Memory, t: Tree) -> None:
    """Retighten as many top domains as one expansion takes, and drop the empty ones."""
    for position in range(t.height - 1, max(t.height - 1 - LANES // 2, -1), -1):
        if _is_due(t, domain(t, position)) and not _retighten(m, t, domain(t, position)):
            t.height -= 1
            for above in range(position, t.height):
                t.order[above], t.order[above + 1] = t.order[above + 1], t.order[above]


@jit
def branch(m: Memory, t: Tree) -> None:
    """Work off the pool, depth first, until it is empty, the work or the log is used up, a wanted
    point turns up, or the top domain has STALLED: a linear program must decide it."""
    while t.height and m.control[WORK] > 0 and m.best[LOSS] > m.best[layout.WANTED]:
        if m.stop[0] or _log_is_full(t):
            return
        if domain(t, t.height - 1)[CHOICE] == STUCK or t.height == t.capacity:
            m.control[layout.STALLED] = 1
            return
        if _is_due(t, domain(t, t.height - 1)):
            _retighten_top(m, t)
            continue
        lane = _expand(m, t, 0.0, False)
        if lane >= 0:
            for i in range(m.size[0]):
                vector(m, 0)[i] = min(max(numbers(at(t.mean, i))[lane], t.low[i]), t.high[i])
            try_point(m, vector(m, 0), -1)


@jit
def _best_first(m: Memory, t: Tree, objective: int) -> None:
    """Tighten one of the root's bounds, by a tree of `limit` domains."""
    t.height, goal, last = 1, _goal(m, t, t.root, objective), t.bounded + t.limit
    row = domain(t, 0)
    copy(row, t.root, DOMAIN_HEAD + FIELDS * t.bent)
    row[OBJECTIVE], row[LEAST], row[CHOICE] = objective, -math.inf, UNBOUNDED
    while 0 < t.height < t.capacity and t.bounded < last and not m.stop[0]:
        if domain(t, t.height - 1)[CHOICE] == STUCK:
            break
        _expand(m, t, goal, True)
    _narrow(t.root, objective, domain(t, t.height - 1)[LEAST] if t.height else goal)


@jit
def refine(m: Memory, t: Tree) -> None:
    """Tighten the root's bounds on the nodes in `jobs`, until the work is used up."""
    while t.jobs_left and m.control[WORK] > 0 and not m.stop[0] and not _log_is_full(t):
        if t.limit <= 1:
            count = min(t.jobs_left, LANES // 2)
            t.jobs_left -= count
            _tighten(m, t, t.root, t.jobs_left, count, t.limit * _ROOT_STEPS)
            continue
        t.jobs_left -= 1
        k = t.jobs[t.jobs_left]
        first = 1 if fields(t.root, k)[LOW] + fields(t.root, k)[HIGH] > 0 else -1
        for sign in (first, -first):
            if _bends(m, t, t.root, k):
                _best_first(m, t, sign * (k + 1))
