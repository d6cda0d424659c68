"""Q-learning on a table, with or without counterfactual experience. It needs no torch."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.machines.alternatives import experience_in
from reqward.task.load import Source, load_task
from reqward.wrappers.factory import completed, task_env
from reqward.wrappers.gym_types import Env, Sample

MAX_ROWS = 2_000_000

State = tuple[float, ...]  # an observation's numbers
ActionValues = list[float] | Array
Transition = tuple[Iterable[float], Iterable[float], Any, bool]  # s, s', r, terminated


class QTable:
    """A table of action values.

    Attributes:
        values: Maps each observation, as a tuple of its numbers, to a value for each action.
        episodes: For each episode, the count of steps at its end, and its return.
    """

    def __init__(
        self, env: Env, initial: float = 0.0, row: Callable[[list[float]], ActionValues] = list
    ) -> None:
        actions = env.action_space
        if not isinstance(actions, gym.spaces.Discrete):
            raise InputError(f"a table needs discrete actions, not {actions}.", "Use sac or ppo.")
        self.values: dict[State, ActionValues] = defaultdict(
            partial(row, [float(initial)] * int(actions.n))
        )
        self.episodes: list[tuple[int, float]] = []
        self._first, self._count = int(actions.start), int(actions.n)

    def act(self, obs: Sample | ArrayLike) -> int:
        """Return the greedy action; of several with the same value, the first."""
        values = list(self.values.get(_key(obs), [0.0]))
        return self._first + values.index(max(values))

    def learn(
        self,
        env: Env,
        counterfactual: bool,
        gamma: float,
        learning_rate: float,
        epsilon: float,
        seed: int | None,
    ) -> Iterator[int]:
        """Learn by epsilon-greedy Q-learning (Watkins and Dayan, 1992), and yield the count of
        steps after each.

        Q(s, a) += learning_rate * (r + gamma * max Q(s', .) - Q(s, a)), without the max where the
        step terminates. A time limit is no termination, so there it bootstraps.
        """
        table, rng, steps, earned = self.values, random.Random(seed), 0, 0.0
        obs, _ = env.reset(seed=seed)
        while len(table) <= MAX_ROWS:
            values = table[key := _key(obs)]
            best = -np.inf if rng.random() < epsilon else max(values)
            action = rng.choice([a for a in range(self._count) if values[a] >= best])
            next_obs, reward, terminated, truncated, info = env.step(self._first + action)
            rows: Iterable[Transition] = [(key, _key(next_obs), reward, terminated)]
            if counterfactual:
                each = experience_in(info, obs, reward)
                columns = (*each.observations(obs, next_obs), each.rewards, each.terminated)
                rows = zip(*(column.tolist() for column in columns), strict=True)
            for before, after, target, ended in rows:
                target += 0.0 if ended else gamma * max(table[tuple(after)])
                values = table[tuple(before)]
                values[action] += learning_rate * (target - values[action])
            obs, steps, earned = next_obs, steps + 1, earned + float(reward)
            if terminated or truncated:
                self.episodes.append((steps, earned))
                obs, earned = env.reset()[0], 0.0
            yield steps
        raise InputError(
            f"the table has grown beyond the limit of {MAX_ROWS:,} observations.",
            "A table suits observations that repeat exactly. Use dqn for others.",
        )


def _key(obs: Sample | ArrayLike) -> State:
    if isinstance(obs, dict | tuple):
        parts = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else obs
        return tuple(number for part in parts for number in _key(part))
    return tuple(np.ravel(obs).tolist())


def q_learning(
    source: Source | Env,
    steps: int,
    *,
    counterfactual: bool = False,
    gamma: float = 0.99,
    learning_rate: float = 0.5,
    epsilon: float = 0.1,
    initial: float = 0.0,
    seed: int = 0,
    stop: Callable[[QTable, int], bool] | None = None,
) -> QTable:
    """Learn a table of action values by epsilon-greedy Q-learning.

    Args:
        source: A task, or an environment. Its actions must be discrete.
        steps: The most steps to take.
        counterfactual: Learn from each step in every state of the machine (CRM; Toro Icarte et
            al., 2022). An environment must then come from `shape(..., counterfactual=True)`.
        gamma: The discount.
        learning_rate: The share of its error by which an update moves a value.
        epsilon: The probability of a random action.
        initial: The value at which each entry begins. A high one drives exploration.
        seed: Seeds the environment and the exploration.
        stop: Called as `stop(table, steps)` after each step. Learning ends once it is true.

    Returns:
        The table. Its `act(obs)` is the greedy policy, `values` maps observations to action
        values, and `episodes` has each episode's last step and return.

    Examples:
        >>> import gymnasium as gym
        >>> import reqward
        >>> lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> reqward.q_learning(lake, 500).act(0)  # 2 is a move to the right
        2
    """
    if steps < 1 or not all(0 <= x <= 1 for x in (gamma, learning_rate, epsilon)):
        raise InputError("steps is at least 1; gamma, learning_rate and epsilon are from 0 to 1.")

    def learnt(env: Env) -> QTable:
        table = QTable(env, initial)
        for taken in table.learn(env, counterfactual, gamma, learning_rate, epsilon, seed):
            if (stop and stop(table, taken)) or taken >= steps:
                break
        return table

    if isinstance(source, gym.Env):
        return learnt(source)
    task = completed(load_task(source))
    discount = gamma if task.reward.invariant else None
    with closing(task_env(task, discount, counterfactual=counterfactual)) as env:
        return learnt(env)
