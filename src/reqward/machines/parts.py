"""A machine's counters and transitions, read from the mappings that users write."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.expr.parse import parse
from reqward.expr.resolve import BUILT_IN, Scope
from reqward.expr.tree import TRUE, Expr

SUCCESS, FAILURE = ENDS = ("success", "failure")
_USUAL_MAX = 5  # the default max of a counter that can rise
_LARGEST_COUNT, _LARGEST_REWARD = 10**9, 1e30  # sums of rewards must fit in float32

Function = Callable[[Any, Any, Any], Any]
"""Takes the observation before a step, the action, and the observation after it."""
Reward = float | str | Function
Configuration = tuple[str, tuple[int, ...]]
"""A state's name, and the value of each counter."""


class PartError(InputError):
    """A fault in one part of a machine. `path` holds the keys that lead to it."""

    path: tuple[str | int, ...] = ()


@contextmanager
def part(label: str, *path: str | int) -> Iterator[None]:
    """Label the errors raised inside with this part of the machine."""
    try:
        yield
    except InputError as error:
        placed = PartError(f"{label}: {error.cause}", error.fix)
        placed.path = path
        raise placed from None


@dataclass(frozen=True)
class Counter:
    """`low` and `high` do not limit it. They are the range that progress, counterfactuals and
    `check` consider."""

    name: str
    start: int
    low: int
    high: int
    cuts: tuple[int, ...]  # the values at which some guard can change its answer


@dataclass(frozen=True, eq=False, slots=True)
class Transition:
    """One whose `when` is None stands for the steps that no written transition matches."""

    source: str
    when: str | None
    guard: Expr
    target: str
    add: tuple[int, ...]  # to each counter; empty if none changes
    reward: Reward

    def __str__(self) -> str:
        return f'the transition "{self.when or "always"}" of state "{self.source}"'


def read_transition(
    source: str,
    written: object,
    states: Collection[str],
    counters: Sequence[str],
    scope: Callable[[Expr], Scope],
    usual_reward: Reward,
) -> Transition:
    fields = _fields(written, "when", "to", "add", "reward")
    when, target = str(fields.get("when", "")).strip(), str(fields.get("to", source))
    if target not in (known := (*states, *ENDS)):
        raise InputError(f'there is no state "{target}".', did_you_mean(target, known, "States"))
    tree = parse(when) if when else TRUE
    here = scope(tree)
    changes = _fields(fields.get("add", {}), *counters)
    add = tuple(whole(changes.get(name, 0), here.constants) for name in counters)
    reward = fields.get("reward", 1.0 if target == SUCCESS else usual_reward)
    guard, reward = here.condition(tree), read_reward(reward, here.constants)
    return Transition(source, when, guard, target, add if any(add) else (), reward)


def read_reward(written: object, constants: Mapping[str, float]) -> Reward:
    """Return a function as it is, text that needs more than constants as text, or else a float."""
    if callable(written):
        return written
    if isinstance(written, str) and set(parse(written).names()) - {*constants, *BUILT_IN}:
        return " ".join(written.split())
    if abs(reward := _number(written, constants)) > _LARGEST_REWARD:
        raise InputError(f"the reward {reward:g} is beyond the limit of 1e30.")
    return reward


def read_counter(
    name: str,
    written: object,
    compared: Collection[int],
    rises: bool,
    constants: Mapping[str, float],
) -> Counter:
    """`compared` has the numbers with which guards compare the counter. It `rises` if some
    transition adds to it."""
    mapping = written if isinstance(written, Mapping) else {"start": written}
    given = {k: whole(x, constants) for k, x in _fields(mapping, "start", "min", "max").items()}
    notable = [start := given.get("start", 0), *compared]
    low = given.get("min", min(0, *notable))
    high = given.get("max", max(_USUAL_MAX if rises else 0, *notable))
    if outside := [value for value in notable if not low <= value <= high]:
        raise InputError(
            f"it starts at or is compared with {outside[0]}, which is outside [{low}, {high}].",
            "Widen its min and max.",
        )
    cuts = sorted({cut for value in compared for cut in (value, value + 1)})
    return Counter(name, start, low, high, tuple(cuts))


def whole(written: object, constants: Mapping[str, float]) -> int:
    if not (value := _number(written, constants)).is_integer() or abs(value) > _LARGEST_COUNT:
        raise InputError(f"counters take whole numbers up to {_LARGEST_COUNT:,}, not {value:g}.")
    return int(value)


def _number(written: object, constants: Mapping[str, float]) -> float:
    value = Scope(constants).constant(parse(written)) if isinstance(written, str) else written
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{written!r} is not a finite number.")
    return float(value)


def _fields(written: object, *keys: str) -> dict[str, object]:
    if not isinstance(written, Mapping):
        raise InputError(f"{written!r} should be a mapping.", f"Its keys: {', '.join(keys)}.")
    for key in written:
        if key not in keys:
            raise InputError(f'unknown key "{key}".', did_you_mean(str(key), keys, "Keys here"))
    return {key: value for key, value in written.items() if value is not None}
