"""Opens a task, and tries its environment before any long work."""

from __future__ import annotations

import math
import reprlib
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

from reqward.symbolic.worlds import with_rules
from reqward.task.load import Source, load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.wrappers.factory import base_env, task_env

_STEPS = 20


def open_task(source: Source, env: str | None) -> Task:
    return with_rules(revise(load_task(source), env=env) if env else load_task(source))


def try_environment(task: Task) -> spaces.Space[Any]:
    """Take a few steps, so that a variable that cannot be read, or an observation or a reward
    that no learner can take, is found before long work. Return the environment's own observation
    space."""
    base = base_env(task)
    checked = TransformObservation(base, partial(_observation, task, base.observation_space), None)
    with task_env(task, base=TransformReward(checked, partial(_reward, task))) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(_STEPS):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
    return base.observation_space


def _observation(task: Task, space: spaces.Space[Any], obs: Any) -> Any:
    try:
        flat = np.asarray(spaces.flatten(space, obs), float)
    except (TypeError, ValueError, LookupError):
        flat = None
    if flat is None or flat.size != spaces.flatdim(space):
        cause = f"the observation {reprlib.repr(obs)} does not fit its space, {space}."
        raise task.error("env", cause, "Correct the environment's observation_space.")
    if not (task.plant or np.isfinite(flat).all()):  # a plant may run away under random actions
        place = int(np.isfinite(flat).argmin())
        cause = f"number {place} of the observation is {flat[place]}, which no network can be fed."
        raise task.error("env", cause, "Replace it with a finite one, as in a wrapper.")
    return obs


def _reward(task: Task, reward: Any) -> Any:
    try:
        fits = math.isfinite(reward) or task.reward.method != "env" or bool(task.plant)
    except TypeError:
        fits = False
    if not fits:
        cause = f"the environment's reward is {reprlib.repr(reward)}, and not one finite number."
        raise task.error("env", cause)
    return reward
