"""Sets up the checks of a run: the program that says which alarms a state raises."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from reqward.deploy.alarms import Causes, Entry, Journal, says
from reqward.deploy.coverage import Coverage
from reqward.deploy.dynamics import PlantCheck
from reqward.deploy.engine import GuardEngine, KernelFields
from reqward.deploy.estimate import Estimator, hidden_states
from reqward.deploy.external import GuardVariables
from reqward.deploy.folder import DeployedRun
from reqward.deploy.guard_program import GuardProgram, any_true, unless
from reqward.deploy.interface import Interface
from reqward.deploy.kernel.layout import DROP
from reqward.deploy.program import RequirementCheck
from reqward.deploy.tolerance import Tolerance
from reqward.expr.program import inputs_used
from reqward.expr.tree import FALSE, TIME, Expr, call, number
from reqward.loop.assembler import registers
from reqward.loop.past import held

_NO_PHASE = 0
CHECKS = ("safety", "target", "plant", "region", "horizon")


class _Monitored(NamedTuple):
    """A requirement whose check is in force."""

    kind: str  # of its alarm
    check: RequirementCheck
    excused: int  # register: whether the proof has excused a missed `achieve`


class GuardChecks:
    """Chooses the checks that apply to a run, writes them into a program, and builds its engine.

    The `engine` raises most alarms by itself, into the `journal`. Those that only the caller can
    detect are functions to call: `raise_absent`, `raise_old` and `raise_unreadable`, which also
    drop the step, and `raise_no_choice` and `raise_overruled`, for a mask.
    """

    def __init__(
        self, run: DeployedRun, ends: Interface, skip: Collection[str], tolerance: float | None
    ) -> None:
        task, plant = run.task, run.task.plant
        self._task, self._proven, bounded = task, run.proven, run.proven and not run.region
        self._last_proven = task.horizon if bounded and task.horizon else math.inf
        targets = task.machine or (task.horizon and any(r.is_target for r in task.requirements))
        apply = {
            "safety": any(r.kind == "ensure" for r in task.requirements),
            "target": targets,
            "plant": plant and not task.randomize,  # whose effects the plant does not model
            "region": run.proven,
            "horizon": bounded,
        }
        self.checks = tuple(kind for kind in CHECKS if apply[kind] and kind not in skip)
        self._checks_coverage = {"plant", "region"} <= {*self.checks}

        hidden = bool(plant and hidden_states(plant))
        reads = inputs_used(task.signals, [r.condition for r in task.requirements])
        wanted = {"plant", "region"} & {*self.checks} or {"true", "env"} & reads
        self.needs_state = hidden and bool(wanted)
        on_plant = bool(plant) and (self.needs_state or not hidden)
        self.estimator = estimator = Estimator(task) if on_plant else None
        spaces = ends.observations, ends.actions.space
        self.program = program = GuardProgram(
            GuardVariables(task, on_plant), spaces, ends.size, estimator
        )

        fields: KernelFields = {"tube_limits": registers(())}
        self._plant = self._coverage = None
        if estimator and "plant" in self.checks:
            self._plant = PlantCheck(task, program, estimator, Tolerance(task, tolerance))
            fields["samples"] = self._plant.coarse
        if estimator and run.proven:
            self._coverage = Coverage(run, program, Tolerance(task, tolerance).share)
            if "region" in self.checks:
                fields |= self._coverage.fields

        self._causes = causes = Causes(program)
        # Latched registers: whether the proof has run out, and whether the target was achieved.
        self._expired, self._achieved = program.assembler.new(2)
        self._requirements = [
            _Monitored(kind, check, program.assembler.new(1)[0])
            for check in program.checks
            if (kind := "safety" if check.requirement.kind == "ensure" else "target") in self.checks
        ]
        fields["attention"] = self.attention = program.write(self._attention(), program.screen)
        self._beyond = self._expired  # register: whether the latest state is past the proof's end
        self._add_causes()
        absent = causes.add("stale", says("there is no input"))
        old = causes.add("stale", says("input is {0:g} s old"), [program.age])
        unreadable = causes.add("nan", lambda entry: str(entry.error))
        no_choice = causes.add("mask", says("the mask allows no action"))
        forbidden = says("the mask forbids the action that the proof is about")
        overruled = causes.add("region", forbidden)
        no_output = causes.add("nan", says("the network's output is not finite"))
        self.journal = Journal(causes.all, no_output)
        fields["journal"] = self.journal.table
        self.engine = GuardEngine(program, run.policy, ends, **fields)
        self._cells = self.engine.cells
        self.raise_absent = self.engine.runner(DROP, absent)
        self.raise_old = self.engine.runner(DROP, old)
        self.raise_unreadable = self.engine.runner(DROP, unreadable)
        self.raise_no_choice = self.engine.runner(_NO_PHASE, no_choice)
        self.raise_overruled = self.engine.runner(_NO_PHASE, overruled)

    @property
    def step(self) -> int:
        """The number of the latest state that was kept, or -1."""
        return int(self._cells[self.program.time]) - 1

    @property
    def covered(self) -> bool:
        """Whether nothing that was seen so far contradicts the proof, or lies beyond it."""
        cells = self._cells
        return bool(
            self._checks_coverage and cells[self.program.no_alarm] and not cells[self._beyond]
        )

    def _attention(self) -> Expr:
        """Return the cheap test of whether a state needs the code of `confirm`."""
        program, coverage = self.program, self._coverage
        suspects = [self._plant.suspect] if self._plant else []
        if self._proven:
            left = [coverage.suspect] if coverage and "region" in self.checks else []
            ends = map(held, (self._achieved, program.finished, program.lost))
            fresh = any_true([call("gt", TIME, self._last_proven), *left, *ends])
            suspects.append(unless(fresh, held(self._expired)))
        suspect = call("and", held(program.no_alarm), any_true(suspects))
        unusable = call("not", call("and", held(program.readable), held(program.finite)))
        self._broken = []  # for each requirement: whether it seems broken, and has no alarm yet
        for kind, check, excused in self._requirements:
            settled = held(self._causes.latch(kind, check.requirement.text))
            settled = settled + held(excused) if check.requirement.kind == "achieve" else settled
            fresh = unless(held(check.broken), settled)
            self._broken.append(held(program.write(fresh, program.screen)))
        return any_true([unusable, suspect, *self._broken])

    def _add_causes(self) -> None:
        """Add the causes that the program finds. After an alarm, only NaN and specs count."""
        program, causes, coverage = self.program, self._causes, self._coverage
        finite, readable = held(program.finite), held(program.readable)
        causes.add("nan", says("the input is not finite"), flag=call("not", finite))
        variables = program.variables

        def undefined(entry: Entry) -> str:
            return variables.undefined(entry.values.tolist(), entry.keys)

        causes.add("nan", undefined, program.reports["values"], call("not", readable))
        judged = program.write_confirm(call("and", held(program.no_alarm), finite, readable))
        found = self._plant.confirm(judged, causes) if self._plant else FALSE
        covered = FALSE
        if self._proven:
            in_scope = self._expiry(judged)
            covered = (
                program.write_confirm(unless(in_scope, found)) if self._checks_coverage else FALSE
            )
            if coverage:
                violation = call("and", covered, any_true(self._broken))
                left = coverage.confirm(in_scope, "region" in self.checks, violation, causes)
                covered = program.write_confirm(unless(covered, left))
                ends = any_true([held(program.finished), held(program.lost)])
                sure = number(1) if self._task.machine else coverage.surely_achieved()
                self._latch(self._achieved, call("and", unless(in_scope, left), ends, sure))
        self._violations(covered)

    def _latch(self, register: int, flag: Expr) -> int:
        """Latch a register at 1 from the step after `flag` holds. Return its next value."""
        following = self.program.write(any_true([held(register), flag]), self.program.confirm)
        self.program.carry(register, following)
        return following

    def _expiry(self, judged: Expr) -> Expr:
        """Add the causes of the "horizon" alarm. Return whether the proof extends to this step."""
        program = self.program
        live = program.write_confirm(unless(judged, held(self._expired)))
        achieved = program.write_confirm(call("and", live, held(self._achieved)))
        late = program.write_confirm(call("and", live, call("gt", TIME, self._last_proven)))
        if "horizon" in self.checks:
            describe = says("the proof ended when the target was achieved, at step {0:.0f}")
            before = program.write(TIME + -1, program.confirm)
            self._causes.add("horizon", describe, [before], achieved)
            describe = says("the proof covers {steps} steps only", steps=self._last_proven)
            self._causes.add("horizon", describe, flag=late)
        self._beyond = self._latch(self._expired, achieved + late)
        return program.write_confirm(unless(live, achieved + late))

    def _violations(self, covered: Expr) -> None:
        """Add the cause of each requirement's first violation.

        While the episode is `covered`, the proof says that the true state has no violation. So one
        that the readings' noise can explain raises no alarm.
        """
        program, coverage = self.program, self._coverage
        for (kind, check, excused), broken in zip(self._requirements, self._broken, strict=True):
            text, broken = check.requirement.text, call("and", held(program.readable), broken)
            if check.requirement.kind == "achieve":
                excusable = call("and", broken, unless(covered, held(program.lost)))
                if not self._task.machine:  # which may yet fail
                    self._latch(excused, excusable)
                broken = unless(broken, excusable)
            if coverage:
                implied = call(
                    "le", covered, coverage.surely_fails(text)
                )  # covered => surely fails
                broken = call("and", broken, implied)
            self._causes.add(kind, says('"{text}" is violated', text=text), (), broken, text)
