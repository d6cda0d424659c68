"""The public way to put a task's reward on an environment."""

from __future__ import annotations

from typing import Any, overload

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from reqward.errors import InputError
from reqward.spec.load import Source, load_task
from reqward.spec.task import Task
from reqward.wrappers.randomize import RandomizedEnv, RandomizedVectorEnv
from reqward.wrappers.ranges import with_ranges
from reqward.wrappers.single import Env, ShapedEnv
from reqward.wrappers.vector import ShapedVectorEnv, Vector


@overload
def shape(
    env: Env,
    task: Source,
    method: str | None = ...,
    *,
    invariant: bool | None = ...,
    gamma: float = ...,
) -> Env: ...
@overload
def shape(
    env: Vector,
    task: Source,
    method: str | None = ...,
    *,
    invariant: bool | None = ...,
    gamma: float = ...,
) -> Vector: ...
def shape(
    env: Any,
    task: Source,
    method: str | None = None,
    *,
    invariant: bool | None = None,
    gamma: float = 0.99,
) -> Any:
    """Return `env`, an Env or a VectorEnv, with the task's reward and episode rules.

    `method` and `invariant` default to the task's `reward`. `gamma` is the learner's discount,
    which only the invariant form uses. `info["reqward"]` holds each requirement's score. The
    task's `randomize` applies too. If it leaves out a range, `env` is first stepped at random.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        raise InputError(
            f"shape() takes a Gymnasium Env or VectorEnv, not {type(env).__name__}.",
            "Under Stable-Baselines3, shape each environment beneath its VecEnv.",
        )
    task = load_task(task)
    if task.without_range():
        task = with_ranges(task, env)
        entropy = int(np.random.default_rng().integers(2**31))
        env.reset(seed=entropy)  # or every unseeded run would follow the sampler's seed
    discount = gamma if (task.reward.invariant if invariant is None else invariant) else None
    method = (method or task.reward.method).lower()
    return shaped(env, task, method, discount)


def shaped(env: Any, task: Task, method: str, gamma: float | None) -> Any:
    """Return `env` under a task that has all its ranges."""
    vector = isinstance(env, VectorEnv)
    env = (ShapedVectorEnv if vector else ShapedEnv)(env, task, method, gamma)
    return (RandomizedVectorEnv if vector else RandomizedEnv)(env, task) if task.randomize else env
