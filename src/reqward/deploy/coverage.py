"""Checks that an episode is still one of those that the run's proof covers.

That needs its start to be in the start set, its variables to stay in the proof's tube (the bounds
on all proven runs, step by step), and, with a proof for all time, its state to keep returning to
the proof's region.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reqward.deploy.alarms import Causes, Entry, says
from reqward.deploy.enclosure import enclosure_table
from reqward.deploy.engine import KernelFields
from reqward.deploy.estimate import spanned, unit
from reqward.deploy.folder import DeployedRun, RegionBox, Tube
from reqward.deploy.guard_program import GuardProgram, any_true, unless
from reqward.deploy.kernel import layout
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call, read
from reqward.loop import claims
from reqward.loop.assembler import registers
from reqward.loop.box_monitor import box_monitor
from reqward.loop.past import held
from reqward.monitor.scores import in_window
from reqward.native.memory import KernelTable
from reqward.task.closing import closed, freed
from reqward.task.task import Task
from reqward.task.timing import claimed, has_history

# The tube and the region are widened by this many times one step's tolerance, since that adds up
# along a run. It is a heuristic against false alarms.
_DRIFT = 10
_BAD_START = "{name} starts at {0:.6g}, outside the proven [{low:g}, {high:g}]"
_OUTSIDE = "{name} is {0:.6g}; every proven run has it in [{1:.6g}, {2:.6g}] at this step"
_STRAYED = (
    "the state has not been in the proof's region for {steps} steps, within which every proven "
    "run returns to it"
)


class _TubeRow(NamedTuple):
    """The registers of one variable, and of the tube's limits on it at this step."""

    value: int
    low: int
    high: int


class Coverage:
    """Writes the "region" check into the program.

    A departure is reported only if every state that the readings allow departs. `suspect` is the
    cheap test of whether there may be one, and `fields` are the parts of `layout.Guard` that it
    needs.
    """

    def __init__(self, run: DeployedRun, program: GuardProgram, tolerance: float) -> None:
        task = self._task = claimed(run.task.without_machine())
        assert task.plant and task.horizon  # noqa: PT018
        self._plant, self._slack = task.plant, _DRIFT * tolerance
        self._program = program
        self._bounds = program.ends(len(task.requirements) + len(claims.variables(task)))
        trees = [*task.true_signals.values(), *(r.condition for r in task.requirements)]
        looks_back = sum(node.op == "prev" for tree in trees for node in tree.walk())
        # One state more, because an action counts as 0 in the first that is judged.
        self._past = [program.earlier(steps) for steps in range(looks_back + 2)]
        self._bad_starts = [*map(program.write, self._outside_start())]
        tube = run.tube or Tube(stride=1, bounds={})
        values = dict(zip(program.variables.names, program.reports["values"], strict=True))
        self._tube = {
            key: _TubeRow(values[key], *program.assembler.new(2)) for key in tube["bounds"]
        }
        self.fields: KernelFields = {
            "tube": self._limits(tube, task.horizon),
            "last_row": task.horizon + 1,
            "tube_limits": registers(end for _, *ends in self._tube.values() for end in ends),
        }
        [self._away], self._strayed = program.assembler.new(1), FALSE
        self._return_steps = run.region["steps"] if run.region else 0
        # Under a random delay, the actions under way are unknown, and so is the loop's state.
        delayed = run.task.randomize and run.task.randomize.action_delay[1]
        if run.region and not delayed:
            self.fields["region"] = self._region(run.region["boxes"], run.task)
            self._strayed = call("ge", held(self._away), self._return_steps)
        left = call("not", call("and", *map(_inside, self._tube.values())))
        self.suspect = any_true([*map(held, self._bad_starts), left, self._strayed])

    def _outside_start(self) -> Iterator[Expr]:
        """Yield for each state whether it is step 0 and its box misses the start set."""
        now, start = self._past[0], spanned(self._task.start_box())
        for item in range(len(self._plant.state)):
            distance = call("abs", held(now.centre[item]) + -float(start.centre[item]))
            reach = held(now.radius[item]) + float(start.spread[item])
            yield call("and", call("le", TIME, 0), call("gt", distance, reach))

    def _limits(self, tube: Tube, horizon: int) -> Array:
        """Return the widened tube as (step, variable, low or high). Past its end it is infinite."""
        limits = np.tile([-np.inf, np.inf], (horizon + 2, len(self._tube), 1))
        for place, (variable, ends) in enumerate(tube["bounds"].items()):
            slack = self._slack * (unit(self._task, variable) + np.abs(ends).max(initial=0))
            points = np.array(ends, float).T + np.array([-slack, slack])
            steps = np.repeat(points, tube["stride"], axis=0)[: horizon + 1]
            limits[: len(steps), place] = steps
        return limits

    def _region(self, boxes: list[RegionBox], task: Task) -> KernelTable:
        """Return the `layout.RegionTest` of a proof for all time.

        Runs need not stay in the region: they reach it within some steps of their start, and again
        within as many of each visit. The vector x is laid out as the closed loop's state: the
        plant's state, the memory, what the loop adds for references, the uncertain constants, the
        stack and the delay line. The references' part has no weight, so it is given as 0.
        """
        program, now, size = self._program, self._past[0], len(self._plant.state)
        plant, zero = claims.closed_loop(freed(closed(task))).plant, program.assembler.constant(0.0)
        added = [*program.memory, *[zero] * (len(plant.state) - size - len(program.memory))]
        seen = program.network_input[: -len(program.frame)]
        for command in program.delay_line[len(program.command) :]:
            cases = enumerate(plant.choices)
            values = [call("where", call("eq", held(command), index), x, 0) for index, x in cases]
            seen += [command, program.write(call("add", *values))] if values else [command]
        centre = [*now.centre[:size], *added, *now.centre[size:], *seen]
        errors = [*now.radius[:size], *[zero] * len(added), *now.radius[size:], *[zero] * len(seen)]
        radius = (
            program.write((call("abs", held(x)) + 1) * self._slack + held(error))
            for x, error in zip(centre, errors, strict=True)
        )
        moving = np.ones(len(boxes[0]["bias"]), bool)
        moving[: len(plant.constant)] = np.logical_not(plant.constant)
        weight = np.ascontiguousarray(np.array([box["weight"] for box in boxes], float)[:, moving])
        bias = np.ascontiguousarray(np.array([box["bias"] for box in boxes], float)[:, moving])
        if weight.shape[2] != len(centre):
            raise task.error("plant", "the proof's region is not one of this task's states.")
        return KernelTable(
            layout.RegionTest,
            boxes=len(boxes),
            rows=bias.shape[1],
            weight=weight,
            bias=bias,
            centre=registers(centre),
            radius=registers(radius),
            away=self._away,
        )

    def confirm(self, in_scope: Expr, checked: bool, violation: Expr, causes: Causes) -> Expr:
        """Add the causes of the "region" alarm if it is `checked`, and return whether one holds.

        `in_scope` is whether the proof extends to this step. A variable that is an entry of the
        state is compared with the tube by its box. Any other needs an enclosure over the last few
        states. That is also computed where the episode seems to end, and where `violation` holds: a
        requirement seems broken in a covered state. `surely_achieved` and `surely_fails` read it.
        """
        program, now, found = self._program, self._past[0], list[Expr]()

        def depart(flag: Expr, describe: Callable[[Entry], str], quoted: Sequence[int]) -> None:
            if checked:
                found.append(program.write_confirm(call("and", in_scope, flag)))
                causes.add("region", describe, quoted, found[-1])

        for state, x, bad_start in zip(
            self._plant.state, now.centre, self._bad_starts, strict=False
        ):
            low, high = self._task.start[state]
            depart(held(bad_start), says(_BAD_START, name=state, low=low, high=high), [x])
        derived = {key: row for key, row in self._tube.items() if self._entry(key) is None}
        for variable, row in self._tube.items():
            if (item := self._entry(variable)) is not None:
                value, radius = held(now.centre[item]), held(now.radius[item])
                beyond = _beyond(row, call("sub", value, radius), value + radius)
                depart(beyond, says(_OUTSIDE, name=variable), row)
        outside = (
            any_true(call("not", _inside(row)) for row in derived.values()) if checked else FALSE
        )
        ends = any_true([held(program.finished), held(program.lost)])
        wanted = unless(
            call("and", in_scope, any_true([outside, violation, ends])), any_true(found)
        )
        self._defer_enclosure(wanted := program.write_confirm(wanted))
        for variable, row in derived.items():
            place = len(self._task.requirements) + claims.variables(self._task).index(variable)
            beyond = _beyond(row, *(held(end[place]) for end in self._bounds))
            flag = call("and", wanted, call("not", _inside(row)), beyond)
            depart(flag, says(_OUTSIDE, name=variable), row)
        depart(self._strayed, says(_STRAYED, steps=self._return_steps), [])
        return any_true(found)

    def surely_achieved(self) -> Expr:
        """Return whether an `achieve` holds in every state that the readings allow.

        One with a history is taken at the readings' word.
        """
        return any_true(
            call("or", call("not", in_window(r)), call("ge", held(low), 1))
            if not has_history(self._task, r.condition)
            else TRUE
            for r, low in zip(self._task.requirements, self._bounds.low, strict=False)
            if r.kind == "achieve"
        )

    def surely_fails(self, text: str) -> Expr:
        """Return whether this requirement fails in every state that the readings allow.

        An enclosure of the last few states cannot decide one with a history, so for that this is
        true, and the readings alone decide.
        """
        fails = (
            call("and", in_window(r), call("le", held(high), 0))
            for r, high in zip(self._task.requirements, self._bounds.high, strict=False)
            if r.text == text and not has_history(self._task, r.condition)
        )
        return call("and", *fails)

    def _entry(self, variable: str) -> int | None:
        """Return a variable's index in the true state, or None if it is any other expression."""
        tree = self._task.true_signals[variable]
        while tree.op == "name":
            tree = self._task.true_signals[tree.name]
        places = (read("true", item) for item in range(len(self._plant.entries)))
        return {place: item for item, place in enumerate(places)}.get(tree)

    def _defer_enclosure(self, wanted: Expr) -> None:
        """Add the enclosure of the requirements and variables over the last few states.

        There is one for each length of the past, since fewer states are known near the start.
        """
        program, size, judge = self._program, len(self._plant.state), box_monitor(self._task)
        actions = [program.action_radius(state) for state in self._past]
        for steps, first in enumerate(self._past):
            centre, radius = [*first.centre], [*first.radius]
            for back in reversed(range(steps)):
                centre += [*self._past[back].centre[:size], *self._past[back].action]
                radius += [*self._past[back].radius[:size], *actions[back]]
            now = call("ge" if first is self._past[-1] else "eq", TIME, steps)
            table = enclosure_table(judge, steps, centre, radius, self._bounds)
            program.defer(call("and", wanted, now), enclosure=table)


def _inside(row: _TubeRow) -> Expr:
    x, low, high = map(held, row)
    return call("and", call("le", low, x), call("le", x, high))


def _beyond(row: _TubeRow, least: Expr, most: Expr) -> Expr:
    """Return whether [least, most] is disjoint from the tube."""
    return any_true([call("lt", most, held(row.low)), call("lt", held(row.high), least)])
