"""Scales a learner's observations and rewards."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from reqward.task.task import Task

_STARTS = 16


class _Fixed(RunningMeanStd):
    def update(self, arr: Any) -> None:
        pass


def normalised(env: VecEnv, task: Task, gamma: float, seed: int) -> Any:
    """Use running statistics or, by default for a task with a start set, fixed ones.

    Running statistics suit proofs badly. A settled state has a tiny variance, and dividing by
    it breeds a controller of high gain that chatters; one diverging episode makes the variance
    so large that the network sees nothing. The fixed scale magnifies no signal over another.
    """
    if not task.start or task.train.normalize:
        return VecNormalize(env, gamma=gamma)
    env.seed(seed)
    starts = np.vstack([np.asarray(env.reset()) for _ in range(_STARTS)])
    least = np.clip(2 * np.abs(starts).max(), 1e-4, 1)
    fixed = _Fixed()
    fixed.mean, fixed.var = starts.mean(axis=0), np.maximum(starts.var(axis=0), least**2)
    result: Any = VecNormalize(env, gamma=gamma, clip_obs=100)
    result.obs_rms = fixed
    return result
