"""Counterfactual experience for any off-policy algorithm of Stable-Baselines3."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from reqward.errors import InputError
from reqward.machines.alternatives import experience_in


class CounterfactualBuffer(ReplayBuffer):
    """Stores each step as it would have been in every state of the machine, the real one too.

    Pass it as `replay_buffer_class` to DQN, SAC, TD3 or DDPG, on any number of environments from
    `reqward.shape(..., counterfactual=True)`. `buffer_size` counts rows, not steps.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
    ) -> None:
        if optimize_memory_usage:
            raise InputError(
                "counterfactual rows do not follow one another, so optimize_memory_usage cannot "
                "be used."
            )
        # All environments share one column, because their steps differ in their count of rows.
        super().__init__(buffer_size, observation_space, action_space, device, n_envs=1)

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[Any]
    ) -> None:
        """A row is done if it terminates. A time limit ends none, so all are bootstrapped."""
        for member, info in enumerate(infos):
            rows = experience_in(info, obs[member], reward[member])
            columns = (
                *rows.observations(obs[member], next_obs[member]),
                rows.rewards,
                rows.terminated,
            )
            places = (self.pos + np.arange(len(rows.rewards))) % self.buffer_size
            stores = self.observations, self.next_observations, self.rewards, self.dones
            for store, column in zip(stores, columns, strict=True):
                store[places, 0] = column
            self.actions[places, 0] = np.ravel(action[member])
            laps, self.pos = divmod(self.pos + len(places), self.buffer_size)
            self.full |= laps > 0
