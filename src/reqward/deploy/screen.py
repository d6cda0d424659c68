"""The part of the plant's check that every step runs, in the kernel.

It simulates the step from states that the readings allow. What lies between two such results is
within any bounds on them all, so it passes nothing that `PlantCheck` would refuse. What it does
not pass is only in doubt.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reqward.deploy.dynamics import SPARE, PlantCheck
from reqward.deploy.estimate import ROUNDING, Estimator, spanned
from reqward.deploy.kernel import layout
from reqward.deploy.watching import GuardProgram
from reqward.expr.numeric import Array
from reqward.expr.tree import TIME, Expr, call, number
from reqward.loop.assembler import registers
from reqward.loop.calibration import fewest_substeps
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.kernel import kernel
from reqward.loop.past import held
from reqward.loop.simulator import Simulator, open_loop
from reqward.native.memory import LANES, Table
from reqward.plant.agreement import OF_CHANGE, OF_VALUE
from reqward.plant.model import ODE_STEPS
from reqward.task.task import Task

_SHARE = 0.5  # of the tolerance that a step may use. The rest is for an ode's fewer substeps
_LATER = call("gt", TIME, 0)


class Reference(NamedTuple):
    name: str
    value: int  # this and the rest are registers
    outside: int
    early: int  # by how many steps it has jumped too soon, if that is above 0


class Screen:
    """`odd_step` and `odd_observation` are the registers of its doubts. What it says of the
    `references` is final."""

    def __init__(
        self, task: Task, program: GuardProgram, estimator: Estimator, check: PlantCheck
    ) -> None:
        assert task.plant
        self._task, self._plant, self._program, self._check = task, task.plant, program, check
        self._now, self._before = program.earlier(0), program.earlier(1)
        self._size = len(task.plant.dynamics)
        self._low, self._high = (program.assembler.new(self._size) for _ in range(2))
        self.trials = self._trials(estimator)
        self.odd_step = program.write(call("and", _LATER, call("not", call("and", *self._fits()))))
        self.odd_observation = program.write(call("not", call("and", *self._shows())))
        self.references = [*self._references()]

    def _fits(self) -> Iterator[Expr]:
        check, continuous = self._check, self._plant.continuous
        for item, (least, most) in enumerate(self._plant.noise[: self._size]):
            x = held(self._now.centre[item])
            allowed = (call("abs", x) + float(check.units[item])) * check.tolerance
            if check.usual is not None:
                change = call("abs", call("sub", x, held(self._before.centre[item])))
                of_change = (change + float(check.usual[item])) * (SPARE * OF_CHANGE[continuous])
                of_value = (call("abs", x) + 1) * (SPARE * OF_VALUE[continuous])
                allowed = call("min", allowed, of_change, of_value)
            slack = held(self._now.radius[item]) + allowed * _SHARE
            yield call("le", held(self._low[item]) + least, x + slack)
            yield call("le", x, held(self._high[item]) + most + slack)

    def _shows(self) -> Iterator[Expr]:
        plant, program = self._plant, self._program
        rows = zip(program.obs, program.on_plant(plant.observe), plant.sensor_noise, strict=True)
        for seen, ideal, (least, most) in rows:
            slack = (call("abs", held(seen)) + 1) * (ROUNDING + self._check.tolerance)
            error = call("sub", held(seen), held(ideal)) + -(least + most) / 2
            yield call("le", call("abs", error), slack + (most - least) / 2)

    def _references(self) -> Iterator[Reference]:
        program, now, before = self._program, self._now, self._before
        for place, (reference, holds) in enumerate(self._plant.references.items(), self._size):
            (low, high), x = self._plant.ranges[reference], held(now.centre[place])
            doubt = held(now.radius[place]) + held(before.radius[place])
            inside = call("and", call("le", low, x + doubt), call("le", x, doubt + high))
            change = call("abs", call("sub", x, held(before.centre[place])))
            jumps, [wait] = call("and", _LATER, call("gt", change, doubt)), program.assembler.new(1)
            program.carry(wait, program.write(call("where", jumps, holds, held(wait) + -1)))
            outside = program.write(call("and", _LATER, call("not", inside)))
            early = program.write(call("where", jumps, held(wait) + -1, number(0)))
            yield Reference(reference, now.centre[place], outside, early)

    def _trials(self, estimator: Estimator) -> Table:
        plant, loop = self._plant, open_loop(self._plant)
        batch = Episodes(loop, None, LANES, 1, Integration(self._substeps()), history=True)
        corners, gusts = np.split(self._corners(estimator), [len(plant.constant)])
        shares = np.repeat((gusts + 1) / 2, loop.pieces, axis=0)
        batch.disturbances[0, : len(loop.noise)] = loop.noise[:, :1] + shares * np.diff(loop.noise)
        batch.run()
        self._batch = batch
        return Table(
            layout.Trials,
            function=ctypes.cast(kernel.function, ctypes.c_void_p).value,
            call=batch.address,
            centre=registers(self._before.centre),
            radius=registers(self._before.radius),
            corners=np.ascontiguousarray(corners),
            action=registers(self._now.action),
            starts=batch.starts,
            actions=batch.disturbances[0, len(loop.noise) :],
            ends=batch.history[1],
            low=registers(self._low),
            high=registers(self._high),
        )

    def _corners(self, estimator: Estimator) -> Array:
        """Return where each lane starts and what disturbs it, as (entry then disturbance, lane).
        The first is the likeliest. The next take each state to its extremes, as the slopes at the
        start set's middle have it, and the rest are at random."""
        plant, entries = self._plant, len(self._plant.constant)
        count = entries + len(plant.disturbances)
        given = self._task.start_box() if self._task.start else [(0, 0)] * entries
        middle = estimator.at(spanned(given).centre, estimator.hidden != [])
        moves = np.hstack([np.zeros((count, 1)), np.eye(count)])
        states = middle.centre + moves[:entries].T * middle.radius
        actions = np.tile(plant.idle, (count + 1, 1))
        ends = Simulator(plant, batched=True).step(states, actions, (moves[entries:] + 1) / 2)
        with np.errstate(all="ignore"):
            signs = np.where(ends[1:] < ends[0], -1.0, 1.0)[:, : self._size]
        more = np.random.default_rng(0).choice([-1.0, 1.0], (count, LANES))
        pairs = np.repeat(np.hstack([signs, more]), 2, axis=1)[:, : LANES - 1]
        return np.hstack([moves[:, :1], pairs * (-1.0) ** np.arange(LANES - 1)])

    def _substeps(self) -> int:
        if not (self._plant.continuous and self._task.start and self._check.tolerance):
            return ODE_STEPS
        loop, (states, actions) = open_loop(self._plant), self._check.samples
        gusts = np.repeat(loop.noise[:, :1], len(states), axis=1)
        scenarios = Scenarios(states.T, np.vstack([gusts, actions.T])[None])
        units, wanted = np.array(self._task.state_units()), self._check.tolerance * _SHARE / 2
        return min(fewest_substeps(loop, None, scenarios, units, wanted), ODE_STEPS)
