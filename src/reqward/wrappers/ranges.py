"""Estimates the ranges that a task leaves out, by acting at random."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from reqward.expr.program import inputs_used
from reqward.plant.model import Range
from reqward.progress import Progress, silent
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.task.timing import has_history
from reqward.wrappers.single import ShapedEnv
from reqward.wrappers.vector import ShapedVectorEnv

_STARTS, _STEPS, _EPISODE = 30, 4000, 200
_SAMPLING = "sampling the ranges"
_RUNAWAY = 20  # times a variable's size at the start, plus 1


def with_ranges(
    task: Task, env: Any, method: str | None = None, progress: Progress = silent
) -> Task:
    """Return the task with every range that its scores need."""
    names = task.without_range(method)
    return revise(task, ranges=sample_ranges(task, env, names, progress)) if names else task


def sample_ranges(
    task: Task, env: Any, names: Sequence[str], progress: Progress = silent
) -> dict[str, Range]:
    """Return the span of each variable over seeded random episodes, with a little to spare.
    One that is only ever 0 or 1 is a flag, whose range is just that."""
    brief = replace(task, horizon=min(task.horizon or _EPISODE, _EPISODE))
    samples = _sample(brief, env, names, progress)
    ranges = {}
    for name, values in zip(names, samples.T, strict=True):
        finite, given = values[np.isfinite(values)], task.variables[name]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
        spare = (high - low) / 20 or max(abs(high), 1.0)
        low, high = (
            _rounded(low - spare, spare, math.floor),
            _rounded(high + spare, spare, math.ceil),
        )
        if np.isin(finite, (0, 1)).all():
            low, high = 0.0, 1.0
        low = low if given.low is None else given.low
        high = high if given.high is None else given.high
        if low >= high:
            low, high = (high - spare, high) if given.low is None else (low, low + spare)
        ranges[name] = (float(low), float(high))
    return ranges


def _rounded(value: float, scale: float, direction: Any) -> float:
    digits = -math.floor(math.log10(scale))
    return float(round(direction(value * 10.0**digits) / 10.0**digits, digits))


def _sample(task: Task, env: Any, names: Sequence[str], progress: Progress) -> Any:
    vector = isinstance(env, VectorEnv)
    probe: Any = (ShapedVectorEnv if vector else ShapedEnv)(env, task, "env")
    columns = [probe.monitor.names.index(name) for name in names]
    actions = deepcopy(env.action_space)
    actions.seed(0)

    def values() -> Any:
        table = np.broadcast_arrays(*probe.monitor.values, np.zeros(getattr(env, "num_envs", 1)))
        return np.array(table)[columns].T

    starts, steps = [], max(_STEPS // getattr(env, "num_envs", 1), _EPISODE)
    for seed in range(_STARTS):
        progress(_SAMPLING, seed, _STARTS + steps)
        probe.reset(seed=seed)
        starts.append(values())
    # An unstable system would otherwise stretch a range until the score is flat near the start.
    limit = _RUNAWAY * (np.abs(np.vstack(starts)).max(axis=0) + 1)
    # An entry of info that begins at one value may have no value yet, and so has no size.
    reported = ["info" in inputs_used(task.signals, [task.signals[name]]) for name in names]
    limit[(np.ptp(np.vstack(starts), axis=0) == 0) & reported] = np.inf
    limit[[has_history(task, task.signals[name]) for name in names]] = np.inf  # nor has a total
    rows = [*starts]
    resets_itself = vector and env.metadata.get("autoreset_mode") != AutoresetMode.DISABLED
    for step in range(steps):
        progress(_SAMPLING, _STARTS + step, _STARTS + steps)
        _, _, terminated, truncated, _ = probe.step(actions.sample())
        rows.append(values())
        if (np.any(terminated | truncated) and not resets_itself) or np.any(
            np.abs(rows[-1]) > limit
        ):
            probe.reset()
    return np.vstack(rows).clip(-limit, limit)
