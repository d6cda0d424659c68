"""Sets up the checks of a run: the program that says which alarms a state raises."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from reqward.deploy.alarms import Causes, Entry, Journal, says
from reqward.deploy.coverage import Coverage
from reqward.deploy.dynamics import PlantCheck
from reqward.deploy.engine import Engine
from reqward.deploy.estimate import Estimator, hidden_states
from reqward.deploy.folder import Run
from reqward.deploy.interface import Interface
from reqward.deploy.kernel.layout import DROP
from reqward.deploy.told import Variables
from reqward.deploy.tolerance import Tolerance
from reqward.deploy.watching import GuardProgram, some
from reqward.expr.program import inputs_used
from reqward.expr.tree import FALSE, TIME, Expr, call, number
from reqward.loop.assembler import registers
from reqward.loop.past import held

CHECKS = ("safety", "target", "plant", "region", "horizon")


class Watch:
    """The `engine` raises the alarms, into the `journal`. Those that only its caller can see are
    functions: `absent`, `old` and `untold`, which end the step, and `no_choice` and `overruled`."""

    def __init__(
        self, run: Run, ends: Interface, skip: Collection[str], tolerance: float | None
    ) -> None:
        task, plant = run.task, run.task.plant
        self._task, self._proven, bounded = task, run.proven, run.proven and not run.region
        self._last = task.horizon if bounded and task.horizon else math.inf  # that is proven
        targets = task.machine or (task.horizon and any(r.is_target for r in task.requirements))
        apply = {
            "safety": any(r.kind == "ensure" for r in task.requirements),
            "target": targets,
            "plant": plant and not task.randomize,  # whose effects the plant does not model
            "region": run.proven,
            "horizon": bounded,
        }
        self.checks = tuple(kind for kind in CHECKS if apply[kind] and kind not in skip)
        self._vouches = {"plant", "region"} <= {*self.checks}

        hidden = bool(plant and hidden_states(plant))
        reads = inputs_used(task.signals, [r.condition for r in task.requirements])
        wanted = {"plant", "region"} & {*self.checks} or {"true", "env"} & reads
        self.needs_state = hidden and bool(wanted)
        on_plant = bool(plant) and (self.needs_state or not hidden)
        self.estimator = estimator = Estimator(task) if on_plant else None
        spaces = ends.observations, ends.actions.space
        self.program = program = GuardProgram(
            Variables(task, on_plant), spaces, ends.size, estimator
        )

        fields: dict[str, Any] = {"limited": registers(())}
        self._plant = self._coverage = None
        if estimator and "plant" in self.checks:
            self._plant = PlantCheck(task, program, estimator, Tolerance(task, tolerance))
            fields["trials"] = self._plant.quick
        if estimator and run.proven:
            self._coverage = Coverage(run, program, Tolerance(task, tolerance).share)
            fields |= self._coverage.fields if "region" in self.checks else {}

        self._causes = causes = Causes(program)
        self._expired, self._achieved = program.assembler.new(2)
        self._requirements = [
            (kind, check, program.assembler.new(1)[0])  # the last is set once it is excused
            for check in program.checks
            if (kind := "safety" if check.requirement.kind == "ensure" else "target") in self.checks
        ]
        fields["attention"] = self.attention = program.write(self._attention(), program.doubt)
        self._beyond = self._expired  # as of the state that was watched last
        self._verdict()
        others = [
            (DROP, causes.add("stale", says("there is no input"))),
            (DROP, causes.add("stale", says("input is {0:g} s old"), [program.age])),
            (DROP, causes.add("nan", lambda entry: str(entry.error))),
            (0, causes.add("mask", says("the mask allows no action"))),
            (0, causes.add("region", says("the mask forbids the action that the proof is about"))),
        ]
        no_output = causes.add("nan", says("the network's output is not finite"))
        self.journal = Journal(causes.all, no_output)
        self.engine = Engine(program, run.policy, ends, journal=self.journal.table, **fields)
        self._cells = self.engine.cells
        self.absent, self.old, self.untold, self.no_choice, self.overruled = (
            self.engine.runner(*other) for other in others
        )

    @property
    def step(self) -> int:
        """The latest that was kept, or -1."""
        return int(self._cells[self.program.time]) - 1

    @property
    def vouched(self) -> bool:
        """Whether nothing that was seen so far contradicts the proof, or lies beyond it."""
        cells = self._cells
        return bool(self._vouches and cells[self.program.calm] and not cells[self._beyond])

    def _attention(self) -> Expr:
        """Return whether a state needs the verdict."""
        program, coverage = self.program, self._coverage
        doubts = [self._plant.doubt] if self._plant else []
        if self._proven:
            left = [coverage.doubt] if coverage and "region" in self.checks else []
            ends = map(held, (self._achieved, program.finished, program.lost))
            news = some([call("gt", TIME, self._last), *left, *ends])
            doubts.append(call("gt", news, held(self._expired)))
        doubt = call("and", held(program.calm), some(doubts))
        unfit = call("not", call("and", held(program.readable), held(program.finite)))
        self._broken = []  # for each requirement: whether it seems so, and that is news
        for kind, check, excused in self._requirements:
            settled = held(self._causes.listed(kind, check.requirement.text))
            settled = settled + held(excused) if check.requirement.kind == "achieve" else settled
            news = call("gt", held(check.broken), settled)
            self._broken.append(held(program.write(news, program.doubt)))
        return some([unfit, doubt, *self._broken])

    def _verdict(self) -> None:
        """Add the causes that the program finds. After the first alarm, only requirements count."""
        program, causes, coverage = self.program, self._causes, self._coverage
        finite, readable = held(program.finite), held(program.readable)
        causes.add("nan", says("the input is not finite"), flag=call("not", finite))
        variables = program.variables

        def undefined(entry: Entry) -> str:
            return variables.undefined(entry.values.tolist(), entry.keys)

        causes.add("nan", undefined, program.reports["values"], call("not", readable))
        judged = program.ask(call("and", held(program.calm), finite, readable))
        found = self._plant.verdict(judged, causes) if self._plant else FALSE
        covered = FALSE
        if self._proven:
            going = self._expiry(judged)
            covered = program.ask(call("gt", going, found)) if self._vouches else FALSE
            if coverage:
                doubted = call("and", covered, some(self._broken))
                left = coverage.verdict(going, "region" in self.checks, doubted, causes)
                covered = program.ask(call("gt", covered, left))
                ends = some([held(program.finished), held(program.lost)])
                sure = number(1) if self._task.machine else coverage.surely_achieved()
                self._set(self._achieved, call("and", call("gt", going, left), ends, sure))
        self._violations(covered)

    def _set(self, register: int, flag: Expr) -> int:
        """Make a register 1 from the step after a `flag` holds. Return one that is 1 at once."""
        following = self.program.write(some([held(register), flag]), self.program.verdict)
        self.program.carry(register, following)
        return following

    def _expiry(self, judged: Expr) -> Expr:
        """Add why the proof may say nothing of this step. Return whether it does speak of it."""
        program = self.program
        live = program.ask(call("gt", judged, held(self._expired)))
        achieved = program.ask(call("and", live, held(self._achieved)))
        late = program.ask(call("and", live, call("gt", TIME, self._last)))
        if "horizon" in self.checks:
            words = says("the proof ended when the target was achieved, at step {0:.0f}")
            before = program.write(TIME + -1, program.verdict)
            self._causes.add("horizon", words, [before], achieved)
            words = says("the proof covers {steps} steps only", steps=self._last)
            self._causes.add("horizon", words, flag=late)
        self._beyond = self._set(self._expired, achieved + late)
        return program.ask(call("gt", live, achieved + late))

    def _violations(self, covered: Expr) -> None:
        """Add each requirement's first violation. While the proof covers the episode, one that the
        readings' noise can explain is none: the proof says that the true state has none."""
        program, coverage = self.program, self._coverage
        for (kind, check, excused), broken in zip(self._requirements, self._broken, strict=True):
            text, broken = check.requirement.text, call("and", held(program.readable), broken)
            if check.requirement.kind == "achieve":
                spared = call("and", broken, call("gt", covered, held(program.lost)))
                if not self._task.machine:  # which may yet fail
                    self._set(excused, spared)
                broken = call("gt", broken, spared)
            if coverage:
                broken = call("and", broken, call("le", covered, coverage.surely_fails(text)))
            self._causes.add(kind, says('"{text}" is violated', text=text), (), broken, text)
