"""Writes the check of each step and observation against the plant's equations.

A step disagrees only if bounds exclude it that hold over every state that the readings allow, every
value of the uncertain constants, all disturbances and all noise. The first of these decides:

1. quick `Trials`, in every step, explain it;
2. `Bands`, which were worked out in advance, exclude it;
3. trials with an ode's full number of substeps explain it;
4. an enclosure of this very step excludes it, or does not. That costs a step or two for `next`,
   as its code has seldom been run, and many steps for an ode that is stiff or large.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reqward.deploy.alarms import Causes, Entry, says
from reqward.deploy.bands import Bands
from reqward.deploy.bounds import bounds_table
from reqward.deploy.estimate import ROUNDING, Estimator, spanned
from reqward.deploy.tolerance import Tolerance
from reqward.deploy.trials import Trials
from reqward.deploy.watching import Ends, GuardProgram, some
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, Expr, call, number
from reqward.loop.past import held
from reqward.loop.simulator import SetSimulator
from reqward.plant.model import ODE_STEPS, Range
from reqward.task.task import Task

_SHARE = 0.5  # of the tolerance that quick trials may use. The rest is for their fewer substeps
_REMAINDER = 0.1  # the share of the tolerance that an enclosure of an ode may be too wide by
_LATER = call("gt", TIME, 0)
_MISFIT = "{name} is {0:.6g}; the plant allows {1:.6g} to {2:.6g}"


class Reading(NamedTuple):
    """A value, which a result of the plant explains if that lies from `least` to `most`. All are
    registers."""

    value: int
    least: int
    most: int


class Reference(NamedTuple):
    name: str
    value: int  # this and the rest are registers
    outside: int
    early: int  # by how many steps it has jumped too soon, if that is above 0


class PlantCheck:
    """`doubt` says whether a step needs the `verdict`. The kernel needs the `quick` trials."""

    def __init__(
        self, task: Task, program: GuardProgram, estimator: Estimator, tolerance: Tolerance
    ) -> None:
        plant = task.plant
        assert plant
        self._plant, self._program, self._size = plant, program, len(plant.dynamics)
        self._now, self._before = program.earlier(0), program.earlier(1)
        self._sets = SetSimulator(plant, np.array(task.state_units()), _REMAINDER * tolerance.least)
        self._bands = Bands(task, estimator, tolerance)
        self._trials, tried = Trials(task, program, estimator), program.ends(self._size)
        self._substeps = self._trials.substeps(tolerance, _SHARE / 2)
        self.quick = self._trials.table(self._substeps, tried)
        pairs = zip(self._before.centre[: self._size], self._now.centre, strict=False)
        self._allowed = [
            held(program.write(tolerance.of_step(item, held(before), held(after))))
            for item, (before, after) in enumerate(pairs)
        ]
        states = [*self._states(_SHARE, later=False)]
        self._odd_step = held(program.write(call("and", _LATER, _unexplained(states, tried))))
        self._observations = [*self._observed(tolerance.share + ROUNDING)]
        ideal = program.on_plant(plant.observe)
        self._odd_observation = held(
            program.write(_unexplained(self._observations, Ends(ideal, ideal)))
        )
        self._references = [*self._jumps()]
        broken = (held(x.outside) + call("gt", held(x.early), 0) for x in self._references)
        self.doubt = some([self._odd_step, self._odd_observation, *broken])

    def verdict(self, judged: Expr, causes: Causes) -> Expr:
        """Add the causes of an alarm in a state that is `judged`. Return whether one holds."""
        program, found = self._program, FALSE
        for name, value, outside, early in self._references:
            low, high = self._plant.ranges[name]
            far = "{name} is {0:.6g}; the plant allows {low:g} to {high:g}"
            soon = "{name} jumps again {1:.0f} step(s) before its hold is over"
            for text, broken in ((far, held(outside)), (soon, call("gt", held(early), 0))):
                flag = program.ask(call("and", judged, broken))
                causes.add("plant", says(text, name=name, low=low, high=high), [value, early], flag)
                found = found + flag
        for odd, judge in (
            (self._odd_step, self._step),
            (self._odd_observation, self._observation),
        ):
            found = found + judge(program.ask(call("gt", call("and", judged, odd), found)), causes)
        return program.ask(call("gt", found, 0))

    def _reading(self, value: int, slack: Expr, noise: Range, later: bool) -> Reading:
        """With `later`, it is worked out only in a step that is in doubt."""
        least, most = call("sub", held(value), slack), held(value) + slack
        ends = (
            call("sub", x, end) if end else x for x, end in ((least, noise[1]), (most, noise[0]))
        )
        code = self._program.verdict if later else None
        return Reading(value, *(self._program.write(end, code) for end in ends))

    def _states(self, share: float, later: bool) -> Iterator[Reading]:
        rows = zip(self._allowed, self._now.centre, self._now.radius, strict=False)
        for (allowed, value, radius), noise in zip(rows, self._plant.noise, strict=False):
            yield self._reading(value, held(radius) + share * allowed, noise, later)

    def _observed(self, share: float) -> Iterator[Reading]:
        for seen, noise in zip(self._program.obs, self._plant.sensor_noise, strict=True):
            yield self._reading(seen, (call("abs", held(seen)) + 1) * share, noise, later=False)

    def _jumps(self) -> Iterator[Reference]:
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

    def _step(self, odd: Expr, causes: Causes) -> Expr:
        program, now, before = self._program, self._now, self._before
        states = [*self._states(1, later=True)]
        band, enclosed = program.ends(self._size), program.ends(self._size)
        program.inquire(odd, bands=self._bands.table(program, band))
        beyond = program.ask(call("and", odd, _excluded(states, band)))
        unsettled = program.ask(call("gt", odd, beyond))
        if self._substeps < ODE_STEPS:
            tried = program.ends(self._size)
            program.inquire(unsettled, trials=self._trials.table(ODE_STEPS, tried))
            unsettled = program.ask(call("and", unsettled, _unexplained(states, tried)))
        gusts, constant = spanned(self._sets.moved.loop.noise), program.assembler.constant
        action_radius = program.action_radius(now)
        centre = [*before.centre, *map(constant, gusts.centre), *now.action]
        radius = [*before.radius, *map(constant, gusts.spread), *action_radius]
        table = bounds_table(self._sets.moved, 1, centre, radius, enclosed)
        program.inquire(unsettled, bounds=table)
        flag = program.ask(beyond + call("and", unsettled, _excluded(states, enclosed)))
        shown = [*_shown(states, band), *before.centre, *now.action, *before.radius, *action_radius]
        causes.add("plant", self._step_words, shown, flag)
        return flag

    def _step_words(self, entry: Entry) -> str:
        """The band may have been enough for the alarm, but the step's own bounds are closer."""
        rows, sides = np.split(entry.values, [self._size * _COLUMNS])
        centre, radius = np.split(sides, 2)
        box = np.stack([centre - radius, centre + radius], axis=1)
        low, high = self._sets.step(*np.split(box, [len(self._plant.entries)]))[: self._size].T
        value, least, most, band_low, band_high = rows.reshape(_COLUMNS, -1)
        low, high = np.fmax(band_low, low), np.fmin(band_high, high)
        return _misfit(self._plant.state, value, least, most, low, high)

    def _observation(self, odd: Expr, causes: Causes) -> Expr:
        program, now, readings = self._program, self._now, self._observations
        ends = program.ends(len(readings))
        program.inquire(odd, bounds=bounds_table(self._sets.shown, 0, now.centre, now.radius, ends))
        flag = program.ask(call("and", odd, _excluded(readings, ends)))
        names = [f"observation {item}" for item in range(len(readings))]

        def words(entry: Entry) -> str:
            return _misfit(names, *entry.values.reshape(_COLUMNS, -1))

        causes.add("plant", words, _shown(readings, ends), flag)
        return flag


def _unexplained(readings: Sequence[Reading], ends: Ends) -> Expr:
    """An end that is NaN explains nothing."""
    meets = (
        call("and", call("le", held(low), held(x.most)), call("le", held(x.least), held(high)))
        for x, low, high in zip(readings, *ends, strict=True)
    )
    return call("not", call("and", *meets))


def _excluded(readings: Sequence[Reading], ends: Ends) -> Expr:
    """An end that is NaN excludes nothing."""
    return some(
        call("lt", held(x.most), held(low)) + call("lt", held(high), held(x.least))
        for x, low, high in zip(readings, *ends, strict=True)
    )


_COLUMNS = len(Reading._fields) + len(Ends._fields)


def _shown(readings: Sequence[Reading], ends: Ends) -> list[int]:
    """Return the registers of `_misfit`'s arrays, one after the other."""
    return [x for column in (*zip(*readings, strict=True), *ends) for x in column]


def _misfit(
    names: Sequence[str], value: Array, least: Array, most: Array, low: Array, high: Array
) -> str:
    """Word the first value that the plant's bounds, from `low` to `high`, exclude."""
    item = int(np.argmax((most < low) | (high < least)))
    allowed = value + low - most, value + high - least
    return _MISFIT.format(value[item], *(end[item] for end in allowed), name=names[item])
