"""Decides whether a task's episodes may run in several processes."""

from __future__ import annotations

from reqward.task.task import Task
from reqward.wrappers.gym_types import (
    Env,
)

# Simulators that are slow enough to repay a worker, and known to share nothing between copies. A
# user's own may hold a connection, which two processes would garble.
_FORKABLE = ("gymnasium.envs.box2d.", "gymnasium.envs.mujoco.", "reqward.envs.driving",
             "reqward.envs.lander", "reqward.envs.walker", "reqward.envs.runners")  # fmt: skip
_WORKERS = 2  # not the count of cores, so that a seed gives one result on any machine


def is_forkable(task: Task, env: Env) -> bool:
    """Whether no code of the user's steps it, and the task does not ask for one process."""
    known = type(env.unwrapped).__module__.startswith(_FORKABLE)
    return known and not (task.wrappers or task.attached or task.train.workers == 1)


def worker_count(task: Task, env: Env) -> int:
    """Return how many processes step training's environments, of which `env` is one."""
    fed_back = task.plant or task.properties  # counterexamples, which only this process knows
    return task.train.workers or (_WORKERS if is_forkable(task, env) and not fed_back else 1)
