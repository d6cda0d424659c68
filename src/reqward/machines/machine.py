"""The one kind of machine. A reward machine is a counting machine with no counters."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from operator import add
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.expr.resolve import Scope
from reqward.expr.tree import TRUE, Expr
from reqward.machines.guards import CounterTest, comparisons, first_matches, strides
from reqward.machines.parts import (
    ENDS,
    FAILURE,
    Configuration,
    Function,
    Reward,
    Transition,
    part,
    read_counter,
    read_reward,
    read_transition,
)
from reqward.machines.shaping import shaped_transitions

MAX_STATES, MAX_TRANSITIONS = 256, 2000
Events = Mapping[str, str | Function] | Function | Sequence[str]


class Machine:
    """A task in stages: a reward machine (Toro Icarte et al., 2022), which may have counters.

    Args:
        states: Each state's transitions, which are tried in order. A transition is a mapping with
            any of `when` (a guard over events and counters; always, by default), `to` (a state,
            "success" or "failure"; by default it stays), `add` (to counters) and `reward` (a
            number, an expression, or a function of `(obs, action, next_obs)`; by default 1 for
            success and otherwise the machine's `reward`).
        events: A condition or such a function for each name. It may instead be one function that
            returns the names that hold, or just the names.
        counters: For each name its start, or a mapping with `start`, `min` and `max`.
        start: The state in which it begins. By default the first.
        reward: What a step pays unless its transition says otherwise.
        otherwise: What a step does if no transition matches: "stay", the default, or "failure".
        constants: Named numbers that guards and numbers may use.

    Raises:
        InputError: For the first fault found.

    Examples:
        >>> import reqward
        >>> machine = reqward.Machine(
        ...     {
        ...         "fetch": [{"when": "coffee", "to": "deliver"}],
        ...         "deliver": [{"when": "office", "to": "success"}],
        ...     },
        ...     events={"coffee": "obs[0] > 1", "office": "obs[0] < -1"},
        ... )
        >>> machine.step(*machine.start, {"coffee"})
        ('deliver', (), 0.0)
        >>> machine.step("deliver", (), {"office"})
        ('success', (), 1.0)
    """

    def __init__(
        self,
        states: Mapping[Any, Sequence[Mapping[str, object]]],
        events: Events | None = None,
        *,
        counters: Mapping[str, object] | None = None,
        start: object = None,
        reward: Reward = 0.0,
        otherwise: str | None = None,
        constants: Mapping[str, float] | None = None,
    ) -> None:
        written = {str(state): list(transitions or ()) for state, transitions in states.items()}
        self.states, self.labels, self.otherwise = tuple(written), events, otherwise
        first = next(iter(written), "") if start is None else str(start)
        self._check_outline(written, first)
        self._read(written, counters or {}, reward, constants or {})
        self.start: Configuration = first, tuple(counter.start for counter in self.counters)
        self.counter_names = [counter.name for counter in self.counters]
        self.numbers = {state: number for number, state in enumerate((*self.states, *ENDS))}
        self._compile()

    def __repr__(self) -> str:
        return f"Machine(states={list(self.states)}, counters={self.counter_names})"

    def step(
        self, state: str, counters: tuple[int, ...], events: Iterable[str]
    ) -> tuple[str, tuple[int, ...], Reward]:
        """Take one step.

        Args:
            state: The state before it. `machine.start` has the first state and counters.
            counters: Each counter's value before it.
            events: The names of the events that hold.

        Returns:
            The next state, the next counters, and the reward. One that is not constant is
            returned as it was given.
        """
        taken = self.match(state, counters, events)
        if taken.add:
            counters = tuple(map(add, counters, taken.add))
        return taken.target, counters, taken.reward

    def match(self, state: str, counters: tuple[int, ...], events: Iterable[str]) -> Transition:
        """Return the transition that a step takes; `guards` describes the table."""
        try:
            case, bits = self._offsets[state], self._bits
        except KeyError:
            hint = did_you_mean(str(state), self.states, "States")
            raise InputError(f"the machine takes no step from {state!r}.", hint) from None
        for event in events:
            case |= bits.get(event, 0)
        for position, cuts, stride in self.tests:
            case += stride * bisect(cuts, counters[position])
        return self._taken[case]

    def features(self, state: str, counters: Sequence[int]) -> tuple[float, ...]:
        """Return what a network is fed after the observation.

        Args:
            state: The machine's state.
            counters: Each counter's value.

        Returns:
            1 for that state and 0 for each other, then each counter as a share of its `max`.
        """
        shares = (value / scale for value, scale in zip(counters, self.scales, strict=True))
        return (*(float(state == other) for other in self.states), *shares)

    def shaped(self, gamma: float = 0.9) -> Machine:
        """Return a copy with the automated reward shaping of Toro Icarte et al. (2022).

        Args:
            gamma: The discount of V, the value of a state to an agent that chooses its events.
                V ignores the counters, and counts a reward that is not constant as 0.

        Returns:
            The machine with V(u) - gamma V(u') added to the reward of each step from u to u'.
        """
        other = copy(self)
        other.transitions = tuple(shaped_transitions(self.transitions, gamma))
        other._compile()
        return other

    def _check_outline(self, written: Mapping[str, Sequence[object]], start: str) -> None:
        if not 0 < len(written) <= MAX_STATES or sum(map(len, written.values())) > MAX_TRANSITIONS:
            raise InputError(
                f"a machine has 1 to {MAX_STATES} states, and at most {MAX_TRANSITIONS:,} "
                "transitions.",
                "A counter can stand for many states.",
            )
        for end in set(ENDS) & set(written):
            with part(f'state "{end}"', "states", end):
                raise InputError("this is an end, so it has no transitions.", "Leave it out.")
        if start not in written:
            with part("start", "start"):
                raise InputError(f'there is no state "{start}".', did_you_mean(start, written))
        if self.otherwise not in (None, "stay", FAILURE):
            raise InputError(f'otherwise is "stay" or "failure", not {self.otherwise!r}.')

    def _read(
        self,
        written: Mapping[str, Sequence[object]],
        counters: Mapping[str, object],
        reward: Reward,
        constants: Mapping[str, float],
    ) -> None:
        declared = None if self.labels is None or callable(self.labels) else list(self.labels)
        for name in set(counters) & {*constants, *(declared or ())}:
            with part(f'counter "{name}"', "counters", name):
                raise InputError("the name is already in use.", "Rename one of the two.")

        def scope(guard: Expr) -> Scope:
            events = set(guard.names()) - set(constants) if declared is None else declared
            return Scope(constants, {*events, *counters})

        with part("reward", "reward"):
            reward = read_reward(reward, constants)
        transitions, compared = list[Transition](), defaultdict[str, set[int]](set)
        for state, entries in written.items():
            for number, entry in enumerate(entries):
                with part(f'state "{state}", transition {number + 1}', "states", state, number):
                    found = read_transition(state, entry, written, [*counters], scope, reward)
                    for name, value in comparisons(found.guard, counters):
                        compared[name].add(value)
                transitions.append(found)
            target = FAILURE if self.otherwise == FAILURE else state
            transitions.append(Transition(state, None, TRUE, target, (), reward))
        self.transitions, self.counters = tuple(transitions), []
        for position, (name, entry) in enumerate(counters.items()):
            rises = any(t.add and t.add[position] > 0 for t in transitions)
            with part(f'counter "{name}"', "counters", name):
                self.counters.append(read_counter(name, entry, compared[name], rises, constants))
        names = (name for t in transitions for name in t.guard.names() if name not in counters)
        self.events = tuple(dict.fromkeys(names))  # those that some guard reads

    def _compile(self) -> None:
        rewards = (t.reward for t in self.transitions if not isinstance(t.reward, float))
        self.functions = tuple(dict.fromkeys(rewards))  # the rewards that are not constant
        self.table = first_matches(self.states, self.events, self.counters, self.transitions)
        *steps, self.stride = strides(self.events, self.counters)
        self.tests = [
            CounterTest(i, c.cuts, steps[i]) for i, c in enumerate(self.counters) if c.cuts
        ]
        self.scales = [max(c.high, -c.low, 1) for c in self.counters]
        self._offsets = {state: self.numbers[state] * self.stride for state in self.states}
        self._bits = {event: 1 << bit for bit, event in enumerate(self.events)}
        self._taken: list[Transition] = [self.transitions[i] for i in self.table.ravel().tolist()]
