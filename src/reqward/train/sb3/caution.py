"""The task's `caution`: a curriculum on the cost of failing, so that a learner explores."""

from __future__ import annotations

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


class Caution(VecEnvWrapper):
    """Scales a negative reward at a terminal step. The factor goes linearly from the first of
    `factors` to the last, as the learner raises `progress` from 0 to 1.

    A fall costs the whole potential, which may be many times what the steps within the discount's
    radius can earn. A learner that pays it in full stops before the first obstacle, and so never
    learns to cross one.
    """

    progress = 0.0

    def __init__(self, env: VecEnv, factors: list[float]) -> None:
        super().__init__(env)
        self._factors = factors

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for member in np.flatnonzero(dones & (rewards < 0)):
            if not infos[member].get("TimeLimit.truncated"):
                rewards[member] *= np.interp(self.progress, (0, 1), self._factors)
        return obs, rewards, dones, infos
