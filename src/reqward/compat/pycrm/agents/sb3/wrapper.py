"""PyCRM's vector environment."""

from reqward.train.sb3.pycrm_agents import DispatchSubprocVecEnv

__all__ = ["DispatchSubprocVecEnv"]
