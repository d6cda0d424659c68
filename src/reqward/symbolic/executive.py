"""What a learner needs of whatever runs the world, and the record of actions under way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from reqward.errors import InputError
from reqward.symbolic.vocabulary import Atom, Domain


class ExecutiveError(InputError):
    """The world cannot go on: a rule failed, or a deadline passed."""


@dataclass(frozen=True)
class Offer:
    """A robot waits, and may do one of these. Each has an id that lasts for this decision."""

    robot: str
    choices: Mapping[Atom, str]


@dataclass(frozen=True)
class Running:
    robot: str
    action: Atom
    since: float


@dataclass(frozen=True)
class Result:
    """An action has finished, and perhaps the episode with it."""

    ticket: int
    reward: float
    done: bool
    time: float


@dataclass(frozen=True)
class End:
    """The episode is over, though no action's result said so."""

    reward: float


class Executive(ABC):
    """Runs a world in which several robots act at once. One thread uses it.

    Each started action gets a ticket that is never used again. A reset closes all tickets, so
    a result that comes late finds none open, and is dropped.
    """

    shared = False  # whether all environments of a task act in this one world

    def __init__(self) -> None:
        self.episode = self.step = self.total = 0
        self.running: dict[int, Running] = {}  # by ticket, the oldest first
        self.results: deque[Result] = deque()

    def reset(self, seed: int, timeout: float) -> None:
        """Abort what is running, and return once the next episode has begun."""
        self.running.clear()
        self.results.clear()
        self.episode, self.step = self.episode + 1, 0
        self._reset(seed, timeout)

    def start(self, offer: Offer, action: Atom) -> int:
        """Set the robot to work, without waiting for it. Return the ticket."""
        self.step, self.total = self.step + 1, self.total + 1
        self.running[self.total] = Running(offer.robot, action, self.now())
        self._start(self.total, offer.robot, offer.choices[action])
        return self.total

    def finish(self, ticket: int, reward: float, done: bool) -> None:
        if self.running.pop(ticket, None):
            self.results.append(Result(ticket, reward, done, self.now()))

    @abstractmethod
    def domain(self) -> Domain: ...

    @abstractmethod
    def facts(self) -> list[Atom]:
        """Return the facts that hold now."""

    @abstractmethod
    def now(self) -> float:
        """Return the world's time in seconds, which within an episode never goes back."""

    @abstractmethod
    def wait(self, deadline: float, offers: bool) -> Result | End | Offer | None:
        """Return the next result, or else the end, or else an offer if `offers` are wanted; or
        None at the deadline. An offer binds no one, and may be passed over."""

    @abstractmethod
    def _reset(self, seed: int, timeout: float) -> None: ...

    @abstractmethod
    def _start(self, ticket: int, robot: str, action_id: str) -> None: ...
