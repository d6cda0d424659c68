"""Q-learning with counterfactual experience."""

from __future__ import annotations

from reqward.compat.pycrm.agents.tabular.ql import QLearningAgent
from reqward.errors import InputError
from reqward.expr.numeric import Array


class CounterfactualQLearningAgent(QLearningAgent):
    """Learns from every sampled configuration, and from the real one too."""

    _counterfactual = True

    def learn(self, total_episodes: int) -> Array:
        if not self.env.has_wrapper_attr("report_counterfactuals"):
            raise InputError("counterfactual learning needs a CrossProduct environment.")
        self.env.get_wrapper_attr("report_counterfactuals")()
        return super().learn(total_episodes)
