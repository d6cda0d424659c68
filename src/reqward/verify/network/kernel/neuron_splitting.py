"""Branch and bound over the ranges of unstable neurons, with the bounds of `ascent`.

`split_neurons` refutes clauses, depth first. `refine` tightens the root's own pre-activation
bounds, each by a small best-first tree.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit
from reqward.native.memory import LANES, Floats
from reqward.sets.layout import SATURATION
from reqward.verify.network.kernel import layout
from reqward.verify.network.kernel.ascent import ascend
from reqward.verify.network.kernel.attack import try_point
from reqward.verify.network.kernel.domains import (
    choose_split,
    domain,
    fields,
    in_lane,
    load,
    numbers,
    set_range,
    store,
)
from reqward.verify.network.kernel.layout import (
    LOG_ENTRY,
    LOSS,
    NEAR_MISS,
    SAMPLE,
    WORK,
    NetworkMemory,
)
from reqward.verify.network.kernel.neuron import curve, is_linear
from reqward.verify.network.kernel.primitives import copy, fill, vector
from reqward.verify.network.kernel.tree_layout import (
    BOUNDS,
    CANDIDATE_AT,
    CHOSEN,
    DOMAIN_HEAD,
    FIELDS,
    GROUP,
    HEADS,
    HIGH,
    LOW,
    LOWER_BOUND,
    MARGINS,
    NEWLY_SPLIT,
    NOT_YET_BOUNDED,
    NUMBER,
    OBJECTIVE,
    SPLIT_AT,
    SPLIT_NODE,
    SPLITS,
    STUCK,
    THRESHOLDS,
    UNITS,
    Tree,
)

_RANGE_STEPS, _ROOT_STEPS = 10, 20  # of ascent for a neuron's range: in a tree, and at its root
_NODE_WORK, _COLUMN_WORK = 400, 16  # estimates for one step: of a node, and of GROUP weights


@jit
def _scratch(t: Tree, row: int) -> Floats:
    return numbers(at(t.scratch, row))


@jit
def _load_lane(
    m: NetworkMemory, t: Tree, row: Floats, lane: int, objective: int, threshold: float
) -> None:
    """Put a domain in a lane, to bound `objective` until that passes `threshold`."""
    load(m, t, row, lane, objective, objective == row[OBJECTIVE])
    _scratch(t, THRESHOLDS)[lane], _scratch(t, UNITS)[lane] = threshold, t.width[abs(objective) - 1]


@jit
def _bound(m: NetworkMemory, t: Tree, count: int, steps: int) -> None:
    """Bound the first `count` lanes."""
    fill(at(_scratch(t, THRESHOLDS), count), -math.inf, LANES - count)
    t.scratch[BOUNDS], t.scratch[MARGINS] = ascend(
        t, t.scratch[THRESHOLDS], t.scratch[UNITS], m.roundoff, steps
    )
    nodes = t.start[t.levels + 1]
    m.control[WORK] -= (steps + 2) * (
        _NODE_WORK * nodes + _COLUMN_WORK * t.forwards.group_at[nodes // GROUP]
    )
    t.bounded += count


@jit
def _threshold(m: NetworkMemory, t: Tree, row: Floats, objective: int) -> float:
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
def _is_unstable(m: NetworkMemory, t: Tree, row: Floats, k: int) -> bool:
    return not is_linear(curve(m, max(t.neuron[k], 0)), fields(row, k)[LOW], fields(row, k)[HIGH])


@jit
def _log_leaf(t: Tree, number: float, lane: int) -> None:
    """Record the multipliers `nu` that refute a lane's domain, for a certificate."""
    if t.log_size:
        entry = at(t.leaves, (t.unstable + 1) * t.leaf_count)
        entry[0], t.leaf_count = number, t.leaf_count + 1
        for k in range(t.unstable):
            entry[k + 1] = numbers(at(t.nu, t.node[k]))[lane]


@jit
def _log_split(t: Tree, number: float, node: int, split_at: float) -> None:
    if t.log_size:
        entry, t.split_count = at(t.splits, LOG_ENTRY * t.split_count), t.split_count + 1
        entry[0], entry[1], entry[2], entry[3] = number, node, split_at, t.next_number


@jit
def _log_is_full(t: Tree) -> bool:
    return bool(t.log_size and max(t.split_count, t.leaf_count) + LANES > t.log_size)


@jit
def _tighten(m: NetworkMemory, t: Tree, row: Floats, first: int, count: int, steps: int) -> bool:
    """Bound both sides of the nodes jobs[first:][:count], at most LANES / 2, on one domain.
    Return whether any of it is left."""
    for lane in range(2 * count):
        objective = (t.jobs[first + lane // 2] + 1) * (1 - 2 * (lane % 2))
        _load_lane(m, t, row, lane, objective, _threshold(m, t, row, objective))
    _bound(m, t, 2 * count, steps)
    left = True
    for lane in range(2 * count):
        objective = (t.jobs[first + lane // 2] + 1) * (1 - 2 * (lane % 2))
        bound, ends = _scratch(t, BOUNDS)[lane], fields(row, abs(objective) - 1)
        if t.log_size:  # as a split, whose outer part this lane refutes with a margin to spare
            bound -= _scratch(t, MARGINS)[lane]
            if bound > (ends[LOW] if objective > 0 else -ends[HIGH]):
                _log_split(t, objective, abs(objective) - 1, bound if objective > 0 else -bound)
                _log_leaf(t, objective, lane)
        left &= _narrow(row, objective, bound)
    return left


@jit
def _needs_retightening(t: Tree, row: Floats) -> bool:
    return bool(t.retighten and row[NEWLY_SPLIT])


@jit
def _expand(m: NetworkMemory, t: Tree, threshold: float, best_first: bool) -> int:
    """Split the top domains, and keep those halves whose bounds do not pass the threshold.

    The lowest bound ends on top: of all if `best_first`, and else of the new ones. Return the lane
    of the lowest new one, or -1 if none is kept.
    """
    count, free = 0, t.capacity - t.height
    while t.height and count + 2 <= min(LANES, 2 * free):
        row = domain(t, t.height - 1)
        node = int(row[SPLIT_NODE])
        if node == STUCK or (count and _needs_retightening(t, row)):
            break
        t.height -= 1
        if node != NOT_YET_BOUNDED:
            _log_split(t, row[NUMBER], node, row[SPLIT_AT])
        for half in range(1 if node == NOT_YET_BOUNDED else 2):
            _load_lane(m, t, row, count, int(row[OBJECTIVE]), threshold)
            head = _scratch(t, HEADS + count)
            copy(head, row, DOMAIN_HEAD)
            if node != NOT_YET_BOUNDED:
                ends = fields(row, node)
                least, most = (row[SPLIT_AT], ends[HIGH]) if half else (ends[LOW], row[SPLIT_AT])
                set_range(m, t, node, count, least, most)
                head[NUMBER], head[NEWLY_SPLIT] = t.next_number, 1
                head[SPLITS] += 1
                t.next_number += 1
            count += 1
    _bound(m, t, count, t.steps)
    choose_split(t, at(t.scratch, CHOSEN))
    floor, lowest, bounds = 0 if best_first else t.height, -1, _scratch(t, BOUNDS)
    for lane in range(count):
        head = _scratch(t, HEADS + lane)
        if bounds[lane] > threshold:
            _log_leaf(t, head[NUMBER], lane)
            continue
        lowest = lane if lowest < 0 or bounds[lane] < bounds[lowest] else lowest
        head[LOWER_BOUND] = bounds[lane] if bounds[lane] > head[LOWER_BOUND] else head[LOWER_BOUND]
        within_rounding = (
            not best_first and bounds[lane] > threshold - NEAR_MISS * _scratch(t, MARGINS)[lane]
        )
        head[SPLIT_NODE] = node = STUCK if within_rounding else int(_scratch(t, CHOSEN)[lane])
        head[SPLIT_AT] = in_lane(t, max(node, 0), lane)[LANES * CANDIDATE_AT]
        copy(domain(t, t.height), head, DOMAIN_HEAD)
        store(t, domain(t, t.height), lane)
        position, t.height = t.height, t.height + 1
        while position > floor and domain(t, position - 1)[LOWER_BOUND] < head[LOWER_BOUND]:
            t.order[position], t.order[position - 1] = t.order[position - 1], t.order[position]
            position -= 1
    return lowest


@jit
def _retighten(m: NetworkMemory, t: Tree, row: Floats) -> bool:
    """Tighten every unstable node's range to a domain's splits. Return whether any of it is
    left."""
    count = 0
    for k in range(t.unstable):
        if _is_unstable(m, t, row, k):
            t.jobs[count], count = k, count + 1
    for first in range(0, count, LANES // 2):
        if not _tighten(
            m, t, row, first, min(LANES // 2, count - first), max(_RANGE_STEPS, t.steps // 2)
        ):
            return False
    row[NEWLY_SPLIT], row[SPLIT_NODE] = 0, NOT_YET_BOUNDED
    return True


@jit
def _retighten_top(m: NetworkMemory, t: Tree) -> None:
    """Retighten as many top domains as one expansion takes, and drop the empty ones."""
    for position in range(t.height - 1, max(t.height - 1 - LANES // 2, -1), -1):
        if _needs_retightening(t, domain(t, position)) and not _retighten(
            m, t, domain(t, position)
        ):
            t.height -= 1
            for above in range(position, t.height):
                t.order[above], t.order[above + 1] = t.order[above + 1], t.order[above]


@jit
def split_neurons(m: NetworkMemory, t: Tree) -> None:
    """Work off the pool, depth first, until it is empty, the work or the log is used up, a point
    reaches the TARGET_LOSS, or the top domain has STALLED: a linear program must decide it."""
    while t.height and m.control[WORK] > 0 and m.best[LOSS] > m.best[layout.TARGET_LOSS]:
        if m.stop[0] or _log_is_full(t):
            return
        if domain(t, t.height - 1)[SPLIT_NODE] == STUCK or t.height == t.capacity:
            m.control[layout.STALLED] = 1
            return
        if _needs_retightening(t, domain(t, t.height - 1)):
            _retighten_top(m, t)
            continue
        lane = _expand(m, t, 0.0, False)
        if lane >= 0:
            for i in range(m.size[0]):
                vector(m, SAMPLE)[i] = min(max(numbers(at(t.mean, i))[lane], t.low[i]), t.high[i])
            try_point(m, vector(m, SAMPLE), -1)


@jit
def _best_first(m: NetworkMemory, t: Tree, objective: int) -> None:
    """Tighten one of the root's bounds to the least over the leaves of a tree of `limit`
    domains."""
    t.height, threshold, last = 1, _threshold(m, t, t.root, objective), t.bounded + t.limit
    row = domain(t, 0)
    copy(row, t.root, DOMAIN_HEAD + FIELDS * t.unstable)
    row[OBJECTIVE], row[LOWER_BOUND], row[SPLIT_NODE] = objective, -math.inf, NOT_YET_BOUNDED
    while 0 < t.height < t.capacity and t.bounded < last and not m.stop[0]:
        if domain(t, t.height - 1)[SPLIT_NODE] == STUCK:
            break
        _expand(m, t, threshold, True)
    _narrow(t.root, objective, domain(t, t.height - 1)[LOWER_BOUND] if t.height else threshold)


@jit
def refine(m: NetworkMemory, t: Tree) -> None:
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
            if _is_unstable(m, t, t.root, k):
                _best_first(m, t, sign * (k + 1))
