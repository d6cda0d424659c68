"""Estimates the ranges that a task leaves out, by acting at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from reqward.expr.numeric import Array
from reqward.expr.program import inputs_used
from reqward.plant.model import Range
from reqward.progress import Progress, silent
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.task.timing import has_history
from reqward.wrappers.gym_types import (
    Env,
    Vector,
)
from reqward.wrappers.single import ShapedEnv
from reqward.wrappers.vector import ShapedVectorEnv

_STARTS, _STEPS = 30, 4000  # resets and random steps that are sampled
_EPISODE = 200  # steps, at most
_PADDING = 20  # a range is widened by one part in so many on each side
_SAMPLING = "sampling the ranges"
_RUNAWAY = 20  # a variable has diverged beyond this many times (1 + its size at the start)


def with_ranges(
    task: Task, env: Env | Vector, method: str | None = None, progress: Progress = silent
) -> Task:
    """Return the task with every range that its scores need."""
    names = task.without_range(method)
    return revise(task, ranges=sample_ranges(task, env, names, progress)) if names else task


def sample_ranges(
    task: Task, env: Env | Vector, names: Sequence[str], progress: Progress = silent
) -> dict[str, Range]:
    """Return the span of each variable over seeded random episodes, padded and rounded outwards.
    One that is only ever 0 or 1 is a flag, whose range is just that."""
    brief = replace(task, horizon=min(task.horizon or _EPISODE, _EPISODE))
    samples = _sample(brief, env, names, progress)
    ranges = {}
    for name, values in zip(names, samples.T, strict=True):
        finite, given = values[np.isfinite(values)], task.variables[name]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
        padding = (high - low) / _PADDING or max(abs(high), 1.0)
        low, high = (
            _rounded(low - padding, padding, math.floor),
            _rounded(high + padding, padding, math.ceil),
        )
        if np.isin(finite, (0, 1)).all():
            low, high = 0.0, 1.0
        low = low if given.low is None else given.low
        high = high if given.high is None else given.high
        if low >= high:
            low, high = (high - padding, high) if given.low is None else (low, low + padding)
        ranges[name] = (float(low), float(high))
    return ranges


def _rounded(value: float, scale: float, direction: Callable[[float], int]) -> float:
    digits = -math.floor(math.log10(scale))
    return float(round(direction(value * 10.0**digits) / 10.0**digits, digits))


def _sample(task: Task, env: Env | Vector, names: Sequence[str], progress: Progress) -> Array:
    """Return the variables' values (sample, variable)."""
    vector = isinstance(env, VectorEnv)
    probe = (
        ShapedVectorEnv(env, task, "env")
        if isinstance(env, VectorEnv)
        else ShapedEnv(env, task, "env")
    )
    columns = [probe.monitor.names.index(name) for name in names]
    actions = deepcopy(env.action_space)
    actions.seed(0)
    members = getattr(env, "num_envs", 1)

    def values() -> Array:
        table, now = np.empty((members, len(columns))), probe.monitor.values
        for place, column in enumerate(columns):
            table[:, place] = now[column]
        return table

    starts, steps = [], max(_STEPS // members, _EPISODE)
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
        ended = not resets_itself and np.count_nonzero(terminated | truncated)
        if ended or np.count_nonzero(np.abs(rows[-1]) > limit):
            probe.reset()
    return np.asarray(np.vstack(rows).clip(-limit, limit))
