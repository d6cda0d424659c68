"""DQN with counterfactual experience."""

from reqward.train.sb3.pycrm_agents import CounterfactualDQN

__all__ = ["CounterfactualDQN"]
