"""Builds the environments that a Stable-Baselines3 model steps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import DtypeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from reqward.task.task import Task
from reqward.train.actions import unit_actions
from reqward.train.reintrainer.coach import Coach
from reqward.train.sb3.batched import Batched
from reqward.train.sb3.caution import Caution
from reqward.train.sb3.coached import Coached
from reqward.train.sb3.shards import Sharded
from reqward.train.settings import on_policy
from reqward.wrappers.factory import task_env, task_vector
from reqward.wrappers.hold import Hold
from reqward.wrappers.single import Env
from reqward.wrappers.workers import worker_count


def environments(
    task: Task, gamma: float | None, coach: Coach | None
) -> tuple[VecEnv, gym.Space[Any]]:
    """Return what the learner steps, and the real actions of one environment."""
    settings = task.train
    task = replace(task, horizon=settings.horizon or task.horizon)
    count = settings.envs or max(8 if on_policy(task) else 1, settings.workers or 1)
    with task_env(task) as probe:
        space, workers = probe.action_space, min(worker_count(task, probe), count)

    def make(size: int) -> VecEnv:
        if coach and not task.properties and (vector := task_vector(task, gamma, size)):
            return Batched(vector, coach)
        return DummyVecEnv([lambda: _member(task, gamma, coach)] * size)

    env = VecMonitor(Sharded(make, count, workers, coach) if coach and workers > 1 else make(count))
    return Caution(env, settings.caution) if settings.caution else env, space


def _member(task: Task, gamma: float | None, coach: Coach | None) -> Env:
    env = task_env(task, gamma, counterfactual=task.train.counterfactual)
    env = unit_actions(Coached(env, coach) if coach else env)
    if env.observation_space.dtype not in (np.float32, np.float64):
        # A buffer takes the space's type, and would cut normalised values to whole numbers.
        env = DtypeObservation(env, np.float32)
    return Hold(env, task.train.hold) if task.train.hold > 1 else env
