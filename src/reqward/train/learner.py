"""What the training loop asks of a learner."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.train.events import EventLog
from reqward.train.history import History


@dataclass(frozen=True)
class Candidate:
    """A policy to evaluate. A learner that knows how it stands says so."""

    policy: Policy
    provable: bool | None = None  # whether a proof is worth trying
    doubt: float = 0.0  # from 0 to 1, which is that some episode is known to fail


class Learner(Protocol):
    name: str
    budget: int
    uses_reward: bool

    @property
    def steps(self) -> int:
        """How much of the budget is spent."""

    def resume(self, folder: RunFolder) -> History:
        """Take up the folder's checkpoint, if there is one, and return its history."""

    def candidates(self, history: History) -> Iterator[Candidate | None]:
        """Learn, and yield a policy now and then, or None where only a checkpoint is due."""

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        """Call `tick` often while learning, and write any figures of its own to `events`."""

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        """Learn from the proof of the latest candidate."""

    def save(self, folder: RunFolder, history: History) -> None: ...

    def record(self) -> dict[str, Any]:
        """Return its part of training.json."""

    def close(self) -> None: ...
