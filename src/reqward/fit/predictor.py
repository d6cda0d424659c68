"""A plant's step from many states at once, and its Jacobians, on the closed loop's kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reqward.deploy.estimate import spanned, unit
from reqward.expr.numeric import Array
from reqward.expr.tree import read
from reqward.fit.steps import sensor_noise
from reqward.loop.calibration import fewest_substeps
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.simulator import open_loop
from reqward.plant.model import ODE_STEPS
from reqward.task.task import Task

_BATCH = 4096  # steps, whose registers then stay in the cache
_CALIBRATION_STEPS = 64  # about the most on which an ode's substeps are chosen
# an ode's error, as a share of its change, if accurate and if just stable
_FINE, _STABLE = 1e-7, 1e-2


class Jacobians(NamedTuple):
    """f and its Jacobians at each step, over the states that have equations."""

    value: Array  # (step, state)
    state_jacobian: Array  # (step, state, state)
    constant_jacobian: Array  # (step, state, constant)
    disturbance_jacobian: (
        Array  # (step, state, disturbance), for one that is constant over the step
    )


class Predictor:
    """x' = f(x, u, constants), with the disturbances and the noise in the middle of their ranges.

    Here a discrete action is its value.
    """

    def __init__(self, task: Task) -> None:
        plant = task.plant
        assert plant
        self.plant, self.size = plant, len(plant.dynamics)
        self.names = plant.state[: self.size]
        self.units = np.array([unit(task, state) for state in self.names])
        self.disturbances = spanned([*plant.disturbances.values()])
        self.sensor_noise: Array = sensor_noise(plant).spread[: self.size]
        self.drift = spanned(plant.noise[: self.size]).centre
        moving = [read("true", place) for place in range(self.size)]
        self._loop = open_loop(replace(plant.by_value(), choices=()), moving)
        self._state_units, self._substeps = np.array(task.state_units()), ODE_STEPS

    def calibrate(self, states: Array, actions: Array, constants: Array) -> None:
        """Choose the number of Runge-Kutta substeps for these constants.

        Across a discontinuity no number is accurate, so it takes no more than a simulation does,
        unless stability needs them.
        """
        some = slice(None, None, -(-len(states) // _CALIBRATION_STEPS))
        starts, given = self._scenarios(states[some], actions[some], constants)
        scenarios = Scenarios(starts, given)
        fine, stable = (
            fewest_substeps(self._loop, None, scenarios, self._state_units, tolerance)
            for tolerance in (_FINE, _STABLE)
        )
        self._substeps = min(fine, max(ODE_STEPS, 2 * stable))

    def predict(
        self, states: Array, actions: Array, constants: Array, offsets: Array | None = None
    ) -> Array:
        """Return the next states. `offsets` (step, disturbance) are from the ranges' middles."""
        value = np.empty((len(states), self.size))
        for part, batch in self._batches(states, actions, constants, offsets):
            value[part] = batch.history[1].T
        return value + self.drift

    def linearise(self, states: Array, actions: Array, constants: Array) -> Jacobians:
        """Return f and its Jacobians, by one reverse-mode pass for each state.

        A derivative that does not exist counts as 0.
        """
        count, kinds, pieces = len(states), len(self.plant.disturbances), self._loop.pieces
        value, disturbance_jacobian = (
            np.empty((count, self.size)),
            np.empty((count, self.size, kinds)),
        )
        origin_jacobian = np.empty((count, self.size, self._loop.origins))
        for part, batch in self._batches(states, actions, constants, None):
            value[part] = batch.history[1].T
            for state in range(self.size):
                batch.seeds[1] = np.eye(self.size)[state, :, None]
                _, found = batch.gradient()
                origin_jacobian[part, state] = found.starts.T
                per_piece = found.disturbances[0, self._loop.disturbance_slice]
                disturbance_jacobian[part, state] = (
                    per_piece.reshape(kinds, pieces, found.size).sum(axis=1).T
                )
        for jacobian in (origin_jacobian, disturbance_jacobian):
            jacobian[~np.isfinite(jacobian)] = 0.0
        constant_jacobian = origin_jacobian[..., len(self.plant.state) :]
        return Jacobians(
            value + self.drift,
            origin_jacobian[..., : self.size],
            constant_jacobian,
            disturbance_jacobian,
        )

    def _scenarios(
        self, states: Array, actions: Array, constants: Array, offsets: Array | None = None
    ) -> Scenarios:
        ones = np.ones(len(states))
        held = np.outer(self.disturbances.centre, ones) + (0.0 if offsets is None else offsets.T)
        given = np.vstack([np.repeat(held, self._loop.pieces, axis=0), actions.T])
        return Scenarios(np.vstack([states.T, np.outer(constants, ones)]), given[None])

    def _batches(
        self, states: Array, actions: Array, constants: Array, offsets: Array | None
    ) -> Iterator[tuple[slice, Episodes]]:
        """Yield each part of the steps, once it has been run. The last overlaps the one before."""
        count = min(len(states), _BATCH)
        batch = Episodes(self._loop, None, count, 1, Integration(self._substeps), gradient=True)
        for first in (*range(0, len(states) - count, count), len(states) - count):
            part = slice(first, first + count)
            own_offsets = None if offsets is None else offsets[part]
            batch.load(self._scenarios(states[part], actions[part], constants, own_offsets))
            batch.run()
            yield part, batch
