"""The public way to put a task's reward on an environment."""

from __future__ import annotations

from typing import overload

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from reqward.errors import InputError
from reqward.machines.machine import Machine
from reqward.task.load import Source, load_task, with_machine
from reqward.task.task import Task
from reqward.wrappers.gym_types import (
    Env,
    Vector,
)
from reqward.wrappers.memory import RememberingEnv
from reqward.wrappers.product import ProductEnv, ProductVectorEnv
from reqward.wrappers.randomize import RandomizedEnv, RandomizedVectorEnv
from reqward.wrappers.ranges import with_ranges
from reqward.wrappers.single import ShapedEnv
from reqward.wrappers.vector import SHAPE_EACH, ShapedVectorEnv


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
    env: Env | Vector,
    task: Source | Machine,
    method: str | None = None,
    *,
    invariant: bool | None = None,
    gamma: float = 0.99,
    machine: Machine | None = None,
    counterfactual: bool = False,
) -> Env | Vector:
    """Return an environment with the task's reward, episode rules and `randomize`.

    If the task leaves out a variable's range, `env` is first stepped at random to estimate it.

    Args:
        env: A Gymnasium Env or VectorEnv.
        task: A task, in any form that `load_task` takes, or a `Machine` alone.
        method: The reward method, by default the task's.
        invariant: Use the shaping that keeps the optimal policy. By default, as the task says.
        gamma: The learner's discount, which only the invariant form uses.
        machine: Takes the place of the task's own machine.
        counterfactual: Have each step of an Env bring the experience that `CounterfactualBuffer`
            and `q_learning` take.

    Returns:
        A wrapper of the same kind as `env`, whose `info["reqward"]` holds each requirement's
        score. With a `memory` or a machine, the observation is flat and ends in their state.

    Examples:
        >>> import gymnasium as gym
        >>> import reqward
        >>> task = {
        ...     "variables": {"angle": {"fn": "obs[2]", "min": -0.5, "max": 0.5}},
        ...     "specs": ["ensure abs(angle) <= 0.2", "conquer abs(angle) <= 0.1"],
        ... }
        >>> env = reqward.shape(gym.make("CartPole-v1"), task)
        >>> obs, info = env.reset(seed=0)
        >>> list(info["reqward"]["scores"])
        ['ensure abs(angle) <= 0.2', 'conquer abs(angle) <= 0.1']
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
    if not isinstance(env, VectorEnv):
        return shaped(env, task, method, discount, counterfactual)
    if counterfactual:
        raise InputError("a Gymnasium VectorEnv brings no counterfactual experience.", SHAPE_EACH)
    return shaped_vector(env, task, method, discount)


def shaped(
    env: Env, task: Task, method: str, gamma: float | None, counterfactual: bool = False
) -> Env:
    """Return `env` under a task that has all its ranges. A `gamma` asks for the invariant form."""
    env = ShapedEnv(env, task, method, gamma, counterfactual)
    if task.randomize:
        env = RandomizedEnv(env, task)
    if task.memory:
        env = RememberingEnv(env, task)
    return ProductEnv(env) if task.machine else env


def shaped_vector(env: Vector, task: Task, method: str, gamma: float | None) -> Vector:
    """As `shaped`, for a vector environment."""
    env = ShapedVectorEnv(env, task, method, gamma)
    if task.randomize:
        env = RandomizedVectorEnv(env, task)
    if task.memory:
        raise task.error("memory", "a Gymnasium VectorEnv keeps no memory.", SHAPE_EACH)
    return ProductVectorEnv(env) if task.machine else env
