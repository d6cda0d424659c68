"""One step of a machine, taken from many configurations at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, Configuration

MAX_ROWS = 4096
_KEPT = 2**18  # rows, over all the sets of events that are remembered


class Experience(NamedTuple):
    """What one step would have been from each of many configurations, with a row for each.

    `features` and `next_features` replace the last columns of the step's two observations.
    """

    features: Any
    next_features: Any
    rewards: Any
    terminated: Any
    real: int  # the row of the step that was really taken

    def observations(self, obs: Any, next_obs: Any) -> tuple[Any, Any]:
        """Return the rows' whole observations, given those of the real step."""
        both = np.empty((2, len(self.rewards), len(obs)), obs.dtype)
        both[0], both[1], width = obs, next_obs, self.features.shape[1]
        both[0, :, -width:], both[1, :, -width:] = self.features, self.next_features
        return both[0], both[1]


def experience_in(info: Mapping[str, Any], obs: Any, reward: Any) -> Experience:
    """Return a step's rows, if their real one is what the learner saw before it and was paid."""
    if not isinstance(rows := info.get("reqward", {}).get("counterfactual"), Experience):
        raise InputError(
            "the environment's steps bring no counterfactual experience.",
            "Make it with reqward.shape(env, task, counterfactual=True).",
        )
    ours = [*rows.features[rows.real].tolist(), rows.rewards[rows.real]]
    theirs = [*obs[1 - len(ours) :].tolist(), reward]
    pairs = zip(ours, theirs, strict=False)
    if obs.ndim != 1 or any(abs(a - b) > 1e-4 * (1 + abs(a)) for a, b in pairs):
        raise InputError(
            "a wrapper changes the observation or the reward after the counterfactuals are made.",
            "Put it beneath reqward.shape.",
        )
    return rows


@dataclass(frozen=True)
class Steps:
    """The part of an `Experience` that the events alone decide. Its arrays are read-only."""

    before: list[Configuration]
    after: list[Configuration]
    features: Any
    next_features: Any
    progress: Any  # this and the next are 0 unless they were asked for
    next_progress: Any
    constants: Any  # the reward, or 0 where that is a function
    functions: Any  # 1 + that function's position in `Machine.functions`, or 0
    ended: Any
    matched: Any  # whether a written transition was taken

    @cached_property
    def gaps(self) -> bool:
        return not self.matched.all()

    def rewards(self, values: Sequence[float]) -> Any:
        """Return what each row pays, given the value of each function."""
        if not values:
            return self.constants.copy()
        return self.constants + np.array([0.0, *values])[self.functions]


def _nothing(*_: Any) -> float:
    return 0.0


class Alternatives:
    """Works out the steps for a set of events once, so that later it is only looked up."""

    def __init__(
        self,
        machine: Machine,
        configurations: Sequence[Configuration],
        encode: Callable[[str, tuple[int, ...]], Any],
        score: Callable[[str, tuple[int, ...]], float] = _nothing,
    ) -> None:
        if len(configurations) > MAX_ROWS:
            raise InputError(
                f"each step would have {len(configurations):,} counterfactuals; the limit is "
                f"{MAX_ROWS:,}.",
                "Lower the counters' max.",
            )
        self._machine, self._configurations = machine, list(configurations)
        self._encode, self._score = encode, score
        self._rows = {place: row for row, place in enumerate(configurations)}
        self._known: dict[tuple[Any, ...], Steps] = {}

    def row(self, real: Configuration) -> int:
        """Return the row that `steps` gives the real configuration."""
        return self._rows.get(real, len(self._configurations))

    def steps(self, events: Iterable[str], real: Configuration | None = None) -> Steps:
        """Return the step from each configuration, and from `real` if it is none of them."""
        extra = () if real is None or real in self._rows else (real,)
        if (key := (true := frozenset(events), *extra)) not in self._known:
            if len(self._known) * (len(self._configurations) + 1) > _KEPT:
                self._known.clear()
            self._known[key] = self._work_out([*self._configurations, *extra], true)
        return self._known[key]

    def _work_out(self, before: list[Configuration], events: frozenset[str]) -> Steps:
        machine = self._machine
        results = [machine.step(*place, events) for place in before]
        after, rewards = [result[:2] for result in results], [result[2] for result in results]
        columns = (
            *([self._encode(*place) for place in side] for side in (before, after)),
            *([self._score(*place) for place in side] for side in (before, after)),
            [reward if isinstance(reward, float) else 0.0 for reward in rewards],
            [0 if isinstance(r, float) else 1 + machine.functions.index(r) for r in rewards],
            [state in ENDS for state, _ in after],
            [machine.match(*place, events).when is not None for place in before],
        )
        arrays = list(map(np.array, columns))
        for array in arrays:
            array.setflags(write=False)
        return Steps(before, after, *arrays)
