"""Works out what an environment would draw from a seed, without running it.

Gymnasium gives `reset(seed=s)` the generator `default_rng(s)`. So the calls that one episode makes
of it can be repeated for any seed, in microseconds. Where the calls differ between episodes the
numbers are wrong, which can only cost the search time.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.numeric import Array

MOST_NUMBERS = 64  # that describe a seed
_NO_DRAWS = ("bit_generator", "spawn")


class RngCall(NamedTuple):
    """One call of a generator's method."""

    method: str
    args: tuple[object, ...]
    kwargs: dict[str, object]
    numeric: bool = True  # whether it gives numbers


GUESS = (RngCall("random", (8,), {}),)  # for an environment that makes a generator of its own


class RecordingGenerator(np.random.Generator):
    """A generator that notes its `calls`, until they have given `MOST_NUMBERS` numbers."""

    def __init__(self, seed: int) -> None:
        self._plain = np.random.default_rng(seed)
        super().__init__(self._plain.bit_generator)
        self.calls: list[RngCall] = []
        self._numbers = 0

    def __getattribute__(self, name: str) -> Any:
        if name[0] == "_" or name in _NO_DRAWS or not hasattr(np.random.Generator, name):
            return super().__getattribute__(name)

        def noted(*args: object, **kwargs: object) -> object:
            result = getattr(self._plain, name)(*args, **kwargs)
            if self._numbers < MOST_NUMBERS:
                named = {key: _snapshot(value) for key, value in kwargs.items()}
                numeric = isinstance(result, int | float) or (
                    isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biuf"
                )
                self.calls.append(RngCall(name, tuple(map(_snapshot, args)), named, numeric))
                self._numbers += result.size if isinstance(result, np.ndarray) else 1
            return result

        return noted


def _snapshot(argument: object) -> object:
    """Return a copy of a mutable argument, which `shuffle` or the environment may change later."""
    return copy(argument) if isinstance(argument, list | np.ndarray) else argument


def draws(calls: Sequence[RngCall], seeds: Sequence[int]) -> Array:
    """Return the numbers that the calls give from each seed, as (seed, number)."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    columns = []
    for method, args, kwargs, numeric in calls:
        results = [getattr(rng, method)(*args, **kwargs) for rng in generators]
        if numeric:
            columns.append(np.array(results, float).reshape(len(seeds), -1))
    return np.hstack([np.zeros((len(seeds), 0)), *columns])[:, :MOST_NUMBERS]
