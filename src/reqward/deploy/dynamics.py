"""Writes the check of each step and observation against the plant's equations.

A step raises an alarm only if it lies outside bounds that hold over every state that the readings
allow, every value of the uncertain constants, all disturbances and all noise. The first of these
tests that applies decides:

1. Coarse simulations (`sampling`), which run in every step, reproduce it: no alarm.
2. The precomputed `bands` exclude it: alarm.
3. Simulations with an ode's full number of substeps reproduce it: no alarm.
4. An enclosure of this very step excludes it, or does not. That takes the time of a step or two for
   `next`, and of many steps for an ode that is stiff or large.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reqward.deploy.alarms import Causes, Entry, says
from reqward.deploy.bands import Bands
from reqward.deploy.enclosure import enclosure_table
from reqward.deploy.estimate import ROUNDING, Estimator, spanned
from reqward.deploy.guard_program import BoundRegisters, GuardProgram, any_true, unless
from reqward.deploy.sampling import StepSampler
from reqward.deploy.tolerance import Tolerance
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, Expr, call, number
from reqward.loop.past import held
from reqward.loop.simulator import SetSimulator
from reqward.plant.model import ODE_STEPS, Range
from reqward.task.task import Task

_SHARE = 0.5  # of the tolerance, for the coarse simulations; the rest covers their own error
_REMAINDER = 0.1  # the share of the tolerance by which an ode's enclosure may be too wide
_AFTER_START = call("gt", TIME, 0)
_MISFIT = "{name} is {0:.6g}; the plant allows {1:.6g} to {2:.6g}"


class Measurement(NamedTuple):
    """The registers of a measured `value`, and of the noise-free results that could explain it."""

    value: int
    least: int
    most: int


class ReferenceCheck(NamedTuple):
    """A reference's name, and the registers that check it."""

    name: str
    value: int
    outside: int  # whether it has left its range
    early: int  # by how many steps it has jumped too soon, if that is above 0


class PlantCheck:
    """Writes the "plant" check into the program.

    `suspect` is whether a step needs the code of `confirm`. `coarse` is the `layout.SampledStep`
    that the kernel runs in every step.
    """

    def __init__(
        self, task: Task, program: GuardProgram, estimator: Estimator, tolerance: Tolerance
    ) -> None:
        plant = task.plant
        assert plant
        self._plant, self._program, self._size = plant, program, len(plant.dynamics)
        self._now, self._before = program.earlier(0), program.earlier(1)
        self._sets = SetSimulator(plant, np.array(task.state_units()), _REMAINDER * tolerance.least)
        self._bands = Bands(task, estimator, tolerance)
        self._sampler, sampled = StepSampler(task, program, estimator), program.ends(self._size)
        self._substeps = self._sampler.substeps(tolerance, _SHARE / 2)
        self.coarse = self._sampler.table(self._substeps, sampled)
        pairs = zip(self._before.centre[: self._size], self._now.centre, strict=False)
        self._allowed = [
            held(program.write(tolerance.of_step(item, held(before), held(after))))
            for item, (before, after) in enumerate(pairs)
        ]
        states = [*self._states(_SHARE, deferred=False)]
        self._suspect_step = held(
            program.write(call("and", _AFTER_START, _unexplained(states, sampled)))
        )
        self._observations = [*self._observed(tolerance.share + ROUNDING)]
        ideal = program.on_plant(plant.observe)
        self._suspect_observation = held(
            program.write(_unexplained(self._observations, BoundRegisters(ideal, ideal)))
        )
        self._references = [*self._jumps()]
        broken = (held(x.outside) + call("gt", held(x.early), 0) for x in self._references)
        self.suspect = any_true([self._suspect_step, self._suspect_observation, *broken])

    def confirm(self, judged: Expr, causes: Causes) -> Expr:
        """Add the alarm's causes, which apply where `judged` holds. Return whether one holds."""
        program, found = self._program, FALSE
        for name, value, outside, early in self._references:
            low, high = self._plant.ranges[name]
            far = "{name} is {0:.6g}; the plant allows {low:g} to {high:g}"
            soon = "{name} jumps again {1:.0f} step(s) before its hold is over"
            for text, broken in ((far, held(outside)), (soon, call("gt", held(early), 0))):
                flag = program.write_confirm(call("and", judged, broken))
                causes.add("plant", says(text, name=name, low=low, high=high), [value, early], flag)
                found = found + flag
        for suspect, check in (
            (self._suspect_step, self._step),
            (self._suspect_observation, self._observation),
        ):
            found = found + check(
                program.write_confirm(unless(call("and", judged, suspect), found)), causes
            )
        return program.write_confirm(call("gt", found, 0))

    def _measurement(self, value: int, slack: Expr, noise: Range, deferred: bool) -> Measurement:
        """Return the interval [value - slack - noise high, value + slack - noise low].

        If `deferred`, it is computed only in a step that needs attention.
        """
        least, most = call("sub", held(value), slack), held(value) + slack
        ends = (
            call("sub", x, end) if end else x for x, end in ((least, noise[1]), (most, noise[0]))
        )
        code = self._program.confirm if deferred else None
        return Measurement(value, *(self._program.write(end, code) for end in ends))

    def _states(self, share: float, deferred: bool) -> Iterator[Measurement]:
        """Yield the new state's measurements, with this `share` of the tolerance as slack."""
        rows = zip(self._allowed, self._now.centre, self._now.radius, strict=False)
        for (allowed, value, radius), noise in zip(rows, self._plant.noise, strict=False):
            yield self._measurement(value, held(radius) + share * allowed, noise, deferred)

    def _observed(self, share: float) -> Iterator[Measurement]:
        for seen, noise in zip(self._program.obs, self._plant.sensor_noise, strict=True):
            yield self._measurement(
                seen, (call("abs", held(seen)) + 1) * share, noise, deferred=False
            )

    def _jumps(self) -> Iterator[ReferenceCheck]:
        """Yield each reference's check. It has jumped if it moved by more than both readings'
        radii.
        """
        program, now, before = self._program, self._now, self._before
        for place, (reference, holds) in enumerate(self._plant.references.items(), self._size):
            (low, high), x = self._plant.ranges[reference], held(now.centre[place])
            error = held(now.radius[place]) + held(before.radius[place])
            inside = call("and", call("le", low, x + error), call("le", x, error + high))
            change = call("abs", call("sub", x, held(before.centre[place])))
            jumps, [wait] = (
                call("and", _AFTER_START, call("gt", change, error)),
                program.assembler.new(1),
            )
            program.carry(wait, program.write(call("where", jumps, holds, held(wait) + -1)))
            outside = program.write(call("and", _AFTER_START, call("not", inside)))
            early = program.write(call("where", jumps, held(wait) + -1, number(0)))
            yield ReferenceCheck(reference, now.centre[place], outside, early)

    def _step(self, suspect: Expr, causes: Causes) -> Expr:
        """Add tests 2 to 4 for a step that is `suspect`, and return whether they exclude it."""
        program, now, before = self._program, self._now, self._before
        states = [*self._states(1, deferred=True)]
        band, enclosed = program.ends(self._size), program.ends(self._size)
        program.defer(suspect, bands=self._bands.table(program, band))
        beyond = program.write_confirm(call("and", suspect, _excluded(states, band)))
        unsettled = program.write_confirm(unless(suspect, beyond))
        if self._substeps < ODE_STEPS:
            sampled = program.ends(self._size)
            program.defer(unsettled, samples=self._sampler.table(ODE_STEPS, sampled))
            unsettled = program.write_confirm(call("and", unsettled, _unexplained(states, sampled)))
        disturbances, constant = spanned(self._sets.moved.loop.noise), program.assembler.constant
        action_radius = program.action_radius(now)
        centre = [*before.centre, *map(constant, disturbances.centre), *now.action]
        radius = [*before.radius, *map(constant, disturbances.spread), *action_radius]
        table = enclosure_table(self._sets.moved, 1, centre, radius, enclosed)
        program.defer(unsettled, enclosure=table)
        flag = program.write_confirm(beyond + call("and", unsettled, _excluded(states, enclosed)))
        quoted = [
            *_quoted(states, band),
            *before.centre,
            *now.action,
            *before.radius,
            *action_radius,
        ]
        causes.add("plant", self._step_message, quoted, flag)
        return flag

    def _step_message(self, entry: Entry) -> str:
        """Return the message of an excluded step.

        The band alone may have raised the alarm, so the step is enclosed here, for tighter bounds.
        """
        rows, sides = np.split(entry.values, [self._size * _COLUMNS])
        centre, radius = np.split(sides, 2)
        box = np.stack([centre - radius, centre + radius], axis=1)
        low, high = self._sets.step(*np.split(box, [len(self._plant.entries)]))[: self._size].T
        value, least, most, band_low, band_high = rows.reshape(_COLUMNS, -1)
        low, high = np.fmax(band_low, low), np.fmin(band_high, high)
        return _misfit(self._plant.state, value, least, most, low, high)

    def _observation(self, suspect: Expr, causes: Causes) -> Expr:
        """Add the enclosure of a `suspect` observation, and return whether that excludes it."""
        program, now, readings = self._program, self._now, self._observations
        ends = program.ends(len(readings))
        program.defer(
            suspect, enclosure=enclosure_table(self._sets.shown, 0, now.centre, now.radius, ends)
        )
        flag = program.write_confirm(call("and", suspect, _excluded(readings, ends)))
        names = [f"observation {item}" for item in range(len(readings))]

        def describe(entry: Entry) -> str:
            return _misfit(names, *entry.values.reshape(_COLUMNS, -1))

        causes.add("plant", describe, _quoted(readings, ends), flag)
        return flag


def _unexplained(readings: Sequence[Measurement], ends: BoundRegisters) -> Expr:
    """Return whether some measurement's interval misses its simulated range, or that is NaN."""
    meets = (
        call("and", call("le", held(low), held(x.most)), call("le", held(x.least), held(high)))
        for x, low, high in zip(readings, *ends, strict=True)
    )
    return call("not", call("and", *meets))


def _excluded(readings: Sequence[Measurement], ends: BoundRegisters) -> Expr:
    """Return whether some measurement's interval misses its bounds. NaN excludes nothing."""
    return any_true(
        call("lt", held(x.most), held(low)) + call("lt", held(high), held(x.least))
        for x, low, high in zip(readings, *ends, strict=True)
    )


_COLUMNS = len(Measurement._fields) + len(BoundRegisters._fields)


def _quoted(readings: Sequence[Measurement], ends: BoundRegisters) -> list[int]:
    """Return the registers of `_misfit`'s arrays, one after the other."""
    return [x for column in (*zip(*readings, strict=True), *ends) for x in column]


def _misfit(
    names: Sequence[str], value: Array, least: Array, most: Array, low: Array, high: Array
) -> str:
    """Return the message for the first value that the plant's bounds [low, high] exclude."""
    item = int(np.argmax((most < low) | (high < least)))
    allowed = value + low - most, value + high - least
    return _MISFIT.format(value[item], *(end[item] for end in allowed), name=names[item])
