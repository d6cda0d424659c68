"""One step of a machine from many configurations at once: the counterfactual experience of CRM
(Toro Icarte et al., 2022)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices, Mask
from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, Configuration

MAX_ROWS = 4096
_KEPT = 2**18  # rows, over all the sets of events that are remembered
_AGREEMENT = 1e-4  # relative: allows for an observation or reward in float32


class Experience(NamedTuple):
    """What one step would have been from each of many configurations, with a row for each.

    `features` and `next_features` replace the last columns of the step's two observations.
    """

    features: Array  # (row, feature)
    next_features: Array
    rewards: Array  # (row,)
    terminated: Mask
    real: int  # the row of the step that was really taken

    def observations(
        self, obs: NDArray[Any], next_obs: ArrayLike
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the rows' whole observations, given those of the real step."""
        both = np.empty((2, len(self.rewards), len(obs)), obs.dtype)
        both[0], both[1], width = obs, next_obs, self.features.shape[1]
        both[0, :, -width:], both[1, :, -width:] = self.features, self.next_features
        return both[0], both[1]


def experience_in(info: Mapping[str, Any], obs: NDArray[Any], reward: SupportsFloat) -> Experience:
    """Return a step's rows, if their real one is what the learner saw before it and was paid."""
    if not isinstance(rows := info.get("reqward", {}).get("counterfactual"), Experience):
        raise InputError(
            "the environment's steps bring no counterfactual experience.",
            "Make it with reqward.shape(env, task, counterfactual=True).",
        )
    ours = [*rows.features[rows.real].tolist(), rows.rewards[rows.real]]
    theirs = [*obs[1 - len(ours) :].tolist(), reward]
    pairs = zip(ours, theirs, strict=False)
    if obs.ndim != 1 or any(abs(a - b) > _AGREEMENT * (1 + abs(a)) for a, b in pairs):
        raise InputError(
            "a wrapper changes the observation or the reward after the counterfactuals are made.",
            "Put it beneath reqward.shape.",
        )
    return rows


@dataclass(frozen=True)
class MachineSteps:
    """The part of an `Experience` that the events alone decide. Its arrays are read-only."""

    before: list[Configuration]
    after: list[Configuration]
    features: Array  # (row, feature)
    next_features: Array
    progress: Array  # this and the next are 0 unless they were asked for
    next_progress: Array
    constants: Array  # the reward, or 0 where that is a function
    functions: Indices  # 1 + that function's position in `Machine.functions`, or 0
    ended: Mask
    matched: Mask  # whether a written transition was taken

    @cached_property
    def gaps(self) -> bool:
        """Whether some row matched no written transition."""
        return not self.matched.all()

    def rewards(self, values: Sequence[float]) -> Array:
        """Return what each row pays, given the value of each function."""
        if not values:
            return self.constants.copy()
        paid: Array = np.array([0.0, *values])[self.functions]
        return self.constants + paid


def _nothing(*_: object) -> float:
    return 0.0


class Alternatives:
    """Works out the steps for a set of events once, so that later it is only looked up."""

    def __init__(
        self,
        machine: Machine,
        configurations: Sequence[Configuration],
        encode: Callable[[str, tuple[int, ...]], ArrayLike],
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
        self._known: dict[tuple[object, ...], MachineSteps] = {}

    def row(self, real: Configuration) -> int:
        """Return the row that `steps` gives the real configuration."""
        return self._rows.get(real, len(self._configurations))

    def steps(self, events: Iterable[str], real: Configuration | None = None) -> MachineSteps:
        """Return the step from each configuration, and from `real` if it is none of them."""
        extra = () if real is None or real in self._rows else (real,)
        if (key := (true := frozenset(events), *extra)) not in self._known:
            if len(self._known) * (len(self._configurations) + 1) > _KEPT:
                self._known.clear()
            self._known[key] = self._work_out([*self._configurations, *extra], true)
        return self._known[key]

    def _work_out(self, before: list[Configuration], events: frozenset[str]) -> MachineSteps:
        machine = self._machine
        results = [machine.step(*place, events) for place in before]
        after = [(state, counters) for state, counters, _ in results]
        rewards = [reward for _, _, reward in results]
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
        return MachineSteps(before, after, *arrays)
