"""Scores a log: the episode that it begins with, and every requirement in all of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import ARRAYS, Array, Mask
from reqward.expr.program import Program
from reqward.expr.tree import call, read
from reqward.logs.columns import Judged
from reqward.monitor.episode import Monitor
from reqward.monitor.machine import MachineState
from reqward.monitor.outcome import Outcome
from reqward.monitor.rules import Rules
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_SOON = math.ulp(0)  # the first time after the start


@dataclass(frozen=True)
class Place:
    """A row of a log. Its `time` is from the log's own column, if there is one."""

    step: int
    line: int
    time: float | str


class Scorer:
    """Applies an episode's rules to whole chunks of rows, where `Monitor` takes one state.

    Unlike an episode, the search for violations goes on to the last row.

    Attributes:
        rows: How many were taken.
        ended: Why the episode ended: "violation", "target", "machine", "horizon", or after `finish`
            also "log". It is "" until then.
        end: The episode's last row so far.
        held: For each requirement, the rows of the whole log in which it holds.
        violations: For each, the first row that violates it, or None.
        achieved: For each `achieve`, the first row that meets it, or None.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._kinds = task, np.array([r.kind for r in task.requirements])
        self._machine = _MachineRun(task) if task.machine else None
        holds = [call("gt", read("truths", item), 0) for item in range(len(self._kinds))]
        ended, time = call("gt", read("ended", 0), 0), read("steps", 0)
        rules = Rules(task.requirements, holds, task.horizon, ended, time)
        endings = (rules.violated, rules.finished(), rules.expired)
        self._endings = Program(("truths", "ended", "steps"), {}, endings).function(ARRAYS)
        self.rows, self.ended = 0, ""
        self._latest = -1.0  # the last row's time, in steps
        self._episode_rows = 0  # not counting the start
        self._end_time = 0.0  # of the episode's last row
        self._seen = np.zeros(len(self._kinds), bool)  # whether a row was in the window
        self._blind: Place | None = None  # the first row that lacks a step before it
        self.end: Place | None = None
        self._last = np.zeros(len(self._kinds), bool)  # the truths in that row
        self._counts = np.zeros(len(self._kinds), int)  # the episode's rows in which each holds
        self._costs = np.zeros(len(self._kinds))  # each one's cost, summed over the episode
        self.held = np.zeros(len(self._kinds), int)
        self.violations: list[Place | None] = [None] * len(self._kinds)
        self.achieved: list[Place | None] = [None] * len(self._kinds)

    @property
    def machine_state(self) -> MachineState:
        """Where the task's machine is. The task must have one."""
        state = self._machine and self._machine.monitor.machine_state
        assert state
        return state

    def take(self, judged: Judged, steps: Array, place: Callable[[int], Place]) -> None:
        """Take the next rows, whose times are `steps`. `place` describes a row, by its index."""
        truths, count = judged.truths, judged.truths.shape[1]
        over = np.zeros(count, bool)
        if self._task.machine and self._task.machine.counters:
            repeated = np.diff(steps.round(), prepend=self._latest) == 0
            for row in np.flatnonzero(repeated)[:1].tolist():
                cause = "the machine counts steps, and this row is within the step of the last."
                raise InputError(cause, "Keep one row for each period.", line=place(row).line)
        if self._machine:
            truths[-1], over = self._machine.take(judged.variables, count)
        if not self.ended:
            causes = self._endings(truths.T, over[:, None], steps[:, None])[0]
            reasons = ("violation", "machine" if self._machine else "target", "horizon")
            endings = dict(zip(reasons, np.broadcast_arrays(*causes, over), strict=False))
            last = _first(np.any([*endings.values()], axis=0), count - 1)
            self.ended = next((why for why, here in endings.items() if here[last]), "")
            self.end, self._last = place(last), truths[:, last]
            self._episode_rows += int(np.count_nonzero(steps[: last + 1]))
            self._end_time = steps[last]
            self._counts += (truths & (steps > 0))[:, : last + 1].sum(axis=1)
            self._costs += np.where(steps > 0, judged.costs, 0)[:, : last + 1].sum(axis=1)
        assert self.end
        due = {  # the time from which each kind must hold
            "ensure": 0,
            "encourage": _SOON,
            "conquer": self._end_time if self.ended else math.inf,
        }
        for position, (kind, holds) in enumerate(zip(self._kinds, truths, strict=True)):
            found, wanted = self.achieved, holds
            if kind != "achieve":
                deadline = self._task.requirements[position].deadline
                first = due[kind] if deadline is None else min(due[kind], deadline)
                found, wanted = self.violations, ~holds & (steps >= first)
            if not found[position] and wanted.any():
                found[position] = place(int(wanted.argmax()))
        self.held += truths.sum(axis=1)
        self._seen |= judged.applies.any(axis=1)
        if not self._blind and judged.blind.any():
            self._blind = place(int(judged.blind.argmax()))
        self.rows, self._latest = self.rows + count, float(steps[-1])

    def unjudged(self, pending: Container[str]) -> Iterator[str]:
        """Yield a sentence for each thing that the log is too short or too sparse to decide.

        `pending` has the texts of the requirements with an open deadline. Call it after `finish`.
        """
        task, cut_short = self._task, self.ended == "log" and self._task.horizon is not None
        decided = self.ended in ("violation", "target", "machine")
        for r, seen, violation in zip(task.requirements, self._seen, self.violations, strict=True):
            if violation:
                continue
            if r.text in pending:
                yield f'the log ends before a deadline of "{r.text}"'
            elif self._is_early(r) or (r.kind == "conquer" and self._latest < (r.deadline or 0)):
                yield f'the log ends before the time of "{r.text}"'
            elif r.during and not seen:
                yield f'no row falls in the window of "{r.text}"'
            elif r.during and self._latest < r.steps[1] < math.inf and not decided:
                yield f'the log ends before the window of "{r.text}" does'
            elif r.kind == "conquer" and cut_short:
                yield f'the log ends before the horizon, where "{r.text}" is judged'
        if self._blind:
            yield f"line {self._blind.line} has no row one step before it, which the specs need"

    def _is_early(self, target: Requirement) -> bool:
        """Whether the log ends before both the episode and the target's time."""
        return self.ended == "log" and self._latest < (target.deadline or 0)

    def finish(self) -> Outcome:
        """Return the episode's outcome. A target that it missed is violated in its last row."""
        assert self.end
        self.ended, steps = self.ended or "log", self.end.step
        shares = (
            self._counts / self._episode_rows if self._episode_rows else np.ones(len(self._kinds))
        )
        results = np.where(self._kinds == "encourage", shares, self._last)
        for position, requirement in enumerate(self._task.requirements):
            first = self.violations[position]
            if requirement.cost:
                results[position] = self._costs[position] / max(self._episode_rows, 1)
            elif requirement.deadline is not None and first and first.line <= self.end.line:
                results[position] = 0
            elif requirement.is_target and not (results[position] or self._is_early(requirement)):
                self.violations[position] = self.end
        return Outcome.of(self._task.requirements, results.tolist(), steps)


def _first(truths: Mask, otherwise: int) -> int:
    return int(truths.argmax()) if truths.any() else otherwise


class _MachineRun:
    """A machine's step depends on the one before, so `Monitor` takes these rows one by one."""

    def __init__(self, task: Task) -> None:
        self._events = task.requirements[-1].condition.names()
        signals = {event: read("obs", position) for position, event in enumerate(self._events)}
        variables = {event: task.variables[event] for event in self._events}
        alone = replace(
            task,
            requirements=task.requirements[-1:],
            signals=signals,
            variables=variables,
            good_end=None,
        )
        self.monitor = Monitor(alone, on_plant=False, batched=False, graded=False)
        self.monitor.start(
            [0.0] * len(self._events), None, {}, None, None
        )  # the start takes no step
        self._skipped = 1

    def take(self, variables: dict[str, Array], count: int) -> tuple[Mask, Mask]:
        """Return for each row whether the machine has succeeded, and whether it has ended."""
        monitor, over = self.monitor, np.full(count, bool(self.monitor.decided))
        if not monitor.decided:
            rows = np.reshape([variables[event] for event in self._events], (-1, count)).T.tolist()
            for row in range(self._skipped, count):
                monitor.step(rows[row], None, {}, None, None)
                if monitor.decided:
                    over[row:] = True
                    break
        self._skipped = 0
        return over & bool(monitor.truths[0]), over
