"""Sets up the checks of a run, and says which alarms a state raises that the kernel stopped at."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from reqward.deploy.coverage import Coverage
from reqward.deploy.dynamics import PlantCheck
from reqward.deploy.engine import Engine
from reqward.deploy.estimate import Estimate, Estimator, hidden_states
from reqward.deploy.folder import Run
from reqward.deploy.interface import Interface
from reqward.deploy.screen import Screen
from reqward.deploy.told import Variables
from reqward.deploy.watching import GuardProgram, State
from reqward.expr.program import inputs_used
from reqward.expr.tree import FALSE, TIME, Expr, call
from reqward.loop.assembler import registers
from reqward.loop.past import held

CHECKS = ("safety", "target", "plant", "region", "horizon")
TOLERANCE, ODE_TOLERANCE = 1e-5, 1e-3  # no less than `check` allows between plant and environment


class Watch:
    """The `engine` stops at a state in which a check fails or is in doubt; `alarms` judges that."""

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

        by_change = tolerance is None
        if tolerance is None:
            tolerance = ODE_TOLERANCE if plant and plant.continuous else TOLERANCE
        fields: dict[str, Any] = {"limited": registers(())}
        self._screen = self._coverage = None
        if estimator and "plant" in self.checks:
            self._plant = PlantCheck(task, tolerance, by_change)
            self._screen = Screen(task, program, estimator, self._plant)
            fields["trials"] = self._screen.trials
        if estimator and run.proven:
            self._coverage = Coverage(run, program, estimator, tolerance)
            fields |= self._coverage.fields if "region" in self.checks else {}
        attention = program.write(self._attention(), program.verdict)
        self.engine = Engine(program, run.policy, ends.actions, attention=attention, **fields)
        self._frame, self._cells = self.engine.frame, self.engine.cells

    def _attention(self) -> Expr:
        """Return whether a state needs `alarms`. The new registers are flags that that sets."""
        program, screen, coverage = self.program, self._screen, self._coverage
        self._expired, self._achieved = program.assembler.new(2)
        flags = {check.requirement.text: program.assembler.new(1)[0] for check in program.checks}
        self._requirements = [
            (kind, check.requirement, check.broken, flags[check.requirement.text])
            for check in program.checks
            if (kind := "safety" if check.requirement.kind == "ensure" else "target") in self.checks
        ]
        broken = [call("gt", held(x), held(settled)) for *_, x, settled in self._requirements]
        doubts = [held(screen.odd_step), held(screen.odd_observation)] if screen else []
        for reference in screen.references if screen else ():
            doubts += [held(reference.outside), call("gt", held(reference.early), 0)]
        if self._proven:
            left = coverage.doubt if coverage and "region" in self.checks else FALSE
            ends = map(held, (self._achieved, program.finished, program.lost))
            news = call("or", call("gt", TIME, self._last), left, *ends)
            doubts.append(call("gt", news, held(self._expired)))
        doubt = call("and", held(program.calm), _any(doubts))
        unfit = call("not", call("and", held(program.readable), held(program.finite)))
        return _any([unfit, doubt, *broken])

    @property
    def step(self) -> int:
        """The latest that was kept, or -1."""
        return int(self._cells[self.program.time]) - 1

    @property
    def vouched(self) -> bool:
        """Whether nothing that was seen so far contradicts the proof, or lies beyond it."""
        cells = self._cells
        return bool(self._vouches and cells[self.program.calm] and not cells[self._expired])

    def unreadable(self, info: Mapping[str, Any]) -> str:
        """Return why the state that was watched cannot be judged, or "" if it can."""
        if self._cells[self.program.readable]:
            return ""
        values = self._frame[self.program.reports["values"]]
        return self.program.variables.undefined(values, info) or "a requirement evaluates to NaN"

    def alarms(self) -> list[tuple[str, str]]:
        """Return the kind and message of each alarm. After the first, only requirements count."""
        found = [*self._departures()] if self._cells[self.program.calm] else []
        return [*found, *self._violations(self.vouched and not found)]

    def _departures(self) -> Iterator[tuple[str, str]]:
        cells, program = self._cells, self.program
        if self._screen and (fault := self._misfit(self._screen)):
            yield "plant", fault
        if not self._proven or cells[self._expired]:
            return
        if expiry := self._expiry():
            cells[self._expired] = 1.0
            if "horizon" in self.checks:
                yield "horizon", expiry
        elif coverage := self._coverage:
            if "region" in self.checks and (left := coverage.departure(self._frame)):
                yield "region", left
            if cells[program.finished] or cells[program.lost]:
                achieved = bool(self._task.machine) or coverage.surely_achieved(self._frame)
                cells[self._achieved] = float(achieved)

    def _misfit(self, screen: Screen) -> str:
        cells, (now, before, *_) = self._cells, self.program.states
        for name, value, outside, early in screen.references:
            if cells[outside] and self._task.plant:
                low, high = self._task.plant.ranges[name]
                return f"{name} is {cells[value]:.6g}; the plant allows {low:g} to {high:g}"
            if cells[early] > 0:
                return f"{name} jumps again {cells[early]:.0f} step(s) before its hold is over"
        if cells[screen.odd_step]:
            action = self._frame[now.action]
            if fault := self._plant.step(self._estimate(before), action, self._estimate(now)):
                return fault
        if cells[screen.odd_observation]:
            obs = np.array(self._frame[self.program.obs])
            return self._plant.observation(self._estimate(now), obs)
        return ""

    def _estimate(self, state: State) -> Estimate:
        assert self.estimator
        return self.estimator.at(self._frame[state.centre], bool(self._cells[state.given]))

    def _expiry(self) -> str:
        """Return why the proof says nothing of this step, or "" if it does."""
        if self._cells[self._achieved]:
            return f"the proof ended when the target was achieved, at step {self.step}"
        if self._cells[self.program.time] > self._last:
            return f"the proof covers {self._last} steps only"
        return ""

    def _violations(self, covered: bool) -> Iterator[tuple[str, str]]:
        """Yield each requirement's first violation. While the proof covers the episode, one that
        the readings' noise can explain is none: the proof says that the true state has none."""
        cells, coverage = self._cells, self._coverage
        for kind, requirement, broken, settled in self._requirements:
            if not cells[broken] or cells[settled]:
                continue
            if covered and requirement.kind == "achieve" and not cells[self.program.lost]:
                cells[settled] = float(not self._task.machine)  # a machine may yet fail
            elif not (covered and coverage) or coverage.surely_fails(self._frame, requirement.text):
                cells[settled] = 1.0
                yield kind, f'"{requirement.text}" is violated'


def _any(conditions: list[Expr]) -> Expr:
    return call("gt", call("add", 0, *conditions), 0)
