"""Scales a learner's observations and rewards."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from reqward.task.task import Task

_STARTS, _STEPS = 16, 32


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


def rescaled(env: VecEnv, gamma: float | None, seed: int) -> Any:
    """Centre wide observations, such as images, and divide them by a fixed size. With a `gamma`,
    normalise the rewards.

    Running statistics would magnify a pixel that seldom changes, and so need a clip, which is a
    layer as wide as the image. This scale becomes part of the first layer. It is the largest
    number that random actions show, or a number's own range where that is less.
    """
    env.seed(seed)
    actions: Any = deepcopy(env.action_space)
    actions.seed(seed)
    seen = [np.asarray(env.reset())]
    for _ in range(_STEPS):
        seen.append(np.asarray(env.step(np.array([actions.sample() for _ in seen[0]]))[0]))
    sample, space = np.vstack(seen), cast(Box, env.observation_space)
    sizes = np.minimum(space.high.astype(float) - space.low, np.abs(sample).max())
    fixed = _Fixed()
    fixed.mean, fixed.var = sample.mean(axis=0, dtype=float), np.where(sizes > 0, sizes, 1) ** 2
    result: Any = VecNormalize(env, norm_reward=bool(gamma), gamma=gamma or 1, clip_obs=np.inf)
    result.obs_rms = fixed
    return result
