"""A symbolic world as a Gymnasium environment, in which a step is one robot's decision."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.env_types import Info, Observations
from reqward.errors import InputError, located, nearest
from reqward.expr.numeric import Mask
from reqward.policy.file import VOCABULARY, Policy, masked
from reqward.symbolic.executive import End, Executive, ExecutiveError, Offer, Result
from reqward.symbolic.vocabulary import NO_OP, Atom, Vocabulary, ground
from reqward.symbolic.worlds import read_rules

_NO_HOLD = math.inf, math.inf


class _UnknownFactError(KeyError):
    def __repr__(self) -> str:  # which is how a monitor quotes a failed read
        return str(self.args[0])


class Facts(Mapping[str, bool]):
    """Whether each fact of the vocabulary holds. This is what `fact("...")` reads."""

    def __init__(self, places: Mapping[str, int], holding: set[str]) -> None:
        self._places, self._holding = places, holding

    def __getitem__(self, name: str) -> bool:
        if name not in self._places:
            guess = nearest(str(name), self._places)
            hint = f'; did you mean "{guess}"?' if guess else ""
            raise _UnknownFactError(f"the world has no such fact{hint}")
        return name in self._holding

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class SymbolicEnv(gym.Env[Observations, np.int64]):
    """`reqward/Symbolic-v0`. Give it a `world`, its `rules` as text, or the name of a `ros` node.

    A step starts an action for the robot in `info["robot"]`, and lasts until some robot can
    decide again: no time at all, if another is waiting. It pays for the actions that finish
    meanwhile, whoever did them. An action that the mask forbids changes nothing.
    """

    def __init__(
        self,
        world: str | Path | None = None,
        *,
        rules: str | None = None,
        globals: Mapping[str, object] | None = None,
        ros: str | None = None,
        robots: int | None = None,
        timeout: float = 300.0,
        patience: float = 10.0,
        episodes: int | None = None,
    ) -> None:
        limits = {"robots": robots, "timeout": timeout, "patience": patience, "episodes": episodes}
        for key, value in limits.items():
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise InputError(f"{key} must be a number above 0, not {value!r}.")
        self.executive = _executive(world, rules, globals, ros, patience)
        self.vocabulary = Vocabulary.of(self.executive.domain())
        self.episodes = math.ceil(episodes) if episodes else 1 if self.executive.shared else None
        self._robots, self._timeout = robots or math.inf, timeout
        self._places = {name: place for place, name in enumerate(self.vocabulary.facts)}
        self._numbers = {name: number for number, name in enumerate(self.vocabulary.actions)}
        self.observation_space = gym.spaces.Box(0, 1, (len(self._places),), np.float32)
        self.action_space = gym.spaces.Discrete(len(self._numbers))
        self.facts = Facts(self._places, set())
        self.plan: list[tuple[float, str, str]] = []  # this episode's times, robots and actions
        self._allowed: dict[int, Atom] = {}
        self._episode, self._hold = -1, _NO_HOLD

    @property
    def displaced(self) -> bool:
        """Whether this environment needs a reset: the world's episode is not one that it began."""
        return self._episode != self.executive.episode

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        self.executive.reset(int(self.np_random.integers(2**31)), self._timeout)
        self._episode, self._hold, self.plan = self.executive.episode, _NO_HOLD, []
        self.time = 0.0  # seconds into the episode
        self._advance(self.executive.now())
        if not self._offer:
            fix = "Assert an rl-action while rl-current-action-space is PENDING."
            raise ExecutiveError("the episode is over before any robot could act.", fix)
        return self._observation.copy(), self._info()

    def step(self, action: int | np.int64) -> tuple[Observations, float, bool, bool, Info]:
        if self.displaced:
            raise ExecutiveError("this environment needs a reset: the world's episode is not its.")
        offer, chosen = self._offer, self._allowed.get(int(action))
        if not (offer and chosen):
            return self._observation.copy(), 0.0, not offer, False, self._info(masked=True)
        began = self.executive.now()
        self.plan.append((self.time, offer.robot, ground(chosen)))
        self.executive.start(offer, chosen)
        elapsed, payments = self._advance(began)
        self.time, self._hold = self.time + elapsed, _NO_HOLD
        reward = float(sum(amount for _, amount in payments))
        info = self._info(elapsed=elapsed, payments=payments)
        return self._observation.copy(), reward, not self._offer, False, info

    def action_masks(self) -> Mask:
        """Return which actions the deciding robot may take; the no-op only if there is none."""
        return self._mask(self._allowed)

    def hold(self, since: float, until: float = math.inf) -> None:
        """Let the next step give no decision between these times, in seconds from its start,
        unless all robots have finished."""
        self._hold = since, until

    def observe(self, holding: set[str]) -> Observations:
        """Return the observation of a state in which these facts hold."""
        observation = np.zeros(len(self._places), np.float32)
        observation[[self._places[name] for name in holding if name in self._places]] = 1
        return observation

    def check(self, policy: Policy) -> None:
        """Raise if a policy was trained with another vocabulary."""
        if stored := policy.metadata.get(VOCABULARY):
            with located(policy.path):
                self.vocabulary.require(stored)

    def select(self, policy: Policy, facts: Iterable[Atom], choices: Mapping[Atom, str]) -> str:
        """Execution: return the id of the best of these choices, or "no-op" if none is known."""
        if not (allowed := self._known(choices)):
            return NO_OP
        scores = policy.run(self.observe(set(map(ground, facts))))
        return choices[allowed[int(masked(scores, self._mask(allowed)).argmax())]]

    def _mask(self, allowed: Mapping[int, Atom]) -> Mask:
        mask = np.zeros(len(self._numbers), bool)
        mask[list(allowed) or 0] = True
        return mask

    def _known(self, choices: Iterable[Atom]) -> dict[int, Atom]:
        allowed = {}
        for action in choices:
            if number := self._numbers.get(name := ground(action)):
                allowed[number] = action
            else:
                warnings.warn(f'"{name}" is offered, but is no declared action', stacklevel=1)
        return allowed

    def _info(self, **changes: object) -> Info:
        robot = self._offer.robot if self._offer else ""
        usual = {"elapsed": 0.0, "payments": [], "masked": False}
        return {"robot": robot, "time": self.time, **usual, **changes}

    def _advance(self, began: float) -> tuple[float, list[tuple[float, float]]]:
        """Wait for the next real decision, or the end. Return the seconds that took, and each
        reward with the seconds after which it came."""
        executive, payments, (since, until) = self.executive, [], self._hold
        self._offer, self._allowed, elapsed, only_unknown = None, {}, 0.0, False

        def held() -> bool:
            """Whether offers are passed over for now."""
            busy = len(executive.running)
            return busy >= self._robots or (busy > 0 and (only_unknown or since <= elapsed < until))

        while True:
            oldest = next(iter(executive.running.values()), None)
            deadline = (oldest.since if oldest else began + elapsed) + self._timeout
            release = began + until if held() and elapsed < until else math.inf
            event = executive.wait(min(deadline, release), offers=not held())
            now = executive.now()
            elapsed = max(now - began, until if now >= release else 0.0)
            if isinstance(event, Result):
                payments.append((max(event.time - began, 0.0), event.reward))
                if event.done:
                    break
                only_unknown = False
            elif isinstance(event, End):
                payments.append((elapsed, event.reward))
                break
            elif now >= deadline and (
                oldest in executive.running.values() or not (oldest or event)
            ):
                raise self._overdue()
            elif event and not held():
                if allowed := self._known(event.choices):
                    self._offer, self._allowed = event, allowed
                    break
                if not executive.running:
                    raise _undeclared(event)
                only_unknown = True
        holding = set(map(ground, executive.facts()))
        self.facts, self._observation = Facts(self._places, holding), self.observe(holding)
        return elapsed, payments

    def _overdue(self) -> ExecutiveError:
        oldest = next(iter(self.executive.running.values()), None)
        what = "no robot has had anything to do for"
        if oldest:
            what = f"{oldest.robot} has not finished {ground(oldest.action)} within"
        fix = "If that can take longer, raise the environment's timeout."
        return ExecutiveError(f"{what} {self._timeout:g} s.", fix)


def _undeclared(offer: Offer) -> ExecutiveError:
    names = ", ".join(map(ground, offer.choices))
    fix = "Declare them with rl-observable-action or rl-predefined-action."
    return ExecutiveError(f"{offer.robot} is offered only unknown actions: {names}.", fix)


def _executive(
    world: str | Path | None,
    rules: str | None,
    settings: Mapping[str, object] | None,
    ros: str | None,
    patience: float,
) -> Executive:
    if bool(ros) == bool(world or rules) or (ros and settings):
        fix = "Write kwargs: {world: FILE.clp}, with any globals, or kwargs: {ros: /cx_rl_node}."
        raise InputError("a symbolic environment needs either a world or a ROS node.", fix)
    if ros:
        from reqward.symbolic.ros import connect

        return connect(str(ros), patience)
    if not isinstance(settings or {}, Mapping):
        raise InputError("globals must be a mapping, as in {robots: 3}.")
    try:
        from reqward.symbolic.in_process import ClipsExecutive
    except ImportError:
        raise InputError(
            "CLIPS is not installed.", 'In a checkout, run: pip install ".[clips]"'
        ) from None
    return ClipsExecutive(str(rules or read_rules(str(world))), str(world or "rules"), settings)


def symbolic(env: gym.Env[Any, Any]) -> SymbolicEnv | None:
    """Return the symbolic environment beneath any wrappers, if there is one."""
    return env.unwrapped if isinstance(env.unwrapped, SymbolicEnv) else None
