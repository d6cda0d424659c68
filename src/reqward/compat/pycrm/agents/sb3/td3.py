"""TD3 with counterfactual experience."""

from reqward.train.sb3.pycrm_agents import CounterfactualTD3

__all__ = ["CounterfactualTD3"]
