"""Compiles guards to one table, which holds the first match for every case that they tell apart.

A case is a state, a class of each counter's values, and a set of events. Its index is
`(state * classes + class) * 2**events + mask`, where event i is bit i of the mask.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import ARRAYS, Indices
from reqward.expr.program import Program
from reqward.expr.tree import COMPARISONS, Expr, number, read
from reqward.machines.parts import Counter, Transition, whole

MAX_CASES = 2**20


class CounterTest(NamedTuple):
    """A counter that some guard reads. Its class is the number of `cuts` that it has reached."""

    position: int
    cuts: tuple[int, ...]
    stride: int  # what each class adds to a case's index


def comparisons(guard: Expr, counters: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each counter that a guard tests, with the number. Refuse what no table can hold."""
    if guard.op not in COMPARISONS:
        for part in guard.args:
            yield from comparisons(part, counters)
        return
    left, right = sorted(guard.args, key=lambda side: side.op == "number")
    if left.op == "name" and left.name in counters and right.op == "number":
        yield left.name, whole(right.number, {})
    elif left.op != "number" and (left.op, guard.op, right) != ("name", "ne", number(0)):
        raise InputError(
            f'"{guard}" is neither an event nor a counter compared with a number.',
            'Join events with "and", "or" and "not", and test counters as in "n > 0".',
        )


def strides(events: Sequence[str], counters: Sequence[Counter]) -> list[int]:
    """Return what a class of each counter adds to an index, and last what a state adds."""
    sizes = [len(counter.cuts) + 1 for counter in counters]
    return [2 ** len(events) * math.prod(sizes[:place]) for place in range(len(sizes) + 1)]


def first_matches(
    states: Sequence[str],
    events: Sequence[str],
    counters: Sequence[Counter],
    transitions: Sequence[Transition],
) -> Indices:
    """Return, with a row for each state, the position of the transition that each case takes."""
    *steps, size = strides(events, counters)
    if size * len(states) > MAX_CASES:
        raise InputError(
            f"{len(states)} states, {len(events)} events and the counters' tests make "
            f"{size * len(states):,} cases; the limit is {MAX_CASES:,}.",
            "Each event doubles them: join events that always appear together into one.",
        )
    cases = np.arange(size, dtype=np.int32)
    columns = {event: (cases >> bit) & 1 for bit, event in enumerate(events)}
    for counter, step in zip(counters, steps, strict=True):
        examples = np.array([min(counter.cuts, default=0) - 1, *counter.cuts])
        columns[counter.name] = examples[cases // step % len(examples)]
    reads = {name: read("cases", name) for name in columns}
    table = np.zeros((len(states), size), np.intp)
    for position, transition in reversed(list(enumerate(transitions))):
        [holds], _ = Program(("cases",), reads, (transition.guard,)).function(ARRAYS)(columns)
        np.copyto(table[states.index(transition.source)], position, where=holds)
    return table
