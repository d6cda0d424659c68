"""Scales a learner's observations and rewards."""

from __future__ import annotations

from copy import deepcopy
from typing import cast

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from reqward.expr.numeric import Array
from reqward.task.task import Task
from reqward.wrappers.gym_types import Numbers

_STARTS, _STEPS = 16, 32  # resets, or random steps, from which fixed statistics are estimated
_LEAST_DEVIATION = 1e-4
_FIXED_CLIP = 100  # deviations


class _FixedMoments(RunningMeanStd):
    def __init__(self, mean: Array, variance: Array) -> None:
        super().__init__()
        self.mean, self.var = mean, variance

    def update(self, arr: Numbers) -> None:
        pass


def normalised(env: VecEnv, task: Task, gamma: float, seed: int) -> VecNormalize:
    """Use running statistics or, by default for a task with a start set, fixed ones.

    Running statistics suit proofs badly. A settled state has a tiny variance, and dividing by
    it gives a controller of high gain that chatters; one diverging episode makes the variance
    so large that the network sees nothing. The fixed scale magnifies no signal over another.
    """
    if not task.start or task.train.normalize:
        return VecNormalize(env, gamma=gamma)
    env.seed(seed)
    starts = np.vstack([np.asarray(env.reset()) for _ in range(_STARTS)])
    least = np.clip(2 * np.abs(starts).max(), _LEAST_DEVIATION, 1)
    mean, variance = starts.mean(axis=0), np.maximum(starts.var(axis=0), least**2)
    return _fixed(VecNormalize(env, gamma=gamma, clip_obs=_FIXED_CLIP), mean, variance)


def rescaled(env: VecEnv, gamma: float | None, seed: int) -> VecNormalize:
    """Centre wide observations, such as images, and divide them by a fixed size. With a `gamma`,
    normalise the rewards.

    Running statistics would magnify a pixel that seldom changes, and so need a clip, which is a
    layer as wide as the image. This scale becomes part of the first layer. It is the largest
    number that random actions show, or a number's own range where that is less.
    """
    env.seed(seed)
    actions = deepcopy(env.action_space)
    actions.seed(seed)
    seen = [np.asarray(env.reset())]
    for _ in range(_STEPS):
        seen.append(np.asarray(env.step(np.array([actions.sample() for _ in seen[0]]))[0]))
    sample, space = np.vstack(seen), cast(Box, env.observation_space)
    sizes = np.minimum(space.high.astype(float) - space.low, np.abs(sample).max())
    mean, variance = sample.mean(axis=0, dtype=float), np.where(sizes > 0, sizes, 1) ** 2
    result = VecNormalize(env, norm_reward=bool(gamma), gamma=gamma or 1, clip_obs=np.inf)
    return _fixed(result, mean, variance)


def _fixed(env: VecNormalize, mean: Array, variance: Array) -> VecNormalize:
    env.obs_rms = _FixedMoments(mean, variance)  # type: ignore[assignment]  # typed as for a Dict
    return env
