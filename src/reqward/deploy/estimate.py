"""What the readings say of a plant's true state: a box, since they have noise and rounding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.expr.tree import name
from reqward.plant.model import Plant
from reqward.task.task import Task

ROUNDING = 1e-5
"""Times unit + |value|: how far a reading or an action may be off for having been float32."""


class Estimate(NamedTuple):
    """Values that are within `spread` of `centre`, or within `radius` if they were rounded."""

    centre: Array
    spread: Any = 0.0
    units: Any = 1.0

    @property
    def radius(self) -> Array:
        return np.asarray(self.spread + ROUNDING * (self.units + np.abs(self.centre)))


def spanned(ranges: Any) -> Estimate:
    low, high = np.array(ranges, float).reshape(-1, 2).T
    return Estimate((low + high) / 2, (high - low) / 2)


def unit(task: Task, variable: str) -> float:
    """Return the size that a tolerance is a share of, beside the value's own: 1, or less for a
    variable whose whole range is smaller."""
    known = task.variables.get(variable)
    if known and known.low is not None and known.high is not None:
        return min(1.0, max(abs(known.low), abs(known.high)))
    ends = task.start.get(variable, (0.0, 0.0))
    return min(1.0, max(map(abs, ends))) or 1.0


def hidden_states(plant: Plant) -> list[str]:
    """Return the states that no observation shows as they are."""
    return [state for state in plant.state if name(state) not in plant.observe]


class Estimator:
    """The state is read at the `places` of a flat observation, unless some of it is `hidden`."""

    def __init__(self, task: Task) -> None:
        plant = task.plant
        assert plant
        self.units = np.array([unit(task, x) for x in (*plant.state, *plant.uncertain)])
        self._plant, self.hidden = plant, hidden_states(plant)
        self._constants = spanned(list(plant.uncertain.values()))
        shown = [name(state) for state in plant.state if state not in self.hidden]
        self.places = [plant.observe.index(state) for state in shown]
        self.noise = spanned([plant.sensor_noise[place] for place in self.places])

    def spread(self, given: bool) -> Array:
        """A state that is `given` is taken as exact."""
        own = np.zeros(len(self._plant.state)) if given or self.hidden else self.noise.spread
        return np.concatenate([own, self._constants.spread])

    def at(self, centre: Array, given: bool) -> Estimate:
        return Estimate(centre, self.spread(given), self.units)

    def given(self, state: Any) -> Array:
        """Return the checked `state`."""
        states = self._plant.state
        if state is None:
            raise InputError(
                f'the observation does not show the plant\'s state "{self.hidden[0]}".',
                f"Pass state=[{', '.join(states)}] with each step. If the specs do not need it, "
                'you may instead skip the checks "plant" and "region".',
            )
        if len(centre := np.array(state, float).ravel()) != len(states):
            raise InputError(f"the state has {len(centre)} numbers, not {len(states)}.")
        return centre

    def __call__(self, obs: Array, state: Any) -> Estimate:
        """Return the state, then the uncertain constants. A `state` that is given is taken as
        exact; otherwise it is read from the flat `obs`."""
        given = state is not None or bool(self.hidden)
        centre = self.given(state) if given else obs[self.places] - self.noise.centre
        return self.at(np.concatenate([centre, self._constants.centre]), given)
