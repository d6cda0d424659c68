"""What a task tells a question: a typical input, the inputs' places, and the kind of action."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.explain.point import Item
from reqward.loop.simulator import Simulator
from reqward.policy.file import Policy
from reqward.task.task import Task


class Situation(NamedTuple):
    at: Sequence[float] | None  # the input to ask about
    discrete: bool | None = None  # whether the actions are, if that is known
    actions: Sequence[str] = ()  # the outputs' names
    observed: Sequence[Item] = ()  # the items of the environment's observation


def situation(task: Task, policy: Policy, at: Sequence[float] | None) -> Situation:
    """Return it for the input `at`. By default that is the start set's middle, or a reset's."""
    if plant := task.plant:
        if at is None and task.start:
            middle = np.mean(task.start_box(), axis=1)
            features = task.machine.features(*task.machine.start) if task.machine else ()
            observed = Simulator(plant, batched=False).observe(middle).tolist()
            at = [*observed, *[0.0] * len(task.memory), *features] * task.stack
        if at is not None:
            return Situation(at, bool(plant.choices), [] if plant.choices else list(plant.action))
    if not task.env:
        return Situation(at)
    from gymnasium.spaces import Discrete  # a plant alone needs no Gymnasium, and starts faster

    from reqward.evaluate.layout import layout
    from reqward.wrappers.factory import base_env, completed, task_env

    task = completed(task)
    with task_env(task, base=(base := base_env(task))) as env:
        first, actions = np.ravel(env.reset(seed=0)[0]).tolist(), env.action_space
    if len(first) != policy.inputs:
        cause = f"the environment observes {len(first)} numbers, and the network {policy.inputs}."
        raise task.error("env", cause)
    discrete = isinstance(actions, Discrete)
    return Situation(first if at is None else at, discrete, [], layout(base.observation_space))
