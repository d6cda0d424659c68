"""Wires a user's network to a task: its inputs to the observations, and an output to the action."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from reqward.errors import located
from reqward.policy.file import Policy
from reqward.policy.recurrent import Recurrent
from reqward.policy.wiring import Wiring, action_outputs, by_name
from reqward.task.task import Task


def fitted(policy: Policy, task: Task) -> Policy:
    """Return the policy as this task feeds and reads it. What the user has wired stays so."""
    policy = _with_state(policy, task)
    plant, (outputs, order) = task.plant, (policy.wiring.outputs, policy.wiring.order)
    picks = not outputs and len(policy.output_names) > 1
    [first, *more] = policy.input_shapes.values()
    feeds = not order and (more or sum(size > 1 for size in first) > 1)
    if not (picks or feeds) or not (plant or task.env):
        return policy
    frame, parts, count, choices = _interface(task)
    with located(policy.path):
        if picks:
            sizes = policy.output_sizes
            fitting = [
                name
                for name, size in sizes.items()
                if name in policy.may_act
                if size == (choices if policy.is_index(name) else count)
            ]
            outputs = action_outputs(sizes, [*plant.action] if plant else (), fitting)
        if feeds and frame.size * task.stack == policy.inputs:  # another size is refused later
            frames = frame.size * np.arange(task.stack)
            stacked = {name: np.add.outer(frames, places) for name, places in parts.items()}
            order = by_name(policy.input_shapes, np.add.outer(frames, frame), stacked)
    return policy.wired(Wiring(outputs, order))


def _with_state(policy: Policy, task: Task) -> Policy:
    """A network whose inputs the task fills, every one, is taken to have no state."""
    found = Recurrent.found_in(policy)
    if found is policy or not (task.plant or task.env):
        return policy
    return policy if _interface(task)[0].size * task.stack == policy.inputs else found


def _interface(task: Task) -> tuple[Any, dict[str, Any], int, int]:
    """Return the places of one observation and of its named parts, the outputs that an action
    takes, and the indices that it may be given as instead."""
    parts: dict[str, Any] = {}
    if plant := task.plant:
        frame: Any = np.arange(len(plant.observe))
        count, choices = len(plant.choices or plant.action), int(bool(plant.choices))
        parts = {
            tree.name: np.array(i) for i, tree in enumerate(plant.observe) if tree.op == "name"
        }
    if task.env:
        from gymnasium import spaces  # a plant alone needs no Gymnasium, and starts faster

        from reqward.evaluate.layout import layout
        from reqward.wrappers.factory import named_env, output_count

        with closing(named_env(task)) as env:
            space, actions = env.observation_space, env.action_space
        frame = np.arange(spaces.flatdim(space))
        frame = frame.reshape(space.shape) if isinstance(space, spaces.Box) else frame
        count, choices = output_count(actions, task), _choices(actions)
        reads = {tree: np.array(place) for place, (_, tree) in enumerate(layout(space))}
        named = {name: reads[tree] for name, tree in task.signals.items() if tree in reads}
        parts = named | parts | dict(_keys(space, 0))
    if extra := task.extra_inputs:
        parts = {name: np.array(place) for place, name in enumerate(extra, frame.size)} | parts
        frame = np.arange(frame.size + len(extra))
    return frame, parts, count, choices


def gives_indices(policy: Policy, space: Any) -> bool:
    """Whether the output is the discrete choices themselves, and not a score for each option."""
    if policy.outputs != (count := _choices(space)):
        return False
    return policy.gives_index if count == 1 else all(map(policy.is_index, policy.chosen))


def _choices(space: Any) -> int:
    """Return how many discrete choices an action of this space makes."""
    from gymnasium import spaces

    return (
        int(np.size(space.start))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        else 0
    )


def _keys(space: Any, first: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    from gymnasium import spaces

    for key, part in space.items() if isinstance(space, spaces.Dict) else ():
        places = first + np.arange(spaces.flatdim(part))
        yield prefix + key, places.reshape(part.shape) if isinstance(part, spaces.Box) else places
        yield from _keys(part, first, f"{prefix}{key}.")
        first += len(places)
