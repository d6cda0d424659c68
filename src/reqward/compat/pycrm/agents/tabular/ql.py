"""Plain Q-learning."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from reqward.expr.numeric import Array
from reqward.train.tabular import QTable
from reqward.wrappers.gym_types import Env


class QLearningAgent:
    """Its choices follow NumPy's global seed. It bootstraps from a truncated episode."""

    _counterfactual = False

    def __init__(
        self,
        env: Env,
        epsilon: float = 0.01,
        learning_rate: float = 0.01,
        discount_factor: float = 0.99,
    ) -> None:
        self.env, self.epsilon = env, epsilon
        self.learning_rate, self.discount_factor = learning_rate, discount_factor
        self._table = QTable(env, row=np.array)
        self.q_table = self._table.values

    def get_action(self, obs: ArrayLike) -> int:
        """Return the best action."""
        self._table.values = self.q_table
        return self._table.act(obs)

    def learn(self, total_episodes: int) -> Array:
        """Return each episode's return."""
        table, seed = self._table, int(np.random.randint(2**31))
        table.values, table.episodes = self.q_table, []
        rates = self.discount_factor, self.learning_rate, self.epsilon
        steps = table.learn(self.env, self._counterfactual, *rates, seed)
        while len(table.episodes) < total_episodes:
            next(steps)
        return np.array([earned for _, earned in table.episodes])
