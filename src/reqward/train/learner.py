"""What the training loop asks of a learner."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.train.events import EventLog
from reqward.train.history import History


@dataclass(frozen=True)
class CandidatePolicy:
    """A policy to evaluate, with what its learner already knows of it."""

    policy: Policy
    provable: bool | None = None  # whether a proof is worth trying; None leaves it to the selector
    failure_risk: float = 0.0  # from 0 to 1, where 1 is that some episode is known to fail


class Learner(Protocol):
    name: str  # the "algorithm" of training.json
    budget: int  # in steps
    uses_reward: bool

    @property
    def steps(self) -> int:
        """How much of the budget is spent."""

    def resume(self, folder: RunFolder) -> History:
        """Load the folder's checkpoint, if there is one, and return its history."""

    def candidates(self, history: History) -> Iterator[CandidatePolicy | None]:
        """Learn, and yield a policy now and then, or None where only a checkpoint is due."""

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        """Call `tick` often while learning, and write any figures of its own to `events`."""

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        """Take the proof of the latest candidate, with any counterexamples."""

    def save(self, folder: RunFolder, history: History) -> None:
        """Write the checkpoint that `resume` reads."""

    def record(self) -> dict[str, object]:
        """Return its part of training.json."""

    def close(self) -> None: ...
