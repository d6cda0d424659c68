"""`reqward/Plant-v0`: a task's plant as an environment, single or vectorised."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from reqward.env_types import ActionArray, Info, Observations
from reqward.envs.batch import Batch, BatchVectorEnv
from reqward.expr.numeric import Array, Mask
from reqward.loop.simulator import Simulator
from reqward.plant.delay import DelayLine
from reqward.plant.model import DIVERGED, Plant
from reqward.policy.float32 import inwards
from reqward.task.load import load_task
from reqward.task.task import Task

_JUMPS = 8  # a heuristic: about how often, at most, a reference jumps in an episode


class _NoisyPlant:
    """The plant with its start set and random disturbances, for a batch of the given shape."""

    def __init__(self, task: Task, batch: tuple[int, ...]) -> None:
        if not task.plant or not task.start:
            raise task.error("plant", "this environment needs a plant and a start set.")
        self.plant, self.batch = task.plant, batch
        self._simulator = Simulator(task.plant, batched=bool(batch))
        self._start = np.array(task.start_box()).T
        self._noise, self._sensors = (
            np.array(ranges).T if np.any(ranges) else None
            for ranges in (task.plant.noise, task.plant.sensor_noise)
        )
        self._line, references = DelayLine(task.plant), task.plant.references
        self._references = slice(len(task.plant.dynamics), len(task.plant.state))
        self._disturbance_shape = len(task.plant.disturbances), *(batch or (1,))
        # A reference stays for its hold, and then jumps with probability 1 / _mean_wait a step.
        self._holds = np.array([*references.values()])
        self._mean_wait = np.maximum(self._holds / 2, (task.horizon or 0) / _JUMPS)
        self._waits = np.zeros((*batch, len(references)))

    def _draw(self, rng: np.random.Generator, ends: Array) -> Array:
        return rng.uniform(ends[0], ends[1], (*self.batch, ends.shape[1]))

    def start(self, rng: np.random.Generator, members: Mask | bool = True) -> Array:
        self._line.clear(members)
        self._waits[members] = 0
        return self._draw(rng, self._start)

    def observe(self, rng: np.random.Generator, true: Array) -> Observations:
        observed = self._simulator.observe(true)
        if self._sensors is not None:
            observed += self._draw(rng, self._sensors)
        return observed.astype(np.float32)

    def step(
        self, rng: np.random.Generator, true: Array, action: ArrayLike
    ) -> tuple[Array, Array, Mask]:
        """Return the next true state, the plant's own reward, and whether it has diverged."""
        action = self._line(action)
        disturbances = rng.random(self._disturbance_shape) if self.plant.disturbances else 0.5
        after = self._simulator.step(true, action, disturbances)
        reward = self._simulator.reward(true, action)
        if self._noise is not None:
            after[..., : len(self.plant.state)] += self._draw(rng, self._noise)
        if len(self._holds):
            jumps = (self._waits <= 0) & (rng.random(self._waits.shape) * self._mean_wait < 1)
            drawn = self._draw(rng, self._start[:, self._references])
            after[..., self._references] = np.where(jumps, drawn, after[..., self._references])
            self._waits = np.where(jumps, self._holds, self._waits) - 1
        diverged = np.abs(after).max(axis=-1) >= DIVERGED
        return after.clip(-DIVERGED, DIVERGED) if diverged.any() else after, reward, diverged


def _spaces(plant: Plant) -> tuple[gym.Space[Observations], gym.Space[Any]]:
    observations = gym.spaces.Box(-np.inf, np.inf, (len(plant.observe),), np.float32)
    if plant.choices:
        return observations, gym.spaces.Discrete(len(plant.choices))
    low, high = np.array([ends or (-1.0, 1.0) for ends in plant.action.values()]).T
    return observations, gym.spaces.Box(*inwards(low, high))


class PlantEnv(gym.Env[Observations, ArrayLike]):
    """Actions are taken as they are. `reset(options={"state": ...})` chooses the start."""

    def __init__(self, task: Task | str) -> None:
        self._world = _NoisyPlant(load_task(task), ())
        self.plant = self._world.plant
        self.observation_space, self.action_space = _spaces(self.plant)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        self.plant_state = self._world.start(self.np_random)
        chosen = (options or {}).get("state", ())[: len(self.plant_state)]
        self.plant_state[: len(chosen)] = chosen
        return self._world.observe(self.np_random, self.plant_state), {}

    def step(self, action: ArrayLike) -> tuple[Observations, float, bool, bool, Info]:
        rng = self.np_random
        self.plant_state, reward, diverged = self._world.step(rng, self.plant_state, action)
        return self._world.observe(rng, self.plant_state), float(reward), bool(diverged), False, {}


class _Plants(Batch):
    def __init__(self, task: Task, size: int) -> None:
        self.size, self._world = size, _NoisyPlant(task, (size,))
        self.plant = self._world.plant
        self.observation_space, self.action_space = _spaces(self.plant)

    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        state = self._world.start(rng, members)
        obs = self._world.observe(rng, state)
        if not members.all():
            state = np.where(members[:, None], state, self.state)
            obs = np.where(members[:, None], obs, self._obs)
        self.state: Array = state
        self._obs: Observations = obs

    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        self.state, reward, diverged = self._world.step(rng, self.state, actions)
        self._obs = self._world.observe(rng, self.state)
        return reward + np.zeros(self.size), diverged

    def observe(self) -> tuple[Observations, Info]:
        return self._obs, {}


class PlantVectorEnv(BatchVectorEnv):
    """Many copies of a task's plant."""

    metadata = BatchVectorEnv.metadata | {"render_modes": []}

    def __init__(self, task: Task | str, num_envs: int = 1) -> None:
        self._plants = _Plants(load_task(task), num_envs)
        super().__init__(self._plants)
        self.plant = self._plants.plant

    @property
    def plant_state(self) -> Array:
        return self._plants.state

    @plant_state.setter
    def plant_state(self, state: Array) -> None:
        self._plants.state = state
