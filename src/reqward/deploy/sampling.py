"""Simulates a step from several of the states that the readings allow, in the guard's kernel.

Any interval that encloses all possible next states contains the simulated ones, and so all that
lies between them. A reading in that range therefore needs neither an alarm nor an enclosure.
"""

from __future__ import annotations

import numpy as np

from reqward.deploy.enclosure import loop_kernel
from reqward.deploy.estimate import Estimator, spanned
from reqward.deploy.guard_program import BoundRegisters, GuardProgram
from reqward.deploy.kernel import layout
from reqward.deploy.tolerance import Tolerance
from reqward.expr.numeric import Array
from reqward.loop.assembler import registers
from reqward.loop.calibration import fewest_substeps
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.simulator import Simulator, open_loop
from reqward.native.memory import LANES, KernelTable
from reqward.plant.model import ODE_STEPS
from reqward.task.task import Task


class StepSampler:
    """Makes the `layout.SampledStep` tables, and owns their memory, so it must outlive them."""

    def __init__(self, task: Task, program: GuardProgram, estimator: Estimator) -> None:
        assert task.plant
        self._task, self._plant, self._program = task, task.plant, program
        self._loop, self._batches = open_loop(task.plant), list[Episodes]()
        self._corners, disturbances = np.split(self._signs(estimator), [len(task.plant.constant)])
        shares = np.repeat((disturbances + 1) / 2, self._loop.pieces, axis=0)
        self._disturbances = self._loop.noise[:, :1] + shares * np.diff(self._loop.noise)

    def table(self, substeps: int, ends: BoundRegisters) -> KernelTable:
        """Return the table that simulates the latest step in so many `substeps`, into `ends`."""
        now, before = self._program.earlier(0), self._program.earlier(1)
        batch = Episodes(self._loop, None, LANES, 1, Integration(substeps), history=True)
        batch.disturbances[0, : len(self._disturbances)] = self._disturbances
        batch.run()
        self._batches.append(batch)
        return KernelTable(
            layout.SampledStep,
            function=loop_kernel(),
            call=batch.address,
            centre=registers(before.centre),
            radius=registers(before.radius),
            corners=np.ascontiguousarray(self._corners),
            action=registers(now.action),
            starts=batch.starts,
            actions=batch.disturbances[0, len(self._disturbances) :],
            ends=batch.history[1],
            low=registers(ends.low),
            high=registers(ends.high),
        )

    def substeps(self, tolerance: Tolerance, share: float) -> int:
        """Return the fewest substeps that err by this `share` of the tolerance at the start."""
        if not (self._plant.continuous and self._task.start and tolerance.share):
            return ODE_STEPS
        states, actions = tolerance.samples
        disturbances = np.repeat(self._loop.noise[:, :1], len(states), axis=1)
        scenarios = Scenarios(states.T, np.vstack([disturbances, actions.T])[None])
        units, wanted = np.array(self._task.state_units()), tolerance.share * share
        return min(fewest_substeps(self._loop, None, scenarios, units, wanted), ODE_STEPS)

    def _signs(self, estimator: Estimator) -> Array:
        """Return each lane's corner as -1, 0 or 1, with the shape (entry then disturbance, lane).

        Lane 0 is the centre. The others are pairs of opposite corners: first those that take each
        next state to its extremes, by the signs of the Jacobian at the start set's middle, then
        random ones.
        """
        plant, entries = self._plant, len(self._plant.constant)
        count = entries + len(plant.disturbances)
        given = self._task.start_box() if self._task.start else [(0, 0)] * entries
        middle = estimator.at(spanned(given).centre, estimator.hidden != [])
        moves = np.hstack([np.zeros((count, 1)), np.eye(count)])
        states = middle.centre + moves[:entries].T * middle.radius
        actions = np.tile(plant.idle, (count + 1, 1))
        ends = Simulator(plant, batched=True).step(states, actions, (moves[entries:] + 1) / 2)
        with np.errstate(all="ignore"):
            signs = np.where(ends[1:] < ends[0], -1.0, 1.0)[:, : len(plant.dynamics)]
        more = np.random.default_rng(0).choice([-1.0, 1.0], (count, LANES))
        pairs = np.repeat(np.hstack([signs, more]), 2, axis=1)[:, : LANES - 1]
        return np.hstack([moves[:, :1], pairs * (-1.0) ** np.arange(LANES - 1)])
