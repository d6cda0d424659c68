"""The classes behind `compat.pycrm.agents.sb3`, which may not import Stable-Baselines3 itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from reqward.train.counterfactual import CounterfactualBuffer
from reqward.train.sb3.vec_env import members


class _Counterfactual(OffPolicyAlgorithm):
    def _setup_model(self) -> None:
        self.replay_buffer_class = self.replay_buffer_class or CounterfactualBuffer
        super()._setup_model()

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        if self.env:
            self.env.env_method("report_counterfactuals")
        return super().learn(*args, **kwargs)


class CounterfactualDQN(_Counterfactual, DQN):
    """DQN with a `CounterfactualBuffer`, on any number of `CrossProduct` environments."""


class CounterfactualSAC(_Counterfactual, SAC):
    """SAC with a `CounterfactualBuffer`, on any number of `CrossProduct` environments."""


class CounterfactualTD3(_Counterfactual, TD3):
    """TD3 with a `CounterfactualBuffer`, on any number of `CrossProduct` environments."""


class CounterfactualDDPG(_Counterfactual, DDPG):
    """DDPG with a `CounterfactualBuffer`, on any number of `CrossProduct` environments."""


class DispatchSubprocVecEnv(SubprocVecEnv):
    """The learners above take any vector environment; this one is kept for those who name it."""

    def dispatched_env_method(
        self, method_name: str, *method_args: Sequence[object], indices: VecEnvIndices = None
    ) -> list[Any]:
        """Call a method of each environment, with its own item of every argument."""
        return [
            self.env_method(method_name, *(each[place] for each in method_args), indices=index)[0]
            for place, index in enumerate(members(self, indices))
        ]
