"""Follows whether an episode is still one of those that the run's proof speaks of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from reqward.deploy.alarms import Causes, Entry, says
from reqward.deploy.bounds import bounds_table
from reqward.deploy.estimate import spanned, unit
from reqward.deploy.folder import Run
from reqward.deploy.kernel import layout
from reqward.deploy.watching import GuardProgram, some
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call, read
from reqward.loop import claims
from reqward.loop.assembler import registers
from reqward.loop.judge import set_judge
from reqward.loop.past import held
from reqward.monitor.scores import in_window
from reqward.native.memory import Table
from reqward.task.closing import closed, freed
from reqward.task.task import Task
from reqward.task.timing import claimed, has_history

_DRIFT = 10  # a step's tolerance adds up along a run, so the proof's sets get this many times it
_MISSTART = "{name} starts at {0:.6g}, outside the proven [{low:g}, {high:g}]"
_OUTSIDE = "{name} is {0:.6g}; every proven run has it in [{1:.6g}, {2:.6g}] at this step"
_STRAYED = (
    "the state has not been in the proof's region for {steps} steps, within which every proven "
    "run returns to it"
)


class Coverage:
    """A departure is reported only if no state that the readings allow avoids it.

    `doubt` says whether there may be one, for which the kernel needs the `fields`.
    """

    def __init__(self, run: Run, program: GuardProgram, tolerance: float) -> None:
        task = self._task = claimed(run.task.without_machine())
        assert task.plant and task.horizon  # noqa: PT018
        self._plant, self._slack = task.plant, _DRIFT * tolerance
        self._program = program
        self._judged = program.ends(len(task.requirements) + len(claims.variables(task)))
        trees = [*task.true_signals.values(), *(r.condition for r in task.requirements)]
        looks_back = sum(node.op == "prev" for tree in trees for node in tree.walk())
        # One state more, because an action counts as 0 in the first that is judged.
        self._past = [program.earlier(steps) for steps in range(looks_back + 2)]
        self._misstarts = [*map(program.write, self._outside_start())]
        tube = run.tube or {"stride": 1, "bounds": {}}
        values = dict(zip(program.variables.names, program.reports["values"], strict=True))
        self._tube = {key: (values[key], *program.assembler.new(2)) for key in tube["bounds"]}
        self.fields: dict[str, Any] = {
            "limits": self._limits(tube, task.horizon),
            "last_row": task.horizon + 1,
            "limited": registers(end for _, *ends in self._tube.values() for end in ends),
        }
        [self._away], self._strayed = program.assembler.new(1), FALSE
        self._patience = run.region["steps"] if run.region else 0
        late = run.task.randomize and run.task.randomize.action_delay[1]  # by how much is unknown
        if run.region and not late:
            self.fields["region"] = self._region(run.region["boxes"], run.task)
            self._strayed = call("ge", held(self._away), self._patience)
        left = call("not", call("and", *map(_inside, self._tube.values())))
        self.doubt = some([*map(held, self._misstarts), left, self._strayed])

    def _outside_start(self) -> Iterator[Expr]:
        now, start = self._past[0], spanned(self._task.start_box())
        for item in range(len(self._plant.state)):
            distance = call("abs", held(now.centre[item]) + -float(start.centre[item]))
            reach = held(now.radius[item]) + float(start.spread[item])
            yield call("and", call("le", TIME, 0), call("gt", distance, reach))

    def _limits(self, tube: dict[str, Any], horizon: int) -> Array:
        """Return the tube as (step, variable, low or high). It ends with the horizon."""
        limits = np.tile([-np.inf, np.inf], (horizon + 2, len(self._tube), 1))
        for place, (variable, ends) in enumerate(tube["bounds"].items()):
            slack = self._slack * (unit(self._task, variable) + np.abs(ends).max(initial=0))
            points = np.array(ends, float).T + np.array([-slack, slack])
            steps = np.repeat(points, tube["stride"], axis=0)[: horizon + 1]
            limits[: len(steps), place] = steps
        return limits

    def _region(self, boxes: list[dict[str, Any]], task: Task) -> Table:
        """The region of a proof for all time. Runs need not stay in it: they reach it within some
        steps of their start, and again within as many of each visit. Its entries are laid out as
        the closed loop's are; what that adds for references has no weight."""
        program, now, size = self._program, self._past[0], len(self._plant.state)
        plant, zero = claims.closed_loop(freed(closed(task))).plant, program.assembler.constant(0.0)
        added = [*program.memory, *[zero] * (len(plant.state) - size - len(program.memory))]
        seen = program.fed[: -len(program.frame)]
        for sent in program.line[len(program.sent) :]:
            cases = enumerate(plant.choices)
            values = [call("where", call("eq", held(sent), index), x, 0) for index, x in cases]
            seen += [sent, program.write(call("add", *values))] if values else [sent]
        centre = [*now.centre[:size], *added, *now.centre[size:], *seen]
        doubts = [*now.radius[:size], *[zero] * len(added), *now.radius[size:], *[zero] * len(seen)]
        radius = (
            program.write((call("abs", held(x)) + 1) * self._slack + held(doubt))
            for x, doubt in zip(centre, doubts, strict=True)
        )
        moving = np.ones(len(boxes[0]["bias"]), bool)
        moving[: len(plant.constant)] = np.logical_not(plant.constant)
        weight, bias = (
            np.ascontiguousarray(np.array([box[key] for box in boxes], float)[:, moving])
            for key in ("weight", "bias")
        )
        if weight.shape[2] != len(centre):
            raise task.error("plant", "the proof's region is not one of this task's states.")
        return Table(
            layout.Region,
            boxes=len(boxes),
            rows=bias.shape[1],
            weight=weight,
            bias=bias,
            centre=registers(centre),
            radius=registers(radius),
            away=self._away,
        )

    def verdict(self, going: Expr, checked: bool, covered: Expr, causes: Causes) -> Expr:
        """If the region is `checked`, add the causes of its alarm in a state that the proof is
        still `going` on in, and return whether one holds. Bounds on the last few states are worked
        out where that needs them, where a target may be achieved, and where a requirement seems to
        be broken in a `covered` state; `surely_achieved` and `surely_fails` read those."""
        program, now, found = self._program, self._past[0], list[Expr]()

        def depart(flag: Expr, words: Callable[[Entry], str], shown: Sequence[int]) -> None:
            if checked:
                found.append(program.ask(call("and", going, flag)))
                causes.add("region", words, shown, found[-1])

        for state, x, misstart in zip(self._plant.state, now.centre, self._misstarts, strict=False):
            low, high = self._task.start[state]
            depart(held(misstart), says(_MISSTART, name=state, low=low, high=high), [x])
        derived = {key: row for key, row in self._tube.items() if self._entry(key) is None}
        for variable, row in self._tube.items():
            if (item := self._entry(variable)) is not None:
                value, radius = held(now.centre[item]), held(now.radius[item])
                beyond = _beyond(row, call("sub", value, radius), value + radius)
                depart(beyond, says(_OUTSIDE, name=variable), row)
        outside = some(call("not", _inside(row)) for row in derived.values()) if checked else FALSE
        ends = some([held(program.finished), held(program.lost)])
        wanted = call("gt", call("and", going, some([outside, covered, ends])), some(found))
        self._inquire(wanted := program.ask(wanted))
        for variable, row in derived.items():
            place = len(self._task.requirements) + claims.variables(self._task).index(variable)
            beyond = _beyond(row, *(held(end[place]) for end in self._judged))
            flag = call("and", wanted, call("not", _inside(row)), beyond)
            depart(flag, says(_OUTSIDE, name=variable), row)
        depart(self._strayed, says(_STRAYED, steps=self._patience), [])
        return some(found)

    def surely_achieved(self) -> Expr:
        return some(
            call("or", call("not", in_window(r)), call("ge", held(low), 1))
            if not has_history(self._task, r.condition)
            else TRUE
            for r, low in zip(self._task.requirements, self._judged.low, strict=False)
            if r.kind == "achieve"
        )

    def surely_fails(self, text: str) -> Expr:
        """The last few states do not decide a requirement with a history, so the readings do."""
        fails = (
            call("and", in_window(r), call("le", held(high), 0))
            for r, high in zip(self._task.requirements, self._judged.high, strict=False)
            if r.text == text and not has_history(self._task, r.condition)
        )
        return call("and", *fails)

    def _entry(self, variable: str) -> int | None:
        """Return which entry of the true state a variable is, if it is just one."""
        tree = self._task.true_signals[variable]
        while tree.op == "name":
            tree = self._task.true_signals[tree.name]
        places = (read("true", item) for item in range(len(self._plant.entries)))
        return {place: item for item, place in enumerate(places)}.get(tree)

    def _inquire(self, wanted: Expr) -> None:
        """Have the last few states judged, or near the start as many as there are."""
        program, size, judge = self._program, len(self._plant.state), set_judge(self._task)
        actions = [program.action_radius(state) for state in self._past]
        for steps, first in enumerate(self._past):
            centre, radius = [*first.centre], [*first.radius]
            for back in reversed(range(steps)):
                centre += [*self._past[back].centre[:size], *self._past[back].action]
                radius += [*self._past[back].radius[:size], *actions[back]]
            now = call("ge" if first is self._past[-1] else "eq", TIME, steps)
            table = bounds_table(judge, steps, centre, radius, self._judged)
            program.inquire(call("and", wanted, now), bounds=table)


def _inside(row: Sequence[int]) -> Expr:
    """A row of the tube has the registers of a variable and of its two limits."""
    x, low, high = map(held, row)
    return call("and", call("le", low, x), call("le", x, high))


def _beyond(row: Sequence[int], least: Expr, most: Expr) -> Expr:
    return some([call("lt", most, held(row[1])), call("lt", held(row[2]), least)])
