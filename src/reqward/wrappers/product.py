"""The cross product of an environment and a reward machine (Toro Icarte et al., 2022). With the
machine's state appended to the observation, the reward is Markov again."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from reqward.machines.alternatives import Experience
from reqward.task.task import Task
from reqward.wrappers.flat import extended_space, flat_array
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Numbers,
    Sample,
    Space,
    StepResult,
    Vector,
    VectorStepResult,
    Wrapper,
)
from reqward.wrappers.shaping import Shaping
from reqward.wrappers.vector import autoreset_mode, monitor_of


def product_space(space: Space, task: Task) -> Box:
    """Return the space of the flat observation, followed by the machine's features."""
    assert task.machine
    states, counters = np.ones(len(task.machine.states)), np.full(len(task.machine.scales), np.inf)
    return extended_space(space, task, np.r_[0 * states, -counters], np.r_[states, counters])


class ProductEnv(Wrapper, gym.utils.RecordConstructorArgs):
    """Goes around a shaped environment. Make one with `reqward.shape`."""

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._shaping: Shaping = env.get_wrapper_attr("shaping")
        self.monitor, self._inner_space = self._shaping.monitor, env.observation_space
        self.observation_space = product_space(self._inner_space, self.monitor.task)
        self._dtype = self.observation_space.dtype

    def _observe(self, obs: Sample, info: Info) -> Numbers:
        self._features = self.monitor.features
        self._machine_state = info["reqward"]["machine"] = self.monitor.machine_state
        flat = flat_array(self._inner_space, obs)
        return np.concatenate((flat, self._features), dtype=self._dtype)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._observe(obs, info), info

    def step(self, action: Sample) -> StepResult:
        shaping, monitor = self._shaping, self.monitor
        before, decided = monitor.summary, monitor.decided
        obs, reward, terminated, truncated, info = self.env.step(action)
        if shaping.counterfactuals and decided:  # decided at the start, so no machine moves
            still = np.array([self._features])
            rows = Experience(still, still, np.array([reward]), np.array([terminated]), 0)
            info["reqward"]["counterfactual"] = rows
        elif shaping.counterfactuals:
            assert self._machine_state
            real = self._machine_state.state, tuple(self._machine_state.counters.values())
            info["reqward"]["counterfactual"] = shaping.counterfactuals.experience(
                real, before, monitor.summary, shaping.world_ended
            )
        return self._observe(obs, info), reward, terminated, truncated, info


class ProductVectorEnv(VectorWrapper):
    """Goes around a shaped vector environment, in any of its autoreset modes."""

    def __init__(self, env: Vector) -> None:
        super().__init__(env)
        self.monitor = monitor_of(env)
        task, self._inner_space = self.monitor.task, env.single_observation_space
        assert task.machine
        self.single_observation_space = product_space(self._inner_space, task)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        mode = autoreset_mode(env)
        self._same_step = mode == AutoresetMode.SAME_STEP
        self._start_features = task.machine.features(*task.machine.start)
        self._features = np.tile(self._start_features, (self.num_envs, 1))

    def _join(self, flat: ArrayLike, features: ArrayLike) -> Numbers:
        return np.concatenate((flat, features), axis=-1, dtype=self.single_observation_space.dtype)

    def _observe(self, obs: Sample) -> Numbers:
        if isinstance(self._inner_space, Box):
            return self._join(np.asarray(obs).reshape(self.num_envs, -1), self._features)
        rows = iterate(self.env.observation_space, obs)
        return self._join([flat_array(self._inner_space, row) for row in rows], self._features)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        members = (options or {}).get("reset_mask", slice(None))
        obs, info = self.env.reset(seed=seed, options=options)
        self._features[members] = self._start_features
        return self._observe(obs), info

    def step(self, actions: Sample) -> VectorStepResult:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        self._features = info["reqward"]["features"].copy()
        if self._same_step and (done := terminated | truncated).any():
            info["final_obs"] = final = info["final_obs"].copy()
            for i in np.flatnonzero(done):
                final[i] = self._join(flat_array(self._inner_space, final[i]), self._features[i])
            self._features[done] = self._start_features
        return self._observe(obs), reward, terminated, truncated, info
