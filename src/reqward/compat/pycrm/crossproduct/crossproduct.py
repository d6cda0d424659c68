"""Joins a ground environment, a labelling function and a machine."""

from __future__ import annotations

from copy import deepcopy
from enum import Enum
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from reqward.compat.pycrm.automaton import CountingRewardMachine, RewardMachine, RmToCrmAdapter
from reqward.compat.pycrm.automaton.machine import Counters
from reqward.compat.pycrm.label import LabellingFunction
from reqward.env_types import Info
from reqward.expr.numeric import Array
from reqward.machines.alternatives import Alternatives, Experience, MachineSteps

GroundObsType = TypeVar("GroundObsType")
ObsType = TypeVar("ObsType")
ActType = TypeVar("ActType")
RenderFrame = TypeVar("RenderFrame")


class CrossProduct(gym.Env[Any, Any], Generic[GroundObsType, ObsType, ActType, RenderFrame]):
    """The seed, options, ends and info of the ground environment are all kept.

    Its reward is in `info["reqward"]["env_reward"]`. Where no guard matches, the machine stays.
    """

    def __init__(
        self,
        ground_env: gym.Env[GroundObsType, ActType],
        machine: CountingRewardMachine | RewardMachine,
        lf: LabellingFunction[GroundObsType, ActType],
        max_steps: int,
    ) -> None:
        self.ground_env, self.lf, self.max_steps = ground_env, lf, max_steps
        self.crm = RmToCrmAdapter(machine) if isinstance(machine, RewardMachine) else machine
        self._reports, self.steps, self.u, self.c = False, 0, self.crm.u_0, self.crm.c_0
        self.props: set[Enum] = set()
        self._sampled: tuple[list[Counters], Alternatives] | None = None
        self._width = len(self._encode(*self.crm.machine.start))
        # A subclass usually sets the spaces, and PyCRM lets a ground environment go without.
        if hasattr(ground_env, "observation_space") and not hasattr(self, "observation_space"):
            size = int(np.prod(ground_env.observation_space.shape or 1)) + self._width
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        if hasattr(ground_env, "action_space") and not hasattr(self, "action_space"):
            self.action_space = ground_env.action_space

    def _get_obs(self, ground_obs: Any, u: int, c: Counters) -> Any:
        parts = self.crm.encode_machine_state(u), self.crm.encode_counter_configuration(c)
        return np.concatenate((ground_obs, *(np.asarray(x, np.float32) for x in parts)), axis=None)

    def to_ground_obs(self, obs: Any) -> Any:
        return obs[: -self._width]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        given: Info = {k: v for k, v in (("seed", seed), ("options", options)) if v is not None}
        ground, info = self.ground_env.reset(**given)
        self._ground = deepcopy(ground)  # the environment may alter its one array in place
        self.steps, self.u, self.c, self.props = 0, self.crm.u_0, self.crm.c_0, set()
        return self._get_obs(self._ground, self.u, self.c), info

    def step(self, action: ActType) -> tuple[Any, float, bool, bool, Info]:
        ground, own, ended, truncated, info = self.ground_env.step(action)
        before, self._ground, self.steps = self._ground, deepcopy(ground), self.steps + 1
        transition, real = (before, action, self._ground), (str(self.u), tuple(self.c))
        self.props = self.lf(*transition)
        ours: Info = {"env_reward": own}
        events = [prop.name for prop in self.props]
        state, self.c, reward = self.crm.machine.step(*real, events)
        if self._reports:
            alternatives = self._alternatives()
            steps, row = alternatives.steps(events, real), alternatives.row(real)
            seen, next_seen, rewards = self._rows(steps, *transition)
            ours["counterfactual"] = Experience(seen, next_seen, rewards, steps.ended | ended, row)
            reward = rewards[row]
        self.u = self.crm.numbers[state]
        return (
            self._get_obs(self._ground, self.u, self.c),
            float(reward(*transition) if callable(reward) else reward),
            bool(ended or self.u in self.crm.F),
            bool(truncated or self.steps >= self.max_steps),
            {**info, "reqward": ours},
        )

    def render(self) -> Any:
        return self.ground_env.render()

    def close(self) -> None:
        self.ground_env.close()

    def report_counterfactuals(self) -> None:
        """From now on, put each step's counterfactual experience in its info."""
        self._reports = True

    def generate_counterfactual_experience(
        self, ground_obs: GroundObsType, action: ActType, next_ground_obs: GroundObsType
    ) -> tuple[NDArray[Any], ...]:
        """Return observations, actions, next observations, rewards, ends and infos, with a row
        for each state and sample of the counters in which a guard matches."""
        props = self.lf(ground_obs, action, next_ground_obs)
        steps = self._alternatives().steps([prop._name_ for prop in props])
        seen, next_seen, rewards = self._rows(steps, ground_obs, action, next_ground_obs)
        actions, infos = np.array([action]).repeat(len(seen), axis=0), np.empty(len(seen), object)
        infos[:] = [{} for _ in range(len(seen))]
        columns = seen, actions, next_seen, rewards, steps.ended.copy(), infos
        return tuple(column[steps.matched] for column in columns) if steps.gaps else columns

    def _encode(self, state: str, counters: Counters) -> Any:
        return CrossProduct._get_obs(self, (), self.crm.numbers[state], counters)

    def _alternatives(self) -> Alternatives:
        """The samples may be drawn afresh for each step, or grow as the agent learns."""
        samples = list(map(tuple, self.crm.sample_counter_configurations()))
        if not self._sampled or samples != self._sampled[0]:
            places = [(str(u), c) for u in self.crm.U for c in samples]
            self._sampled = samples, Alternatives(self.crm.machine, places, self._encode)
        return self._sampled[1]

    def _rows(
        self,
        steps: MachineSteps,
        ground: GroundObsType,
        action: ActType,
        next_ground: GroundObsType,
    ) -> tuple[Array, Array, Array]:
        """Return the observations, next observations and rewards of the counterfactual steps."""
        functions: Any = self.crm.machine.functions
        rewards = steps.rewards([pay(ground, action, next_ground) for pay in functions])
        if type(self)._get_obs is CrossProduct._get_obs:
            return (
                _beside(ground, steps.features),
                _beside(next_ground, steps.next_features),
                rewards,
            )
        seen, next_seen = (
            np.array([self._get_obs(obs, self.crm.numbers[state], c) for state, c in places])
            for obs, places in ((ground, steps.before), (next_ground, steps.after))
        )
        return seen, next_seen, rewards


def _beside(ground_obs: object, features: Array) -> Array:
    """Return a row (ground observation, features) for each row of `features`."""
    ground = np.asarray(ground_obs).ravel()
    rows = np.empty(
        (len(features), len(ground) + features.shape[1]), np.result_type(ground, np.float32)
    )
    rows[:, : len(ground)], rows[:, len(ground) :] = ground, features
    return rows
