"""PyCRM's machines, which are subclasses that supply tables."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from operator import add, attrgetter
from typing import Any, TypeVar

import numpy as np

from reqward.compat.pycrm.automaton.compiler import Guard, counter_names, translate
from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices
from reqward.machines.faults import missing
from reqward.machines.graph import configurations
from reqward.machines.machine import Machine
from reqward.machines.parts import SUCCESS, Function, Reward, Transition

Table = dict[int, dict[str, Any]]
Counters = tuple[int, ...]
Key = TypeVar("Key")
Value = TypeVar("Value")
_NAME = attrgetter("_name_")  # an enum's `name` is a property, and several times slower


@dataclass(frozen=True)
class _Constant:
    value: Reward

    def __call__(self, obs: object, action: object, next_obs: object) -> Reward:
        return self.value


class _ReadOnly(Mapping[Key, Value]):
    """Unlike a `MappingProxyType`, it can be pickled."""

    def __init__(self, entries: dict[Key, Value]) -> None:
        self._entries = entries

    def __getitem__(self, key: Key) -> Value:
        return self._entries[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


class _Tables(ABC):
    def __init__(self, env_prop_enum: type[Enum] | None = None) -> None:
        self.env_prop_enum = env_prop_enum

    @property
    @abstractmethod
    def u_0(self) -> int:
        """The first state."""

    @abstractmethod
    def _get_state_transition_function(self) -> Table:
        """Return each state's guards in order, with the next state of each; -1 is the end."""

    @abstractmethod
    def _get_reward_transition_function(self) -> Table:
        """Return the same guards, each with a number or a function of (obs, action, next_obs)."""


class RewardMachine(_Tables):
    """A machine without counters. `RmToCrmAdapter` makes it one that can step."""


class CountingRewardMachine(_Tables):
    """All its tables are checked when it is made. `machine` is the `Machine` that they describe."""

    def __init__(self, env_prop_enum: type[Enum] | None = None) -> None:
        super().__init__(env_prop_enum)
        targets = self._get_state_transition_function()
        adds = self._get_counter_transition_function()
        rewards = self._get_reward_transition_function()
        keys = [{(u, guard) for u in t for guard in t[u]} for t in (targets, adds, rewards)]
        for u, guard in set.union(*keys) - set.intersection(*keys):
            raise InputError(f'the guard "{guard}" of state {u} is not in all of the tables.')
        if not all(isinstance(u, int | np.integer) and u >= 0 for u in targets):
            raise InputError("states are whole numbers from 0 upwards; -1 has no transitions.")
        self.U, self.F = list(targets), [max(targets, default=0) + 1]
        self.numbers = {str(u): u for u in self.U} | {SUCCESS: self.F[0]}
        if any(self.F[0] in each.values() for each in targets.values()):
            cause = f"the state {self.F[0]} has no transitions, so it is taken as the end"
            warnings.warn(f"{cause}: write -1 to say so", stacklevel=2)
        states = {
            u: [self._transition(g, to, adds[u][g], rewards[u][g]) for g, to in each.items()]
            for u, each in targets.items()
        }
        events = env_prop_enum and [*env_prop_enum.__members__]
        counters = dict(zip(counter_names(len(self.c_0)), self.c_0, strict=True))
        self.machine = Machine(states, events, counters=counters, start=self.u_0)
        self._expressions = [guard for each in targets.values() for guard in each]
        self._reward_functions: dict[Transition, Function] = {
            t: t.reward if callable(t.reward) else _Constant(t.reward)
            for t in self.machine.transitions
        }
        for fault in missing(self.machine):
            warnings.warn(f"{fault}: a product stays there, and pays 0", stacklevel=2)

    def _transition(
        self, guard: str, to: int, adds: Sequence[int], reward: float | Function
    ) -> dict[str, Any]:
        names = counter_names(len(self.c_0))
        if np.shape(adds) != (len(names),):
            raise InputError(f'the guard "{guard}" needs {len(names)} increment(s), not {adds}.')
        return {
            "when": translate(guard, len(names)),
            "to": SUCCESS if to in (-1, *self.F) else to,
            "add": dict(zip(names, adds, strict=True)),
            "reward": reward if callable(reward) else float(reward),
        }

    @property
    @abstractmethod
    def c_0(self) -> Counters:
        """The counters at the start."""

    @abstractmethod
    def _get_counter_transition_function(self) -> Table:
        """Return the same guards, each with what it adds to the counters."""

    @cached_property
    def delta_u(self) -> Mapping[int, Mapping[Guard, int]]:
        """Each state's guards in order, with the next state of each. The end is `F[0]`."""
        return self._table(lambda transition: self.numbers[transition.target])

    @cached_property
    def delta_c(self) -> Mapping[int, Mapping[Guard, Counters]]:
        """The same guards, each with what it adds to the counters."""
        return self._table(lambda transition: transition.add or (0,) * len(self.c_0))

    @cached_property
    def delta_r(self) -> Mapping[int, Mapping[Guard, Function]]:
        """The same guards, each with its reward as a function of (obs, action, next_obs)."""
        return self._table(self._reward_functions.__getitem__)

    @cached_property
    def _guards(self) -> dict[Guard, Transition]:
        written = [t for t in self.machine.transitions if t.when is not None]
        guards = [Guard(expression, self.env_prop_enum) for expression in self._expressions]
        return dict(zip(guards, written, strict=True))

    def _table(self, entry: Callable[[Transition], Value]) -> Mapping[int, Mapping[Guard, Value]]:
        """Return a view of `machine`. It is read-only, since a change to it would not be obeyed."""
        rows: dict[int, dict[Guard, Value]] = {u: {} for u in self.U}
        for guard, transition in self._guards.items():
            rows[self.numbers[transition.source]][guard] = entry(transition)
        return _ReadOnly({u: _ReadOnly(row) for u, row in rows.items()})

    def sample_counter_configurations(self) -> list[Counters]:
        """Return the counters' values for counterfactuals: by default, those near the start."""
        return list(self._usual_samples)

    @cached_property
    def _usual_samples(self) -> dict[Counters, None]:
        return dict.fromkeys(counters for _, counters in configurations(self.machine))

    def transition(
        self, u: int, c: Sequence[int], props: Iterable[Enum]
    ) -> tuple[int, Counters, Function]:
        """Return the next state, the counters and the reward's function, or raise ValueError."""
        c = tuple(c)
        if (taken := self.machine.match(str(u), c, map(_NAME, props))).when is None:
            raise InputError(f"no transition of state {u} matches {props} with counters {c}.")
        c = tuple(map(add, c, taken.add)) if taken.add else c
        return self.numbers[taken.target], c, self._reward_functions[taken]

    def encode_machine_state(self, u: int) -> Array:
        encoded = np.zeros(self.F[0] + 1)
        encoded[u] = 1
        return encoded

    def encode_counter_configuration(self, c: Sequence[int], scale: float = 1) -> Array:
        return np.asarray(np.array(c) / scale)

    def encode_counter_state(self, c: Sequence[int]) -> Indices:
        return (np.array(c) > 0).astype(int)


class RmToCrmAdapter(CountingRewardMachine):
    """Gives a `RewardMachine` one counter, which stays at 0."""

    def __init__(self, rm: RewardMachine) -> None:
        self._rm = rm
        super().__init__(rm.env_prop_enum)

    @property
    def u_0(self) -> int:
        return self._rm.u_0

    @property
    def c_0(self) -> Counters:
        return (0,)

    def _get_state_transition_function(self) -> Table:
        return self._rm._get_state_transition_function()

    def _get_reward_transition_function(self) -> Table:
        return self._rm._get_reward_transition_function()

    def _get_counter_transition_function(self) -> Table:
        table = self._get_state_transition_function()
        return {u: dict.fromkeys(guards, (0,)) for u, guards in table.items()}
