"""Opens a task, and tries its environment before any long work."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from reqward.symbolic.worlds import with_rules
from reqward.task.load import Source, load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.wrappers.factory import base_env, task_env


def open_task(source: Source, env: str | None) -> Task:
    return with_rules(revise(load_task(source), env=env) if env else load_task(source))


def try_environment(task: Task) -> spaces.Space[Any]:
    """Take a few steps, so that a variable that cannot be read is found before long work.
    Return the environment's own observation space."""
    with task_env(task, base=(base := base_env(task))) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(20):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
    return base.observation_space
