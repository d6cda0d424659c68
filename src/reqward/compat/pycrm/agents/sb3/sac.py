"""SAC with counterfactual experience."""

from reqward.train.sb3.pycrm_agents import CounterfactualSAC

__all__ = ["CounterfactualSAC"]
