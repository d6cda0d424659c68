"""The rules of an episode, written once as trees over what holds in its latest state.

Shaping, scoring, logs, the guard, training and the prover all evaluate these, so they cannot
disagree. An episode meets an `ensure`, `achieve` or `conquer` just if that holds where it is due.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call
from reqward.monitor import scores
from reqward.task.requirement import Requirement
from reqward.task.task import Task


@dataclass(frozen=True)
class Rules:
    """`holds` says of each requirement whether it holds now, or does not apply."""

    requirements: Sequence[Requirement]
    holds: Sequence[Expr]
    horizon: int | None
    machine_ended: Expr = FALSE
    time: Expr = TIME

    @staticmethod
    def of(task: Task) -> Rules:
        """Return the rules of a task that has no machine."""
        return Rules(
            task.requirements,
            [*map(scores.truth, task.requirements)],
            task.horizon,
            task.abandoned or FALSE,
        )

    def _of_kind(self, kind: str, but: int | None = None) -> list[Expr]:
        rows = enumerate(zip(self.requirements, self.holds, strict=True))
        return [holds for position, (r, holds) in rows if r.kind == kind and position != but]

    @property
    def violated(self) -> Expr:
        return call("not", call("and", *self._of_kind("ensure")))

    def finished(self, but: int | None = None) -> Expr:
        """Whether the machine has ended or an `achieve` holds, other than that at `but`."""
        return call("or", self.machine_ended, *self._of_kind("achieve", but))

    @property
    def decided(self) -> Expr:
        """Whether the episode ends here by what has happened in it."""
        return call("or", self.violated, self.finished())

    @property
    def expired(self) -> Expr:
        return call("ge", self.time, self.horizon) if self.horizon else FALSE

    @property
    def ends(self) -> Expr:
        return call("or", self.decided, self.expired)

    def due(self, position: int) -> Expr:
        """Whether an episode that has come this far fails a requirement that does not hold now.

        A target is due at its deadline, and where something else ends the episode. Its own
        `achieve` is left out of that, or the answer would be open on any set of states of which
        only some meet it.
        """
        ended = call("or", self.violated, self.finished(but=position), self.expired)
        if (deadline := (requirement := self.requirements[position]).deadline) is not None:
            last = math.floor(deadline) if requirement.kind == "achieve" else deadline
            ended = call("or", ended, call("ge", self.time, last))
        by_kind = {"ensure": TRUE, "achieve": ended, "conquer": ended, "encourage": FALSE}
        return by_kind[requirement.kind]

    def failed(self, position: int) -> Expr:
        return call("and", self.due(position), call("not", self.holds[position]))
