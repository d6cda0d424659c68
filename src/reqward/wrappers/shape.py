"""The public way to put a task's reward on an environment."""

from __future__ import annotations

from typing import Any, overload

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from reqward.errors import InputError
from reqward.machines.machine import Machine
from reqward.task.load import Source, load_task, with_machine
from reqward.task.task import Task
from reqward.wrappers.memory import RememberingEnv
from reqward.wrappers.product import ProductEnv, ProductVectorEnv
from reqward.wrappers.randomize import RandomizedEnv, RandomizedVectorEnv
from reqward.wrappers.ranges import with_ranges
from reqward.wrappers.single import Env, ShapedEnv
from reqward.wrappers.vector import SHAPE_EACH, ShapedVectorEnv, Vector


@overload
def shape(
    env: Env,
    task: Source | Machine,
    method: str | None = ...,
    *,
    invariant: bool | None = ...,
    gamma: float = ...,
    machine: Machine | None = ...,
    counterfactual: bool = ...,
) -> Env: ...
@overload
def shape(
    env: Vector,
    task: Source | Machine,
    method: str | None = ...,
    *,
    invariant: bool | None = ...,
    gamma: float = ...,
    machine: Machine | None = ...,
    counterfactual: bool = ...,
) -> Vector: ...
def shape(
    env: Any,
    task: Source | Machine,
    method: str | None = None,
    *,
    invariant: bool | None = None,
    gamma: float = 0.99,
    machine: Machine | None = None,
    counterfactual: bool = False,
) -> Any:
    """Return `env`, an Env or a VectorEnv, with the task's reward and episode rules.

    `method` and `invariant` default to the task's `reward`. `gamma` is the learner's discount,
    which only the invariant form uses. `info["reqward"]` holds each requirement's score. The
    task's `randomize` applies too. If it leaves out a range, `env` is first stepped at random.

    `task` may be a `Machine` alone, and `machine` takes the place of a task's own. With a
    `memory` or a machine, the observation is flat and ends in their state. `counterfactual` makes
    each step of an Env bring the experience that `CounterfactualBuffer` and `q_learning` take.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        raise InputError(
            f"shape() takes a Gymnasium Env or VectorEnv, not {type(env).__name__}.",
            "Under Stable-Baselines3, shape each environment beneath its VecEnv.",
        )
    if isinstance(task, Machine):
        task = with_machine(None, task)
    task = with_machine(task, machine) if machine else load_task(task)
    method = (method or task.reward.method).lower()
    if task.without_range(method):
        task = with_ranges(task, env, method)
        entropy = int(np.random.default_rng().integers(2**31))
        env.reset(seed=entropy)  # or every unseeded run would follow the sampler's seed
    discount = gamma if (task.reward.invariant if invariant is None else invariant) else None
    return shaped(env, task, method, discount, counterfactual)


def shaped(
    env: Any, task: Task, method: str, gamma: float | None, counterfactual: bool = False
) -> Any:
    """Return `env` under a task that has all its ranges."""
    if not (vector := isinstance(env, VectorEnv)):
        env = ShapedEnv(env, task, method, gamma, counterfactual)
    elif counterfactual:
        raise InputError("a Gymnasium VectorEnv brings no counterfactual experience.", SHAPE_EACH)
    else:
        env = ShapedVectorEnv(env, task, method, gamma)
    if task.randomize:
        env = (RandomizedVectorEnv if vector else RandomizedEnv)(env, task)
    if task.memory and vector:
        raise task.error("memory", "a Gymnasium VectorEnv keeps no memory.", SHAPE_EACH)
    env = RememberingEnv(env, task) if task.memory else env
    return (ProductVectorEnv if vector else ProductEnv)(env) if task.machine else env
