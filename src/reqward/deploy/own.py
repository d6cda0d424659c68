"""A policy that no run has trained: an ONNX file, with a state or without, or a function."""

from __future__ import annotations

import os
from pathlib import Path

from gymnasium import spaces

from reqward.deploy.folder import DeployedRun
from reqward.deploy.spaces import Space, numbers, plant_actions
from reqward.deploy.stateful import with_state
from reqward.errors import InputError
from reqward.policy.file import Policy
from reqward.policy.recurrent import Recurrent
from reqward.task.load import load_task
from reqward.task.task import Task
from reqward.wrappers.function import Act, FunctionPolicy, is_function


def own_policy(
    source: str | Path | Task,
    given: str | Path | Policy | Act,
    observations: Space | None,
    actions: Space | None,
) -> DeployedRun:
    """Pair a user's policy with a task. Nothing about it is recorded or proven."""
    task = load_task(source)
    if task.plant:
        observations = observations or numbers(len(task.plant.observe))
        actions = actions or plant_actions(task.plant)
    if is_function(given):
        if observations is None or actions is None:
            fix = "Pass observation_space and action_space."
            raise InputError("a function does not show what it takes and gives.", fix)
        policy: Policy = FunctionPolicy(given, task, observations, actions)
    elif isinstance(given, str | os.PathLike | Policy):
        policy = _network(
            given if isinstance(given, Policy) else Policy.load(given), task, observations
        )
    else:
        raise InputError(
            f"a policy is the path of an ONNX file, or a function, not a {type(given).__name__}.",
            'Write a live model with reqward.export(model, "policy.onnx").',
        )
    return DeployedRun(task, policy)


def _network(policy: Policy, task: Task, observations: Space | None) -> Policy:
    """Return the network with its recurrent state, if it has one."""
    frame = spaces.flatdim(observations) + len(task.extra_inputs) if observations else 0
    policy = with_state(policy, task, frame)
    if isinstance(policy, Recurrent) and len(policy.input_shapes) > 1 and not policy.wiring.order:
        raise InputError(
            f"it is unclear which observations the inputs {', '.join(policy.input_shapes)} take.",
            "List them in the observation's order with reqward.load_policy(FILE, inputs=[...]).",
            policy.path,
        )
    return policy
