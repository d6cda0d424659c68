"""The observations, actions and fallback of a run's controller, checked against its network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from reqward.deploy.folder import DeployedRun
from reqward.deploy.spaces import ActionDecoder, Space, numbers, plant_actions
from reqward.errors import InputError, located
from reqward.expr.numeric import Array

_IMAGE_AXES = 3  # channels, height and width, in any order


class Interface(NamedTuple):
    observations: Space
    size: int  # of a flat observation
    actions: ActionDecoder
    fallback: Array  # checked, and flat


def interface(
    run: DeployedRun,
    fallback: Sequence[float] | None,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    idle: bool = False,
) -> Interface:
    """Return the run's interface. A fallback or a space that is given replaces the run's own.

    With `idle`, the fallback is the action nearest to 0.
    """
    actions, safe = _actions(run, action_space, fallback, idle)
    features, network = len(run.task.extra_inputs), run.policy
    size = network.inputs // run.task.stack - features
    known = observation_space or run.observation_space
    observations = known or numbers(size)
    if (spaces.flatdim(observations) + features) * run.task.stack != network.inputs:
        raise InputError(f"the policy does not take observations of {known}.", file=network.path)
    parts = known.values() if isinstance(known, spaces.Dict) else [known] if known else []
    images = {part.shape for part in parts if len(part.shape or ()) == _IMAGE_AXES}
    for shape in (shape[1:] for shape in network.input_shapes.values()):
        if images and len(shape) == _IMAGE_AXES and shape not in images:
            raise InputError(
                f"the policy takes an image of the shape {shape}, which {known} does not have.",
                "Move its channels before each step, and pass the space that it then has.",
                network.path,
            )
    return Interface(observations, size, actions, safe)


def _actions(
    run: DeployedRun, space: Space | None, given: Sequence[float] | None, idle: bool
) -> tuple[ActionDecoder, Array]:
    """Return the decoder of actions, and the checked fallback."""
    task, plant, outputs = run.task, run.task.plant, run.policy.outputs
    values = task.fallback if given is None else np.ravel(given).tolist()
    space = space or run.action_space or (plant_actions(plant) if plant else None)
    if not (values or (idle and space)):  # without a space, the outputs might be scores
        raise InputError(
            "there is no fallback: the action to give after an alarm.",
            'Pass fallback=[...], or write "fallback: [...]" in the task before it is run.',
            task.file,
        )
    if run.policy.has_state and run.policy.gives_index:
        if not isinstance(space, spaces.Discrete):
            fix = "Pass its Discrete space as action_space."
            raise InputError("the network gives the number of a choice.", fix, run.policy.path)
        outputs = int(space.n)
    if not space and len(values) != outputs:
        raise InputError(
            f"the fallback has {len(values)} numbers, and the network {outputs} outputs.",
            "If the actions are discrete, pass action_space: none is recorded.",
            task.file,
        )
    actions = ActionDecoder(space or numbers(outputs))
    if actions.outputs != outputs:
        raise InputError(f"the policy does not give actions of {space}.", file=run.policy.path)
    if idle:
        return actions, np.array(plant.idle) if plant and plant.choices else actions.idle()
    place = (task.file, task.lines["fallback"]) if given is None else (None, None)
    with located(*place):
        return actions, actions.fallback(values, plant.choices if plant else ())
