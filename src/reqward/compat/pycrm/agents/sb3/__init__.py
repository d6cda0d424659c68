"""PyCRM's learners on Stable-Baselines3."""

from reqward.train.sb3.pycrm_agents import (
    CounterfactualDDPG,
    CounterfactualDQN,
    CounterfactualSAC,
    CounterfactualTD3,
    DispatchSubprocVecEnv,
)

__all__ = [
    "CounterfactualDDPG",
    "CounterfactualDQN",
    "CounterfactualSAC",
    "CounterfactualTD3",
    "DispatchSubprocVecEnv",
]
