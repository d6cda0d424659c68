"""Shows the machine's state in the observation, which makes a task in stages Markov again."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, flatten, flatten_space
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from reqward.machines.alternatives import Experience
from reqward.monitor.episode import Monitor
from reqward.task.task import Task
from reqward.wrappers.given import check_observations
from reqward.wrappers.shaping import Shaping
from reqward.wrappers.single import Env
from reqward.wrappers.vector import Vector
from reqward.wrappers.vector_info import Info


def product_space(space: gym.Space[Any], task: Task) -> Box:
    """Return the space of the flat observation, followed by the machine's features."""
    assert task.machine
    with task.at("env"):
        check_observations(space)
    flat: Any = flatten_space(space)
    states, counters = np.ones(len(task.machine.states)), np.full(len(task.machine.scales), np.inf)
    dtype: Any = np.float64 if flat.dtype == np.float64 else np.float32
    low, high = np.r_[flat.low, 0 * states, -counters], np.r_[flat.high, states, counters]
    return Box(low.astype(dtype), high.astype(dtype), dtype=dtype)


class ProductEnv(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Goes around a shaped environment. Make one with `reqward.shape`."""

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._shaping: Shaping = env.get_wrapper_attr("shaping")
        self.monitor, self._ground = self._shaping.monitor, env.observation_space
        self.observation_space = product_space(self._ground, self.monitor.task)
        self._dtype = self.observation_space.dtype

    def _observe(self, obs: Any, info: Info) -> Any:
        self._features = self.monitor.features
        self._place = info["reqward"]["machine"] = self.monitor.machine_state
        flat: Any = flatten(self._ground, obs)
        return np.concatenate((flat, self._features), dtype=self._dtype)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._observe(obs, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        shaping, monitor = self._shaping, self.monitor
        before, decided = monitor.summary, monitor.decided
        obs, reward, terminated, truncated, info = self.env.step(action)
        if shaping.counterfactuals and decided:  # in its start state, so no machine would move
            still = np.array([self._features])
            rows = Experience(still, still, np.array([reward]), np.array([terminated]), 0)
            info["reqward"]["counterfactual"] = rows
        elif shaping.counterfactuals:
            assert self._place
            real = self._place.state, tuple(self._place.counters.values())
            info["reqward"]["counterfactual"] = shaping.counterfactuals.experience(
                real, before, monitor.summary, shaping.world_ended
            )
        return self._observe(obs, info), reward, terminated, truncated, info


class ProductVectorEnv(VectorWrapper):
    """Goes around a shaped vector environment, in any of its autoreset modes."""

    def __init__(self, env: Vector) -> None:
        super().__init__(env)
        self.monitor: Monitor = env.monitor  # type: ignore[attr-defined]
        task, self._ground = self.monitor.task, env.single_observation_space
        assert task.machine
        self.single_observation_space = product_space(self._ground, task)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._same_step = mode == AutoresetMode.SAME_STEP
        self._first = task.machine.features(*task.machine.start)
        self._features = np.tile(self._first, (self.num_envs, 1))

    def _join(self, flat: Any, features: Any) -> Any:
        return np.concatenate((flat, features), axis=-1, dtype=self.single_observation_space.dtype)

    def _observe(self, obs: Any) -> Any:
        if isinstance(self._ground, Box):
            return self._join(obs.reshape(self.num_envs, -1), self._features)
        rows = iterate(self.env.observation_space, obs)
        return self._join([flatten(self._ground, row) for row in rows], self._features)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        members = (options or {}).get("reset_mask", slice(None))
        obs, info = self.env.reset(seed=seed, options=options)
        self._features[members] = self._first
        return self._observe(obs), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        self._features = info["reqward"]["features"].copy()
        if self._same_step and (done := terminated | truncated).any():
            info["final_obs"] = final = info["final_obs"].copy()
            for i in np.flatnonzero(done):
                final[i] = self._join(flatten(self._ground, final[i]), self._features[i])
            self._features[done] = self._first
        return self._observe(obs), reward, terminated, truncated, info
