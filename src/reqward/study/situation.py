"""What a task tells a question: a typical input, the kind of action, and where runs go."""

from __future__ import annotations

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from reqward.evaluate.environment import completed, task_env, to_actions
from reqward.expr.curves import Array
from reqward.plant.model import Simulator
from reqward.policy.file import Policy
from reqward.spec.task import Task

EPISODES, STEPS = 8, 1000


def situation(
    task: Task, policy: Policy, at: Sequence[float] | None
) -> tuple[Sequence[float] | None, bool | None, list[str]]:
    """Return the input, by default a start; whether actions are discrete, if known; their names.

    With a start set, that start is its middle.
    """
    if plant := task.plant:
        if at is None and task.start:
            middle = np.mean(task.start_box(), axis=1)
            at = Simulator(plant, batched=False).observe(middle).tolist() * task.stack
        if at is not None:
            return at, bool(plant.choices), [] if plant.choices else list(plant.action)
    if not task.env:
        return at, None, []
    with task_env(completed(task)) as env:
        first, actions = np.ravel(env.reset(seed=0)[0]).tolist(), env.action_space
    if len(first) != policy.inputs:
        cause = f"the environment observes {len(first)} numbers, and the network {policy.inputs}."
        raise task.error("env", cause)
    return first if at is None else at, isinstance(actions, gym.spaces.Discrete), []


def visited(task: Task, policy: Policy) -> Array:
    """Return the observations of a few seeded episodes, one per row."""
    seen = []
    with task_env(task) as env:
        for seed in range(EPISODES):
            seen.append(env.reset(seed=seed)[0])
            for _ in range(STEPS):
                [action] = to_actions(env.action_space, policy.run(seen[-1]))
                observation, _, terminated, truncated, _ = env.step(action)
                seen.append(observation)
                if terminated or truncated:
                    break
    return np.array(seen, float).reshape(len(seen), -1)
