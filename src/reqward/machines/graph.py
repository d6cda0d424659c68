"""The configurations that a machine can reach if any events may occur, and their distance from
success."""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterable
from operator import add

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Indices
from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, SUCCESS, Configuration, Transition

MAX_CONFIGURATIONS = 100_000
Graph = dict[Configuration, list[tuple[Transition, Configuration]]]
"""The transitions that each configuration can take, and where each leads."""


def sizes(machine: Machine) -> list[int]:
    """Return how many values each saturated counter has: its range, one for all below, and one for
    all above."""
    found = [counter.high - counter.low + 3 for counter in machine.counters]
    if (size := len(machine.states) * math.prod(found)) > MAX_CONFIGURATIONS:
        raise InputError(
            f"the states and the counters' ranges make {size:,} configurations; the limit is "
            f"{MAX_CONFIGURATIONS:,}.",
            "Use fewer counters, or lower their max.",
        )
    return found


def cases(machine: Machine, state: str, counters: tuple[int, ...]) -> Indices:
    """Return the position of the transition that each mask of events takes from here."""
    first = sum(stride * bisect(cuts, counters[i]) for i, cuts, stride in machine.tests)
    return machine.table[machine.numbers[state], first : first + 2 ** len(machine.events)]


def saturated(machine: Machine, counters: Iterable[int]) -> tuple[int, ...]:
    """Return the counters, with none further than 1 outside its range."""
    pairs = zip(counters, machine.counters, strict=True)
    return tuple(min(max(value, c.low - 1), c.high + 1) for value, c in pairs)


def explore(machine: Machine, seeds: Iterable[Configuration], saturate: bool) -> Graph:
    """Return the moves from each configuration that the seeds lead to, the nearest first.

    Where a counter gets further than 1 outside its range, it is held there if `saturate` is set.
    Otherwise the search stops, so that every path in the graph is one that the machine has.
    """
    graph: Graph = {}
    pending, options = deque(seeds), dict[tuple[object, ...], list[Transition]]()
    while pending and len(graph) <= MAX_CONFIGURATIONS:
        state, counters = here = pending.popleft()
        if here in graph or state in ENDS or counters != saturated(machine, counters):
            continue
        key = (state, *(bisect(cuts, counters[i]) for i, cuts, _ in machine.tests))
        if key not in options:
            options[key] = [machine.transitions[i] for i in np.unique(cases(machine, *here))]
        graph[here] = []
        for taken in options[key]:
            after = tuple(map(add, counters, taken.add)) if taken.add else counters
            there = taken.target, saturated(machine, after) if saturate else after
            graph[here].append((taken, there))
            pending.append(there)
    return graph


def configurations(machine: Machine) -> list[Configuration]:
    """Return the configurations that can be reached, and whose counters are in their ranges."""
    return [
        (state, counters)
        for state, counters in explore(machine, [machine.start], saturate=False)
        if all(c.low <= x <= c.high for x, c in zip(counters, machine.counters, strict=True))
    ]


@functools.lru_cache(maxsize=8)
def progress(machine: Machine) -> dict[Configuration, float]:
    """Return 1 - d / (1 + the greatest d) for each saturated configuration, in row-major order.

    d is the fewest transitions that lead to success. Where none do, the progress is 0.
    """
    pairs = zip(machine.counters, sizes(machine), strict=True)
    values = (range(counter.low - 1, counter.low - 1 + size) for counter, size in pairs)
    everything = list(itertools.product(machine.numbers, itertools.product(*values)))
    sources = defaultdict[Configuration, list[Configuration]](list)
    for here, moves in explore(machine, everything, saturate=True).items():
        for _, there in moves:
            sources[there].append(here)
    distance = {place: 0 for place in everything if place[0] == SUCCESS}
    pending = deque(distance)
    while pending:
        for source in sources[there := pending.popleft()]:
            if source not in distance:
                distance[source] = distance[there] + 1
                pending.append(source)
    beyond = max(distance.values()) + 1
    return {place: 1 - distance.get(place, beyond) / beyond for place in everything}
