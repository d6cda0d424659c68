"""PyCRM's tabular learners."""

from reqward.compat.pycrm.agents.tabular.cql import CounterfactualQLearningAgent
from reqward.compat.pycrm.agents.tabular.ql import QLearningAgent

__all__ = ["CounterfactualQLearningAgent", "QLearningAgent"]
