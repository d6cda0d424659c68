"""A Python function in a network's place."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium import spaces

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.file import Actor, Policy
from reqward.task.task import Task
from reqward.wrappers.gym_types import (
    Space,
)

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Act = Callable[[Any], Any]
"""From an observation to an action. Its method `reset`, if it has one, begins each episode."""


def is_function(policy: object) -> TypeIs[Act]:
    """A torch module can be called too, but takes no observation as an environment gives it."""
    return callable(policy) and not hasattr(policy, "state_dict")


def as_choices(space: Space) -> Space:
    """Return a MultiBinary space as two choices for each bit, and any other as it is."""
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete(np.full(space.shape, 2))
    return space


class FunctionPolicy(Policy):
    """A function as a policy, with flat inputs and outputs. A discrete action is one-hot.

    The function itself gets the environment's own observation, unless the task adds a stack, a
    memory or a machine; then it gets the flat vector.
    """

    alone = has_state = True

    def __init__(self, act: Act, task: Task, observations: Space, actions: Space) -> None:
        self._act, self._name = act, getattr(act, "__qualname__", type(act).__qualname__)
        self._form = None if task.stack > 1 or task.extra_inputs else observations
        actions = as_choices(actions)
        self._actions, self.path, self.metadata = actions, None, {}
        self.inputs = (spaces.flatdim(observations) + len(task.extra_inputs)) * task.stack
        self.input_shapes = {"obs": (1, self.inputs)}
        self.outputs = spaces.flatdim(actions)

    @property
    def note(self) -> str:
        return f'the Python function "{self._name}"'

    @property
    def gives_index(self) -> bool:
        return False

    def actor(self) -> Actor:
        if reset := getattr(self._act, "reset", None):
            reset()

        def act(batch: Array, episodes: Sequence[Hashable]) -> Array:
            [row] = batch
            obs = spaces.unflatten(self._form, row.copy()) if self._form is not None else row.copy()
            return self._scores(self._act(obs))[None]

        return act

    def run(self, batch: object) -> NoReturn:
        raise InputError("a Python function can only be evaluated and guarded.")

    @property
    def network(self) -> NoReturn:
        self.run(())

    def _scores(self, action: Any) -> Array:
        space = self._actions
        if hasattr(action, "detach"):  # NumPy cannot read a torch tensor with a gradient
            action = action.tolist()
        try:
            if isinstance(action, tuple) and any(x is None for x in action):
                raise TypeError  # which NumPy would take for NaN
            values = np.array([] if action is None else action, float).reshape(space.shape or ())
            if isinstance(space, spaces.Box):
                return values.ravel()
            if np.isnan(values).any():
                return np.full(self.outputs, np.nan)
            if (whole := values.astype(space.dtype)) in space and np.all(whole == values):
                return np.array(spaces.flatten(space, whole), float)
        except (TypeError, ValueError):
            pass
        fix = "Of predict's pair, return the first." if isinstance(action, tuple) else ""
        raise InputError(f"{self.note} gave {action!r:.80}, which is no action of {space}.", fix)
