"""A monitor for a machine whose events or rewards are Python functions."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, SupportsFloat

import numpy as np

from reqward.expr.numeric import Array
from reqward.monitor.episode import Info, Members, Monitor
from reqward.task.events import CALLED, Calls
from reqward.task.task import Task


class LabelledMonitor(Monitor):
    """Calls the functions on each transition, and lets the trees read their values from `info`."""

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task, **options)
        assert task.machine
        self._calls = Calls(task.machine)
        self._before: object = None  # the last observation

    def step(
        self,
        obs: object,
        action: Any,
        info: Info,
        env: object,
        true: object,
        fresh: Members = False,
        checked: Members = True,
        terminated: Members = False,
        reward: SupportsFloat | Array = 0.0,
    ) -> None:
        # An environment may alter its one array in place.
        before, self._before = self._before, deepcopy(obs)
        first, calls = self._memory is None, self._calls
        values: Array | list[float]
        if self.batched:
            values = np.zeros((len(action), len(calls.names)))
            for i in np.flatnonzero(~np.broadcast_to(first | fresh, len(action))).tolist():
                values[i] = calls(_member(before, i), action[i], _member(obs, i))
        else:
            values = [0.0] * len(calls.names) if first or fresh else calls(before, action, obs)
        super().step(
            obs, action, {**info, CALLED: values}, env, true, fresh, checked, terminated, reward
        )


def _member(batch: Any, position: int) -> object:
    """Return one member's observation, from a batch as Gymnasium lays it out."""
    if isinstance(batch, Mapping):
        return {key: _member(part, position) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_member(part, position) for part in batch)
    return batch[position]
