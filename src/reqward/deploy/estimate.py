"""Estimates a plant's true state from the readings: a box that covers their noise and rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.expr.tree import name
from reqward.plant.model import Plant
from reqward.task.task import Task

ROUNDING = 1e-5
"""A float32 reading or action x may be off by ROUNDING * (unit + |x|).

That is about 80 times float32's epsilon, which leaves room for arithmetic before the rounding.
"""


class CentredBox(NamedTuple):
    """A box in midpoint-radius form. `spread` is its half-width before rounding is added."""

    centre: Array
    spread: Array
    units: Array | float = 1.0

    @property
    def radius(self) -> Array:
        """spread + ROUNDING * (units + |centre|)."""
        return np.asarray(self.spread + ROUNDING * (self.units + np.abs(self.centre)))


def spanned(ranges: ArrayLike) -> CentredBox:
    """Return the box of some ranges, given as (entry, low or high)."""
    low, high = np.array(ranges, float).reshape(-1, 2).T
    return CentredBox((low + high) / 2, (high - low) / 2)


def unit(task: Task, variable: str) -> float:
    """Return u in a tolerance share * (u + |value|): 1, or less if the variable's range is."""
    known = task.variables.get(variable)
    if known and known.low is not None and known.high is not None:
        return min(1.0, max(abs(known.low), abs(known.high)))
    ends = task.start.get(variable, (0.0, 0.0))
    return min(1.0, max(map(abs, ends))) or 1.0


def hidden_states(plant: Plant) -> list[str]:
    """Return the states that no observation shows as they are."""
    return [state for state in plant.state if name(state) not in plant.observe]


class Estimator:
    """Bounds the state and the uncertain constants, from an observation or a given state.

    `places` are the states' indices in the flat observation, and `noise` is the sensor noise there.
    If any state is `hidden`, the whole state must be given.
    """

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
        """Return the half-widths of the state and the constants. A `given` state is exact."""
        own = np.zeros(len(self._plant.state)) if given or self.hidden else self.noise.spread
        return np.concatenate([own, self._constants.spread])

    def at(self, centre: Array, given: bool) -> CentredBox:
        return CentredBox(centre, self.spread(given), self.units)

    def given(self, state: ArrayLike | None) -> Array:
        """Return the user's `state` as a vector, or raise if it is missing or misfits."""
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

    def __call__(self, obs: Array, state: ArrayLike | None) -> CentredBox:
        """Return the box of the state, then the constants. With no `state`, read `obs`."""
        given = state is not None or bool(self.hidden)
        centre = self.given(state) if given else obs[self.places] - self.noise.centre
        return self.at(np.concatenate([centre, self._constants.centre]), given)
