"""SAC with counterfactual experience."""

from reqward.train.pycrm_agents import CounterfactualSAC

__all__ = ["CounterfactualSAC"]
