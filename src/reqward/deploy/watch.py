"""Takes an episode state by state, and says which alarms each state raises."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from reqward.deploy.coverage import Coverage, Kept
from reqward.deploy.dynamics import PlantCheck
from reqward.deploy.estimate import Estimate, Estimator, hidden_states
from reqward.deploy.folder import Run
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.expr.program import inputs_used, needed
from reqward.expr.tree import Expr, name
from reqward.monitor.episode import Monitor
from reqward.monitor.terms import Terms
from reqward.task.task import Task

CHECKS = ("safety", "target", "plant", "region", "horizon")
TOLERANCE, ODE_TOLERANCE = 1e-5, 1e-3  # no less than `check` allows between plant and environment


class UnreadableError(Exception):
    """A variable has no value in this state."""


class _Endings(NamedTuple):
    """What would end an episode in the latest state. A robot goes on regardless."""

    violated: Any
    finished: Any
    expired: Any
    machine_ended: Any


def _endings(terms: Terms) -> list[Expr]:
    rules = terms.rules
    return [*_Endings(rules.violated, rules.finished(), rules.expired, rules.machine_ended)]


class _Attributes:
    """Stands in for `env`, whose attributes a robot supplies in `info`."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        self.get_wrapper_attr = info.__getitem__


class Watch:
    """`covered` says whether the proof speaks of the latest state, as far as readings can tell."""

    def __init__(self, run: Run, skip: Collection[str], tolerance: float | None) -> None:
        task, plant = run.task, run.task.plant
        self._task, self._horizon = task, task.horizon or math.inf
        self._proven, self._bounded = run.proven, run.proven and not run.region
        targets = task.machine or (task.horizon and any(r.is_target for r in task.requirements))
        apply = {
            "safety": any(r.kind == "ensure" for r in task.requirements),
            "target": targets,
            "plant": plant and not task.randomize,  # whose effects the plant does not model
            "region": self._proven,
            "horizon": self._bounded,
        }
        self.checks = tuple(kind for kind in CHECKS if apply[kind] and kind not in skip)
        self._vouches = {"plant", "region"} <= {*self.checks}

        hidden = bool(plant and hidden_states(plant))
        reads = inputs_used(task.signals, [r.condition for r in task.requirements])
        wanted = {"plant", "region"} & {*self.checks} or {"true", "env"} & reads
        self.needs_state = hidden and bool(wanted)
        on_plant = bool(plant) and (self.needs_state or not hidden)
        lean = _without_extras(task)
        self.monitor = Monitor(
            lean, on_plant=on_plant, batched=False, graded=False, ends=False, summarise=_endings
        )
        self.info_keys = _keys(task.true_signals if on_plant else task.signals, self.monitor.names)
        self._told = sorted(
            inputs_used(
                task.true_signals if on_plant else task.signals, [*map(name, self.monitor.names)]
            )
            & {"reward", "terminated"}
        )
        self.info_keys += self._told
        self._timed = any(r.deadline is not None for r in task.requirements)

        by_change = tolerance is None
        if tolerance is None:
            tolerance = ODE_TOLERANCE if plant and plant.continuous else TOLERANCE
        self._estimator = Estimator(task) if plant and on_plant else None
        self._plant = PlantCheck(task, tolerance, by_change) if "plant" in self.checks else None
        self._coverage = None
        if run.proven and on_plant:
            self._coverage = Coverage(run, self.monitor.names, tolerance)
        self.reset()

    def reset(self) -> None:
        self.step, self.covered = -1, False
        self._before: Estimate | None = None
        self._calm = self._within = True  # no alarm so far; the proof has not expired
        self._achieved = False
        self._reported: set[str] = set()
        if self._plant:
            self._plant.reset()
        if self._coverage:
            self._coverage.reset()

    def interrupt(self) -> None:
        """Note an alarm. From then on only the requirements are followed."""
        self._calm = self.covered = False

    def take(
        self, obs: Any, flat: Array, action: Any, info: Any, state: Any, kept: Kept
    ) -> list[tuple[str, str]]:
        """Take the state to which `action` led, and return the kind and message of each alarm."""
        monitor, now = self.monitor, self._estimator(flat, state) if self._estimator else None
        unchanged = vars(monitor).copy()
        try:
            inputs = obs, action, info, _Attributes(info), now and now.centre.tolist()
            if self.step >= 0:
                monitor.step(*inputs, **{key: info.get(key, math.nan) for key in self._told})
            else:
                monitor.start(*inputs)
        except InputError as error:
            vars(monitor).update(unchanged)
            raise UnreadableError(f"{error.cause} {error.fix}".strip().removesuffix(".")) from None
        self.step += 1
        found = []
        if self._calm:
            found = [*self._departures(now, flat, monitor.applied, state, kept)]
            self.covered = self._within and not found and self._vouches
        self._before = now
        violated, _, expired, machine_ended = monitor.summary
        if violated or expired or machine_ended or self._timed:
            found += self._violations()
        return found

    def _departures(
        self, now: Estimate | None, flat: Array, action: Any, state: Any, kept: Kept
    ) -> Iterator[tuple[str, str]]:
        if now and self._plant:
            fault = self._before and self._plant.step(self._before, action, now)
            if fault := fault or self._plant.observation(now, flat, state is not None):
                yield "plant", fault
        if not (self._proven and self._within):
            return
        if now and self._coverage:
            self._coverage.take(self.step, now, action)
        if expiry := self._expiry():
            self._within = False
            if "horizon" in self.checks:
                yield "horizon", expiry
        elif coverage := self._coverage:
            left = "region" in self.checks and coverage.departure(self.monitor.values, kept)
            if left:
                yield "region", left
            if _Endings(*self.monitor.summary).finished:
                self._achieved = bool(self._task.machine) or coverage.surely_achieved()

    def _expiry(self) -> str:
        """Return why the proof says nothing of this step, or "" if it does."""
        if self._achieved:
            return f"the proof ended when the target was achieved, at step {self.step - 1}"
        if self._bounded and self.step > self._horizon:
            return f"the proof covers {self._horizon} steps only"
        return ""

    def _violations(self) -> Iterator[tuple[str, str]]:
        """Yield each requirement's first violation. While the proof covers the episode, one that
        the readings' noise can explain is none: the proof says that the true state has none."""
        endings = _Endings(*self.monitor.summary)
        for position, requirement in enumerate(self._task.requirements):
            kind, text = "safety" if requirement.kind == "ensure" else "target", requirement.text
            deadline = self._horizon if requirement.deadline is None else requirement.deadline
            if requirement.kind == "achieve":
                due = (
                    self.step <= deadline < self.step + 1 and not self.covered
                ) or endings.machine_ended
                failed = due and not self.monitor.results()[position]
            else:
                due = kind == "safety" or (requirement.is_target and self.step >= deadline)
                failed = due and not self.monitor.truths[position]
            if not failed or kind not in self.checks or text in self._reported:
                continue
            if self.covered and self._coverage and not self._coverage.surely_fails(text):
                continue
            self._reported.add(text)
            yield kind, f'"{text}" is violated'


def _without_extras(task: Task) -> Task:
    """A robot need not supply entries of `info` or `env` that no requirement reads."""
    used = task.used_variables()
    kept = (n for n in task.variables if n in used or not task.beyond_plant(name(n)))
    return replace(task, variables={n: task.variables[n] for n in kept}, good_end=None)


def _keys(signals: Mapping[str, Expr], variables: list[str]) -> list[str]:
    """Return the keys of `info` and the attributes of `env` that the variables read."""
    nodes = (node for n in needed(signals, map(name, variables)) for node in signals[n].walk())
    paths = (node.path for node in nodes if node.op == "read")
    return sorted({str(path[1]) for path in paths if path[0] in ("info", "env") and path[1:]})
