"""Builds a task's environment, the same for training, evaluation and replay, and maps a network's
outputs to its actions."""

from __future__ import annotations

from contextlib import closing
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TimeLimit

from reqward.envs.batch import BatchEnv
from reqward.envs.plant import PlantEnv
from reqward.errors import InputError
from reqward.expr.tree import name
from reqward.policy.file import Policy
from reqward.progress import Progress, silent
from reqward.task.events import reward_variables
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.wrappers.given import StandardStep, check_observations, wrapped
from reqward.wrappers.gym_types import (
    Env,
    Numbers,
    Space,
    Vector,
)
from reqward.wrappers.ranges import with_ranges
from reqward.wrappers.shape import shaped, shaped_vector
from reqward.wrappers.starts import FromStartSet

ACTION_SPACES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiDiscrete,
    gym.spaces.MultiBinary,
)
_PROBES = 64  # random inputs, on which `gives_bits` looks at a network's outputs


def make_gym(identifier: str, **kwargs: Any) -> Env:
    """Return a registered environment. Its time limit stands in its spec, and is not applied."""
    limit = kwargs.pop("max_episode_steps", None)
    try:
        env = gym.make(identifier, max_episode_steps=-1, disable_env_checker=True, **kwargs)
    except InputError:  # one of our environments has said what is wrong
        raise
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        fix = 'For your own environment write "module:Id", with the module on PYTHONPATH.'
        raise InputError(f'cannot make "{identifier}": {str(error).strip()}', fix) from None
    assert env.unwrapped.spec
    limit = limit or gym.spec(env.unwrapped.spec.id).max_episode_steps
    return StandardStep(env, None if limit == -1 else limit)


def named_env(task: Task, **extra: object) -> Env:
    """Return the environment that `env` names, under the task's `wrappers`. The task's horizon
    replaces its time limit."""
    assert task.env
    try:
        env = make_gym(task.env.id, **(task.env.kwargs | extra))
    except InputError as error:
        raise task.error("env", error.cause, error.fix) from None
    with task.at("wrappers" if task.wrappers else "env"):
        env = reduce(wrapped, task.wrappers, env)
        check_observations(env.observation_space)
    if not task.horizon and env.spec and env.spec.max_episode_steps:
        env = TimeLimit(env, env.spec.max_episode_steps)
    if not task.plant:
        return env
    if mismatch := _plant_mismatch(task, env):
        raise task.error("plant", f"{mismatch}.", "Correct the plant's observe, action or choices.")
    return FromStartSet(env, task) if task.plant.env_state else env


def _plant_mismatch(task: Task, env: Env) -> str:
    """Return how the environment's spaces differ from the plant's, or "" if they do not."""
    plant, actions = task.plant, env.action_space
    assert plant
    if (size := gym.spaces.flatdim(env.observation_space)) != len(plant.observe):
        return f"the environment observes {size} numbers, and the plant {len(plant.observe)}"
    if plant.choices and actions != gym.spaces.Discrete(len(plant.choices)):
        return (
            f"the environment's actions are {actions}, not the plant's {len(plant.choices)} choices"
        )
    if not plant.choices and actions.shape != (len(plant.action),):
        return f"the environment's actions are {actions}, not {len(plant.action)} number(s)"
    return ""


def runs_on_plant(task: Task) -> bool:
    """Whether episodes run on the plant, as they do when only it can honour the task's start
    set and disturbances, and it supplies all that the specs and the reward need."""
    plant = task.plant
    if not plant or not task.env:
        return bool(plant)
    paid = map(name, reward_variables(task.machine) if task.machine else ())
    enough = not task.beyond_plant(*(r.condition for r in task.requirements), *paid)
    enough &= task.reward.method != "env" or plant.reward is not None
    enough &= not (task.randomize and task.randomize.parameters)  # which are the environment's
    return bool(task.start) and enough and (plant.disturbed or not plant.env_state)


def base_env(task: Task, **extra: object) -> Env:
    if runs_on_plant(task):
        return PlantEnv(task)
    if not task.env:
        raise InputError(
            "the task names no environment.",
            'Add "env: ID" or a plant, or pass --env ID.',
            task.file,
        )
    return named_env(task, **extra)


def task_env(
    task: Task, gamma: float | None = None, base: Env | None = None, counterfactual: bool = False
) -> Env:
    """Return the shaped environment, with observations flat as the network is fed them."""
    if counterfactual and task.stack > 1:
        raise task.error(
            "stack",
            "counterfactual experience cannot be stacked: an imagined state has no past.",
            "Leave out stack, or counterfactual.",
        )
    env: Env = shaped(base or base_env(task), task, _method(task), gamma, counterfactual)
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        env = FlattenObservation(env)
    return FlattenObservation(FrameStackObservation(env, task.stack)) if task.stack > 1 else env


def task_vector(task: Task, gamma: float | None, count: int) -> Vector | None:
    """Return `count` shaped environments as one batch, if that gives just what `task_env` does."""
    additions = task.plant, task.wrappers, task.memory, task.stack > 1, task.train.counterfactual
    if not task.env or any(additions):
        return None
    with task_env(task) as env:
        base, reads = env.unwrapped, env.get_wrapper_attr("monitor").reads
        spaces = base.observation_space, base.action_space
        flat = all(isinstance(x, gym.spaces.Box) and len(x.shape) == 1 for x in spaces)
        if not (isinstance(base, BatchEnv) and flat and base.spec and base.spec.vector_entry_point):
            return None
    if "env" in reads:
        return None
    options: dict[str, Any] = task.env.kwargs | {"max_episode_steps": task.horizon}
    return shaped_vector(gym.make_vec(task.env.id, count, **options), task, _method(task), gamma)


def _method(task: Task) -> str:
    """Shaping needs exactly one target. Without that, the environment keeps its own reward."""
    return task.reward.method if sum(r.is_target for r in task.requirements) == 1 else "env"


def with_horizon(task: Task) -> Task:
    """Return the task with its environment's time limit as the horizon, if it has none."""
    if task.horizon or not task.env:
        return task
    with closing(named_env(task)) as env:
        if not env.spec or not env.spec.max_episode_steps:
            raise task.error(
                "env", "the environment has no time limit.", 'Add, say, "horizon: 200".'
            )
        return revise(task, horizon=env.spec.max_episode_steps)


def completed(task: Task, progress: Progress = silent) -> Task:
    """Return the task with its horizon and ranges filled in."""
    task = with_horizon(task)
    with closing(base_env(task)) as env:
        return with_ranges(task, env, progress=progress)


def score_count(space: Space) -> int:
    """Return how many outputs a network needs: one per number, or one score per choice."""
    return gym.spaces.flatdim(space) * (2 if isinstance(space, gym.spaces.MultiBinary) else 1)


def output_count(space: Space, task: Task) -> int:
    """As `score_count`, but refuse actions that no network gives."""
    if not isinstance(space, ACTION_SPACES):
        raise task.error(
            "env",
            f"actions of the kind {space} are not supported.",
            'Turn them into a Box, or into discrete choices, with one of the task\'s "wrappers".',
        )
    return score_count(space)


def gives_bits(policy: Policy, space: Space) -> bool:
    """Whether a network has one output for each bit of a MultiBinary: its logit, or the bit."""
    if not isinstance(space, gym.spaces.MultiBinary) or policy.outputs != gym.spaces.flatdim(space):
        return False
    scales = np.geomspace(0.01, 100, _PROBES)[:, None]
    outputs = policy.run(np.random.default_rng(0).normal(size=(_PROBES, policy.inputs)) * scales)
    if np.all((outputs >= 0) & (outputs <= 1)) and np.any(outputs % 1):
        raise InputError(
            "the network's outputs stay between 0 and 1, so they may be probabilities or logits.",
            "Export the logits, or the bits themselves.",
            policy.path,
        )
    return True


def to_actions(space: Space, outputs: Numbers) -> Any:
    """Return one action for each row of a network's outputs."""
    if isinstance(space, gym.spaces.Discrete):
        chosen = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0].astype(np.int64)
        return (chosen + space.start).tolist()
    if isinstance(space, gym.spaces.MultiDiscrete):
        if outputs.shape[1] < space.nvec.sum():  # the indices themselves
            return outputs.astype(np.int64).reshape(-1, *space.shape) + space.start
        groups = np.split(outputs, np.cumsum(space.nvec.ravel())[:-1], axis=1)
        chosen = np.stack([group.argmax(axis=1) for group in groups], axis=1)
        return chosen.reshape(-1, *space.shape) + space.start
    if isinstance(space, gym.spaces.MultiBinary):  # two scores for each bit, or its logit alone
        paired = outputs.shape[1] == score_count(space)
        outputs = outputs[:, 1::2] > outputs[:, ::2] if paired else outputs > 0
    return outputs.reshape(-1, *(space.shape or ())).astype(space.dtype)
