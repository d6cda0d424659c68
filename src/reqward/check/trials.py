"""Episodes that need no policy: idling, acting at random, and a search for success."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain, cycle, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.monitor.episode import Monitor
from reqward.monitor.outcome import Outcome
from reqward.wrappers.gym_types import Env

_CHOICES = 8  # of a discrete space, that are tried one by one
SECONDS = 15.0  # after which no more is played, for the sake of slow simulators


@dataclass
class Trial:
    """`values`, `truths` and `grades` have a row for each state."""

    actions: list[Any] = field(default_factory=list)
    values: list[tuple[float, ...]] = field(default_factory=list)
    truths: list[tuple[bool, ...]] = field(default_factory=list)
    grades: list[tuple[float, ...]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    earned: float = 0.0  # their discounted sum
    outcome: Outcome | None = None  # if it ran to its end

    @property
    def is_safe(self) -> bool:
        return bool(self.outcome and self.outcome.safe)

    @property
    def succeeds(self) -> bool:
        return bool(self.outcome and self.outcome.safe and self.outcome.target)


class Trials:
    """Plays seeded episodes in a shaped environment, and counts their steps."""

    def __init__(self, env: Env, gamma: float) -> None:
        self.env, self.gamma, self.steps = env, gamma, 0
        self.monitor: Monitor = env.get_wrapper_attr("monitor")
        self._space, self._rng = deepcopy(env.action_space), np.random.default_rng(0)
        self._space.seed(0)
        from_0 = isinstance(self._space, gym.spaces.Discrete) and not self._space.start
        self._masked = from_0 and env.has_wrapper_attr("action_masks")
        self._deadline = time.monotonic() + SECONDS

    @property
    def late(self) -> bool:
        return time.monotonic() > self._deadline

    def within(self, steps: int) -> bool:
        return self.steps < steps and not self.late

    def play(self, actions: Iterable[Any], seed: int = 0) -> Trial:
        """Take the actions until they or the episode end."""
        trial, monitor = Trial(), self.monitor
        self.env.reset(seed=seed)
        self._note(trial)
        self.steps += 1
        for action in () if monitor.decided else actions:
            if self._masked and not (mask := self.env.get_wrapper_attr("action_masks")())[action]:
                action = self._space.sample(np.asarray(mask, np.int8))
            _, reward, terminated, truncated, _ = self.env.step(action)
            trial.earned += self.gamma ** len(trial.actions) * float(reward)
            trial.actions.append(action)
            trial.rewards.append(float(reward))
            self._note(trial)
            if terminated or truncated:
                trial.outcome = monitor.outcome()
            if trial.outcome or self.late:
                break
        self.steps += len(trial.actions)
        return trial

    def _note(self, trial: Trial) -> None:
        trial.values.append(self.monitor.values)
        trial.truths.append(self.monitor.truths)
        trial.grades.append(self.monitor.grades)

    def at_random(self, hold: int = 1) -> Iterator[Any]:
        while True:
            yield from repeat(self._space.sample(), hold)

    def plain_actions(self) -> list[Any]:
        """Return each choice, or doing nothing and the two extremes."""
        space = self._space
        if isinstance(space, gym.spaces.Discrete):
            return [int(space.start) + k for k in range(min(int(space.n), _CHOICES))]
        if isinstance(space, gym.spaces.Box) and space.is_bounded():
            return [np.zeros_like(space.low).clip(space.low, space.high), space.low, space.high]
        return [space.sample()]

    def search(self, target: int | None, until: int) -> list[Trial]:
        """Return whole episodes from one start, played until `steps` reaches `until`.

        Two thirds go to climbing the score of the requirement at `target`, and to succeeding
        sooner. The rest go to leaving that success near its end, by idling or going to and fro.
        """
        plain, spare = self.plain_actions(), (until - self.steps) // 3
        played = [self.play(repeat(action)) for action in plain[:3]]

        def nearness(trial: Trial) -> list[float]:
            return [0.0] if target is None else [row[target] for row in trial.grades]

        def promise(trial: Trial) -> tuple[bool, float, float]:
            if trial.succeeds:
                return True, -len(trial.actions), trial.earned
            return False, 0, max(nearness(trial))

        best = max(played, key=promise)
        while self.within(until - spare * best.succeeds):
            kept = int(np.argmax(nearness(best))) - int(self._rng.integers(4))
            kept = int(self._rng.integers(len(best.actions) + 1)) if best.succeeds else max(kept, 0)
            rest = self.at_random(int(self._rng.choice([1, 4, 16])))
            played.append(self.play(chain(best.actions[:kept], rest)))
            best = max(best, played[-1], key=promise)
        loops = [(first, then) for k, first in enumerate(plain) for then in plain[k:]]
        for back, loop in ((back, loop) for back in (2, 4, 1) for loop in loops):
            if not best.succeeds or not self.within(until):
                break
            played.append(self.play(chain(best.actions[:-back], cycle(loop))))
        return [trial for trial in played if trial.outcome]
