"""Builds the environments that a Stable-Baselines3 model steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from gymnasium.wrappers import DtypeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from reqward.task.task import Task
from reqward.train.actions import unit_actions
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3.batched import BatchedVecEnv
from reqward.train.sb3.caution import Caution
from reqward.train.sb3.feedback_env import FeedbackEnv
from reqward.train.sb3.shards import ShardedVecEnv
from reqward.train.settings import on_policy
from reqward.wrappers.factory import task_env, task_vector
from reqward.wrappers.gym_types import Env, Space
from reqward.wrappers.hold import ActionRepeat
from reqward.wrappers.workers import worker_count

_ON_POLICY_ENVS = 8  # by default


def environments(
    task: Task, gamma: float | None, feedback: Feedback | None
) -> tuple[VecEnv, Space]:
    """Return the learner's VecEnv, and one environment's action space before normalisation."""
    settings = task.train
    task = replace(task, horizon=settings.horizon or task.horizon)
    count = settings.envs or max(_ON_POLICY_ENVS if on_policy(task) else 1, settings.workers or 1)
    with task_env(task) as probe:
        space, workers = probe.action_space, min(worker_count(task, probe), count)

    def make(size: int) -> VecEnv:
        if feedback and not task.properties and (vector := task_vector(task, gamma, size)):
            return BatchedVecEnv(vector, feedback)
        return DummyVecEnv([lambda: _member(task, gamma, feedback)] * size)

    env = VecMonitor(
        ShardedVecEnv(make, count, workers, feedback) if feedback and workers > 1 else make(count)
    )
    return Caution(env, settings.caution) if settings.caution else env, space


def _member(task: Task, gamma: float | None, feedback: Feedback | None) -> Env:
    env = task_env(task, gamma, counterfactual=task.train.counterfactual)
    env = unit_actions(FeedbackEnv(env, feedback) if feedback else env)
    if env.observation_space.dtype not in (np.float32, np.float64):
        # A buffer takes the space's type, and would cut normalised values to whole numbers.
        env = DtypeObservation(env, np.float32)
    return ActionRepeat(env, task.train.hold) if task.train.hold > 1 else env
