"""PyCRM's vector environment."""

from reqward.train.pycrm_agents import DispatchSubprocVecEnv

__all__ = ["DispatchSubprocVecEnv"]
