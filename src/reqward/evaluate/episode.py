"""What is kept of one episode: its outcome, how it ended, and by what margins."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array
from reqward.monitor.episode import Monitor
from reqward.monitor.outcome import Outcome
from reqward.records import finite_or_none
from reqward.task.requirement import Requirement

End = Literal["violated", "achieved", "machine_failed", "terminated", "truncated", "horizon"]
ENDS: dict[End, str] = {
    "violated": "by a violation",
    "achieved": "by achieving the target",
    "machine_failed": "by the machine's failure",
    "terminated": "by the environment's termination",
    "truncated": "by the environment's truncation",
    "horizon": "at the horizon",
}


@dataclass
class Episode:
    """One episode. The lists by state are filled only if it is recorded; see `Rollouts.run`."""

    seed: int | None
    outcome: Outcome | None = None
    end: End = "horizon"
    margins: tuple[float, ...] = ()  # of each requirement; see `episode_margin`
    env_return: float = 0.0
    shaped_return: float = 0.0
    values: list[tuple[float, ...]] = field(default_factory=list)  # (state, variable)
    truths: list[tuple[bool, ...]] = field(default_factory=list)  # (state, requirement)
    observations: list[NDArray[np.number]] = field(default_factory=list)  # one for each state
    actions: list[NDArray[np.number]] = field(default_factory=list)  # one for each step
    state_margins: list[tuple[float, ...]] = field(default_factory=list)  # (state, requirement)
    plan: list[tuple[float, str, str]] = field(default_factory=list)  # in a symbolic world
    seconds: float = 0.0  # that the plan took

    @property
    def failed(self) -> bool:
        """Whether it broke an `ensure` or missed a target."""
        assert self.outcome
        return not (self.outcome.safe and self.outcome.target)


def how_it_ended(monitor: Monitor, terminated: bool) -> End:
    """Return why an episode ended. The task's rules come before the environment's end."""
    task, outcome = monitor.task, monitor.outcome()
    if not outcome.safe:
        return "violated"
    if any(outcome.requirements[r.text] for r in task.requirements if r.kind == "achieve"):
        return "achieved"
    if monitor.decided:
        return "machine_failed"
    if terminated:
        return "terminated"
    return "horizon" if monitor.time >= (task.horizon or math.inf) else "truncated"


def episode_margin(requirement: Requirement, margins: Array, result: float) -> float:
    """Return by how much an episode meets a requirement, from the margin in each state.

    That is the least for an `ensure` or an `encourage`, and the greatest for an `achieve`. For a
    `conquer` it is the least from its deadline on, or else the last; and at most 0 if the `result`
    says that it was missed, as when the environment cut the episode short.
    """
    last = len(margins) - 1
    if requirement.kind == "achieve":
        return float(margins.max())
    if requirement.kind == "conquer":
        first = last if requirement.deadline is None else math.ceil(requirement.deadline)
        return min(float(margins[min(first, last) :].min()), math.inf if result else 0.0)
    first = 1 if requirement.kind == "encourage" else 0
    return float(margins[first:].min(initial=math.inf))


def reported_margins(
    requirements: Iterable[Requirement], margins: Iterable[float]
) -> dict[str, float | None]:
    """Return the margins by requirement, for JSON: None where infinite, and 0 in place of -0."""
    pairs = zip(requirements, margins, strict=True)
    return {r.text: finite_or_none(margin) for r, margin in pairs}
