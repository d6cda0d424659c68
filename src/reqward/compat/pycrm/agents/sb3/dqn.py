"""DQN with counterfactual experience."""

from reqward.train.pycrm_agents import CounterfactualDQN

__all__ = ["CounterfactualDQN"]
