"""Q-learning on a table, with or without counterfactual experience. It needs no torch."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.errors import InputError
from reqward.machines.alternatives import experience_in
from reqward.task.load import Source, load_task
from reqward.wrappers.factory import completed, task_env
from reqward.wrappers.single import Env

MAX_ROWS = 2_000_000


class QTable:
    """`values` maps each observation, as a tuple of its numbers, to a value for each action.

    `episodes` has the count of steps at each episode's end, and that episode's return.
    """

    def __init__(self, env: Env, initial: float = 0.0, row: Callable[[Any], Any] = list) -> None:
        actions = env.action_space
        if not isinstance(actions, gym.spaces.Discrete):
            raise InputError(f"a table needs discrete actions, not {actions}.", "Use sac or ppo.")
        self.values: dict[tuple[float, ...], Any] = defaultdict(
            partial(row, [float(initial)] * int(actions.n))
        )
        self.episodes: list[tuple[int, float]] = []
        self._first, self._count = int(actions.start), int(actions.n)

    def act(self, obs: Any) -> int:
        """Return the action of the greatest value, and of several the first."""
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
        """Take one step for each item, which is the count of steps so far.

        Q(s, a) moves towards r + gamma max Q(s'), or r where the step terminates. A time limit
        does not, so the value goes on beyond it.
        """
        table, rng, steps, earned = self.values, random.Random(seed), 0, 0.0
        obs, _ = env.reset(seed=seed)
        while len(table) <= MAX_ROWS:
            values = table[key := _key(obs)]
            best = -np.inf if rng.random() < epsilon else max(values)
            action = rng.choice([a for a in range(self._count) if values[a] >= best])
            next_obs, reward, terminated, truncated, info = env.step(self._first + action)
            rows: Any = [(key, _key(next_obs), reward, terminated)]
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


def _key(obs: Any) -> tuple[float, ...]:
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
    """Learn a table of action values for a task, or for an environment with discrete actions.

    With `counterfactual`, each step teaches every state of the machine; an environment must then
    come from `shape(..., counterfactual=True)`. Values begin at `initial`, and a high one drives
    exploration. `stop(table, steps)` is asked after each step. The result's `act(obs)` is the
    policy, `values` the table, and `episodes` each episode's last step and return.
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
