"""DDPG with counterfactual experience."""

from reqward.train.pycrm_agents import CounterfactualDDPG

__all__ = ["CounterfactualDDPG"]
