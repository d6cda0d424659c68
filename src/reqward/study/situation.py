"""What a task tells a question: a typical input, and the kind of action."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reqward.plant.model import Simulator
from reqward.policy.file import Policy
from reqward.spec.task import Task


def situation(
    task: Task, policy: Policy, at: Sequence[float] | None
) -> tuple[Sequence[float] | None, bool | None, list[str]]:
    """Return the input, by default a start; whether actions are discrete, if known; their names.

    With a start set, that start is its middle.
    """
    if plant := task.plant:
        if at is None and task.start:
            middle = np.mean(task.start_box(), axis=1)
            features = task.machine.features(*task.machine.start) if task.machine else ()
            at = [*Simulator(plant, batched=False).observe(middle).tolist(), *features] * task.stack
        if at is not None:
            return at, bool(plant.choices), [] if plant.choices else list(plant.action)
    if not task.env:
        return at, None, []
    from gymnasium.spaces import Discrete  # a plant alone needs no Gymnasium, and starts faster

    from reqward.evaluate.environment import completed, task_env

    with task_env(completed(task)) as env:
        first, actions = np.ravel(env.reset(seed=0)[0]).tolist(), env.action_space
    if len(first) != policy.inputs:
        cause = f"the environment observes {len(first)} numbers, and the network {policy.inputs}."
        raise task.error("env", cause)
    return first if at is None else at, isinstance(actions, Discrete), []
