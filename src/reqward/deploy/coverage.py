"""Follows whether an episode is still one of those that the run's proof speaks of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from reqward.deploy.estimate import Estimator, action_box, spanned, unit
from reqward.deploy.folder import Run
from reqward.deploy.kernel import layout
from reqward.deploy.watching import GuardProgram
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, TIME, Expr, call
from reqward.loop.assembler import registers
from reqward.loop.claims import closed_loop
from reqward.loop.judge import SetJudge
from reqward.loop.past import held
from reqward.native.memory import Table
from reqward.task.closing import closed, freed
from reqward.task.task import Task
from reqward.task.timing import claimed, has_history

_DRIFT = 10  # a step's tolerance adds up along a run, so the proof's sets get this many times it


class Coverage:
    """A departure is reported only if no state that the readings allow avoids it.

    `doubt` says whether there may be one, for which the kernel needs the `fields`. The methods take
    the program's registers, as they are once a state has been watched.
    """

    def __init__(
        self, run: Run, program: GuardProgram, estimator: Estimator, tolerance: float
    ) -> None:
        task = self._task = claimed(run.task.without_machine())
        assert task.plant and task.horizon  # noqa: PT018
        self._plant, self._slack = task.plant, _DRIFT * tolerance
        self._program, self._estimator, self._judge = program, estimator, SetJudge(task)
        self._achieves = np.array([r.kind == "achieve" for r in task.requirements], bool)
        # The last few states do not decide these, so the readings do.
        self._as_read = np.array([has_history(task, r.condition) for r in task.requirements], bool)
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
        rows = ([*map(held, row)] for row in self._tube.values())
        inside = (call("and", call("le", low, x), call("le", x, high)) for x, low, high in rows)
        left = call("not", call("and", *inside))
        self.doubt = call("or", *map(held, self._misstarts), left, self._strayed)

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
        plant, zero = closed_loop(freed(closed(task))).plant, program.assembler.constant(0.0)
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

    def surely_achieved(self, frame: Array) -> bool:
        return bool((self._judged(frame)[0] | self._as_read)[self._achieves].any())

    def surely_fails(self, frame: Array, text: str) -> bool:
        spared = zip(self._task.requirements, self._judged(frame)[1] | self._as_read, strict=True)
        return all(fails for requirement, fails in spared if requirement.text == text)

    def departure(self, frame: Array) -> str:
        """Return how the state has left what the proof found, or "" if it has not."""
        rows = zip(self._plant.state, self._past[0].centre, self._misstarts, strict=False)
        for state, value in ((state, frame[x]) for state, x, outside in rows if frame[outside]):
            low, high = self._task.start[state]
            return f"{state} starts at {value:.6g}, outside the proven [{low:g}, {high:g}]"
        for variable, row in self._tube.items():
            value, low, high = map(frame.item, row)
            if not low <= value <= high:
                least, most = self._judged(frame)[2][:, self._judge.names.index(variable)]
                if most < low or least > high:
                    return (
                        f"{variable} is {value:.6g}; every proven run has it in "
                        f"[{low:.6g}, {high:.6g}] at this step"
                    )
        if 0 < self._patience <= frame[self._away]:
            return (
                f"the state has not been in the proof's region for {self._patience} "
                "steps, within which every proven run returns to it"
            )
        return ""

    def _judged(self, frame: Array) -> tuple[Any, Any, Array]:
        """Return which requirements surely hold, which surely fail, and the variables' bounds."""
        step = int(frame[self._program.time])
        past = self._past[: step + 1][::-1]
        states = [self._estimator.at(frame[s.centre], bool(frame[s.given])).box for s in past]
        actions = [action_box(self._plant, frame[s.action]) for s in past]
        return self._judge(states, actions, step)
