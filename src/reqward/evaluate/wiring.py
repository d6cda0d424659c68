"""Wires a user's network to a task: its inputs to the observations, and an output to the action."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reqward.deploy.stateful import with_state
from reqward.errors import located
from reqward.expr.numeric import Indices
from reqward.policy.file import Policy
from reqward.policy.recurrent import Recurrent
from reqward.policy.wiring import Wiring, action_outputs, by_name
from reqward.task.task import Task

if TYPE_CHECKING:
    from reqward.deploy.spaces import Space


class _TaskInterface(NamedTuple):
    """What a task feeds a network in one step, and what it takes from it."""

    frame: Indices  # each number's place in the flat frame, in the observation's shape
    parts: dict[str, Indices]  # likewise, by the names that a network's inputs may have
    outputs: int  # that an action takes, as numbers or as scores
    indices: int  # that it takes if the network gives the choices themselves; 0 if continuous


def wired_to_task(policy: Policy, task: Task) -> Policy:
    """Return the policy, wired to this task. Any wiring that the user has given is kept.

    A network with several outputs gets the one that is the action picked. One with several inputs,
    or an input of several axes, gets the observation's parts assigned by name.
    """
    policy = _with_state(policy, task)
    plant, (outputs, order) = task.plant, (policy.wiring.outputs, policy.wiring.order)
    needs_output = not outputs and len(policy.output_names) > 1
    [first, *more] = policy.input_shapes.values()
    needs_inputs = not order and (more or sum(size > 1 for size in first) > 1)
    if not (needs_output or needs_inputs) or not (plant or task.env):
        return policy
    frame, parts, count, choices = _interface(task)
    with located(policy.path):
        if needs_output:
            sizes = policy.output_sizes
            fitting = [
                name
                for name, size in sizes.items()
                if name in policy.may_act
                if size == (choices if policy.is_index(name) else count)
            ]
            outputs = action_outputs(sizes, [*plant.action] if plant else (), fitting)
        if (
            needs_inputs and frame.size * task.stack == policy.inputs
        ):  # another size is refused later
            frames = frame.size * np.arange(task.stack)
            stacked = {name: np.add.outer(frames, places) for name, places in parts.items()}
            order = by_name(policy.input_shapes, np.add.outer(frames, frame), stacked)
    return policy.wired(Wiring(outputs, order))


def _with_state(policy: Policy, task: Task) -> Policy:
    found = Recurrent.found_in(policy)
    if found is policy or not (task.plant or task.env):  # which spares making the environment
        return policy
    return with_state(policy, task, _interface(task).frame.size)


def _interface(task: Task) -> _TaskInterface:
    parts: dict[str, Indices] = {}
    if plant := task.plant:
        frame: Indices = np.arange(len(plant.observe))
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
    return _TaskInterface(frame, parts, count, choices)


def gives_indices(policy: Policy, space: Space) -> bool:
    """Whether the output is the discrete choices themselves, and not a score for each option."""
    if policy.outputs != (count := _choices(space)):
        return False
    return policy.gives_index if count == 1 else all(map(policy.is_index, policy.chosen))


def _choices(space: Space) -> int:
    """Return how many discrete choices an action of this space makes."""
    from gymnasium import spaces

    return (
        int(np.size(space.start))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        else 0
    )


def _keys(space: Space, first: int, prefix: str = "") -> Iterator[tuple[str, Indices]]:
    """Yield the dotted name and the places of each part of a Dict space, at every depth."""
    from gymnasium import spaces

    for key, part in space.items() if isinstance(space, spaces.Dict) else ():
        places = first + np.arange(spaces.flatdim(part))
        yield prefix + key, places.reshape(part.shape) if isinstance(part, spaces.Box) else places
        yield from _keys(part, first, f"{prefix}{key}.")
        first += len(places)
