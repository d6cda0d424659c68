"""Counterfactual experience for any off-policy algorithm of Stable-Baselines3."""

from __future__ import annotations

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

from reqward.errors import InputError
from reqward.machines.alternatives import experience_in
from reqward.wrappers.gym_types import Info, Numbers, Space


class CounterfactualBuffer(ReplayBuffer):
    """A replay buffer that stores each step as it would have been in every state of the machine.

    This is counterfactual experience for reward machines (CRM; Toro Icarte et al., 2022). Pass the
    class as `replay_buffer_class` to DQN, SAC, TD3 or DDPG, which then supplies its arguments. The
    environments, of any number, must come from `reqward.shape(..., counterfactual=True)`.

    Args:
        buffer_size: How many rows it holds. Each step adds several, the real one among them.
        observation_space: That of the shaped environment.
        action_space: That of the shaped environment.
        device: The torch device to which sampled batches go.
        n_envs: Ignored: all environments share one store.
        optimize_memory_usage: Must be false.

    Examples:
        >>> import gymnasium as gym
        >>> import reqward
        >>> from stable_baselines3 import DQN
        >>> env = gym.make("reqward/LetterWorld-v0")
        >>> env = reqward.shape(env, "letter-world", counterfactual=True)
        >>> model = DQN("MlpPolicy", env, replay_buffer_class=reqward.CounterfactualBuffer)
        >>> model.learn(20).replay_buffer.size() > 20
        True
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space,
        action_space: Space,
        device: torch.device | str = "auto",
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
        self,
        obs: Numbers,
        next_obs: Numbers,
        action: Numbers,
        reward: Numbers,
        done: Numbers,
        infos: list[Info],
    ) -> None:
        """Store the rows of one step. Each argument has one entry for each environment.

        A row is done only if it terminates: the learner bootstraps beyond a time limit.

        Args:
            obs: The observations before the step.
            next_obs: The observations after it.
            action: The actions, which all rows of a step share.
            reward: The real rewards.
            done: Unused, since each row has its own.
            infos: The steps' `info`, which holds the counterfactual rows.
        """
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
