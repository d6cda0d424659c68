"""DDPG with counterfactual experience."""

from reqward.train.sb3.pycrm_agents import CounterfactualDDPG

__all__ = ["CounterfactualDDPG"]
