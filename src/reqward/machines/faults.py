"""What `check` says about a machine. Any events may occur together, as far as it knows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from reqward.machines.graph import Graph, cases, explore, progress
from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, SUCCESS, Configuration, Transition
from reqward.machines.values import best_values, constant

_MAX_GAMMA = 0.999  # stands for any greater discount, under which values would not settle
_TIE = 1e-5  # of the largest value: moves that are worth so nearly the same are both the best


def faults(machine: Machine, gamma: float = 0.99) -> list[str]:
    """Return a sentence for each likely mistake. `gamma` is the learner's discount."""
    graph = explore(machine, [machine.start], saturate=False)
    found = (
        *_unreachable(machine, graph),
        *_shadowed(machine),
        *(
            f'{gap}, so it stays; if that is meant, write "otherwise: stay"'
            for gap in missing(machine)
        ),
        *_negative(machine, graph),
        *_cycles(machine, min(gamma, _MAX_GAMMA)),
    )
    return [f"machine: {fault}" for fault in dict.fromkeys(found)]


def _unreachable(machine: Machine, graph: Graph) -> Iterator[str]:
    reached = {machine.start[0], *(there[0] for moves in graph.values() for _, there in moves)}
    within = " while the counters stay in their ranges" if machine.counters else ""
    for state in (*machine.states, SUCCESS):
        if state not in reached:
            yield f'the state "{state}" is unreachable{within}'


def _shadowed(machine: Machine) -> Iterator[str]:
    taken = set(np.unique(machine.table).tolist())
    for position, transition in enumerate(machine.transitions):
        if position not in taken and transition.when is not None:
            yield (
                f"{transition} is never taken: it is shadowed by those before it, or its guard "
                "cannot hold"
            )


def missing(machine: Machine) -> Iterator[str]:
    """Yield a sentence for each state with a step that no transition matches, unless the machine
    says what happens `otherwise`."""
    gaps: dict[Transition, Configuration] = {}
    graph = {} if machine.otherwise else explore(machine, [machine.start], saturate=False)
    for here, moves in graph.items():
        for taken, _ in moves:
            if taken.when is None:
                gaps.setdefault(taken, here)
    for taken, (state, counters) in gaps.items():
        masks = np.flatnonzero(cases(machine, state, counters) == machine.transitions.index(taken))
        mask = min(masks.tolist(), key=int.bit_count)
        events = [event for bit, event in enumerate(machine.events) if mask >> bit & 1]
        values = (f" and {n} = {x}" for n, x in zip(machine.counter_names, counters, strict=True))
        yield (
            f'a transition is missing from the state "{state}": none matches a step with '
            f"{' and '.join(events) or 'no event'}{''.join(values)}"
        )


def _negative(machine: Machine, graph: Graph) -> Iterator[str]:
    for (_, before), moves in graph.items():
        for taken, (state, after) in moves:
            for counter, old, new in zip(machine.counters, before, after, strict=True):
                if new < counter.low <= old and state not in ENDS:
                    sink = f"below its min of {counter.low}" if counter.low else "negative"
                    yield (
                        f'the counter "{counter.name}" can go {sink} by {taken}; add '
                        f'"and {counter.name} >= {counter.low + old - new}" to that guard'
                    )


def _cycles(machine: Machine, gamma: float) -> Iterator[str]:
    """Yield each reward cycle: one that an optimal policy prefers to finishing, among the moves
    that keep success in reach."""
    graph, nearness = explore(machine, [machine.start], saturate=True), progress(machine)
    graph = {
        here: [(taken, there) for taken, there in moves if nearness[there]]
        for here, moves in graph.items()
        if nearness[here]
    }
    if not graph:
        return
    values = best_values({u: [(t.reward, v) for t, v in each] for u, each in graph.items()}, gamma)
    slack = _TIE * max(map(abs, values.values()))
    best: Graph = {}
    for here, moves in graph.items():
        worth = [constant(t.reward) + gamma * values.get(there, 0) for t, there in moves]
        best[here] = [move for move, x in zip(moves, worth, strict=True) if x >= max(worth) - slack]
    seen = _finishing(best)
    for here in graph:
        path: dict[Configuration, Transition] = {}
        while here not in seen:
            seen.add(here)
            path[here], here = best[here][0]
        cycle = [*path.values()][[*path].index(here) :] if here in path else []
        if cycle and all(isinstance(taken.reward, float) for taken in cycle):
            rounds = ", then ".join(dict.fromkeys(map(str, cycle)))
            yield (
                f"a reward cycle pays more than finishing, at a discount of {gamma:g}: {rounds} "
                f"pays {sum(constant(t.reward) for t in cycle):g} each time round"
            )


def _finishing(graph: Graph) -> set[Configuration]:
    """Return the configurations from which these moves can lead to an end."""
    sources: dict[Configuration, list[Configuration]] = {}
    for here, moves in graph.items():
        for _, there in moves:
            sources.setdefault(there, []).append(here)
    found, pending = set(), [there for there in sources if there not in graph]
    while pending:
        if (place := pending.pop()) not in found:
            found.add(place)
            pending += sources.get(place, ())
    return found
