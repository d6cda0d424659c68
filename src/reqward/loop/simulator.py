"""A plant alone, one step at a time: on numbers for an environment, and on sets for a guard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reqward.expr.numeric import ARRAYS, FLOATS, Array
from reqward.expr.program import Value
from reqward.expr.tree import Expr, number, read
from reqward.loop.enclosures import Encloser
from reqward.loop.episodes import Episodes, Integration
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.loop.program import Loop
from reqward.plant.model import Plant

_PRECISE = Integration(precise=True)


def open_loop(plant: Plant, reports: Sequence[Expr] = ()) -> Loop:
    """Return the plant alone, with no noise and no delay. Its disturbances and actions are given as
    inputs. By default it reports its true state."""
    noise, sensors = (((0.0, 0.0),) * len(ranges) for ranges in (plant.noise, plant.sensor_noise))
    true = [read("true", item) for item in range(len(plant.constant))]
    plant = replace(plant, delay=0, noise=noise, sensor_noise=sensors)
    return Loop(plant, plant.definitions, control="given", reports=reports or true)


class Simulator:
    """Steps a plant without its noise, for one state or for a batch with one row per member."""

    def __init__(self, plant: Plant, batched: bool) -> None:
        self.plant, self.batched = plant, batched
        backend = ARRAYS if batched else FLOATS
        self._observe = plant.program(*plant.observe).function(backend)
        self._reward = plant.program(plant.reward or number(0)).function(backend)
        self._loop, self._batches = open_loop(plant), dict[int, Episodes]()

    def __reduce__(self) -> tuple[type[Simulator], tuple[Plant, bool]]:
        return Simulator, (self.plant, self.batched)

    def observe(self, true: Array) -> Array:
        columns = self._observe(true, None)[0]
        if not self.batched:
            return np.array(columns, np.float64)
        return np.stack([np.broadcast_to(column, len(true)) for column in columns], axis=1)

    def reward(self, true: Array, action: Value) -> Value:
        """Return the plant's own reward for this state and action."""
        return self._reward(true, action)[0][0]

    def step(self, true: Array, action: Value, disturbances: Array | float = 0.5) -> Array:
        """Return the next true state. One that diverges stays at the limit.

        `disturbances` (disturbance, member) places each within its range, from 0 to 1.
        """
        count = len(true) if self.batched else 1
        if not (batch := self._batches.get(count)):
            batch = self._batches[count] = Episodes(self._loop, None, count, 1, _PRECISE, True)
            batch.run()
        if first := len(ends := self._loop.noise):
            shares = (
                np.repeat(disturbances, self._loop.pieces, axis=0)
                if np.ndim(disturbances)
                else disturbances
            )
            batch.disturbances[0, :first] = ends[:, :1] + shares * np.diff(ends)
        if self.batched:
            batch.starts[:], batch.disturbances[0, first:] = (
                true.T,
                np.reshape(action, (count, -1)).T,
            )
        else:
            batch.starts[:, 0], batch.disturbances[0, first:, 0] = true, action
        batch.step_once()
        return np.array(batch.history[1].T if self.batched else batch.history[1, :, 0])


class SetSimulator:
    """Encloses a plant's next true state, and what is observed, from boxes (box, item, low or
    high)."""

    def __init__(self, plant: Plant, units: Array, tolerances: Array | None = None) -> None:
        self.moved, self.shown = (
            Encloser(open_loop(plant, reports), None, units, tolerances=tolerances)
            for reports in ((), plant.observe)
        )
        self._disturbances = self.moved.loop.noise
        self._idle = np.zeros((len(self._disturbances) + len(plant.action), 2))

    def step(self, box: Array, action: Array) -> Array:
        """Enclose the next state from a `box`, for any action in the box `action`. A discrete
        action is given by its index."""
        given = np.vstack([self._disturbances, action])
        return self.moved.enclose(box[None], 1, disturbances=given).tube[0, 1, :, LOW : HIGH + 1]

    def observe(self, boxes: Array) -> Array:
        return self.shown.enclose(boxes, 0, disturbances=self._idle).tube[:, 0][..., [LOW, HIGH]]
