"""Searches an environment's seeds and randomised parameters for an episode that fails."""

from __future__ import annotations

import math
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from reqward.evaluate.replay import Replay, replay, unshaped
from reqward.evaluate.rollout import Options, Rollouts
from reqward.evaluate.search.draws import GUESS, MOST_NUMBERS, Recorder, draws
from reqward.evaluate.search.guide import Guide, Trial
from reqward.evaluate.search.pool import Pool
from reqward.evaluate.search.signals import reading, with_single_claims
from reqward.evidence.verdict import Effort
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.task.task import Task
from reqward.wrappers.factory import task_env
from reqward.wrappers.randomize import FIXED, drawn_ranges

_PILOT = 20  # unguided episodes, before any model
_DRAWN, _RESET = 4000, 1500  # seeds that a pool gains in a round, without and with resets
_WITHOUT_RESETS = 150  # episodes for which seeds are described by their draws alone
_CHEAP = 5.0  # nats by which first observations must explain more, to be worth their resets
_GROWING = 0.03  # the share of the time limit for which a pool may grow in one round
_UNREPEATED = 5  # failures that do not replay, after which the search gives up
_UNSEEDED = (
    "the environment does not follow its seed: the counterexample did fail, but its seed will give "
    "another episode each time"
)


@dataclass(frozen=True)
class Finding:
    failure: Replay | None
    effort: Effort
    unrepeated: int  # episodes that failed, and did not when they were replayed


class _OutOfTimeError(Exception):
    pass


def falsify(
    task: Task, policy: Policy, episodes: int | None, seconds: float, seed: int, progress: Progress
) -> Finding:
    """Play until a failure has been replayed, or the episodes or the seconds are spent. The task
    has a horizon."""
    with Rollouts(with_single_claims(unshaped(task))) as rollouts:
        search, failure = _Search(task, policy, rollouts, seconds, seed), None
        with suppress(_OutOfTimeError):
            failure = search.run(episodes, progress)
    return Finding(failure, Effort(search.episodes, search.resets, search.steps), search.unrepeated)


class _Search:
    def __init__(
        self, task: Task, policy: Policy, rollouts: Rollouts, seconds: float, seed: int
    ) -> None:
        self._task, self._policy, self._rollouts = task, policy, rollouts
        self._seconds, self._started = seconds, time.monotonic()
        self._guide = Guide(drawn_ranges(task), np.random.default_rng([seed, 2]))
        self._usual = self._guide.unguided(1)[0]  # under whose parameters seeds are described
        self._broken_starts: list[Trial] = []  # that were seen while seeds were described
        self.episodes = self.resets = self.steps = self.unrepeated = 0

    def run(self, budget: int | None, progress: Progress) -> Replay | None:
        most = budget or sys.maxsize
        for trials in self._rounds():
            while trials and self.episodes < most and self.unrepeated < _UNREPEATED:
                count = min(self._side_by_side, most - self.episodes)
                if failure := self._play(trials[:count]):
                    return failure
                del trials[:count]
                if budget:
                    progress("episodes of the search", self.episodes, budget)
                else:
                    progress("seconds of the search", int(self._elapsed), math.ceil(self._seconds))
            if self.episodes >= most or self.unrepeated >= _UNREPEATED:
                break
        return None

    def _rounds(self) -> Iterator[list[Trial]]:
        yield self._guide.unguided(_PILOT)
        drawn, observed = self._drawn(), Pool(self._starts, _RESET)
        seconds = _GROWING * self._seconds
        while drawn and self.episodes < _WITHOUT_RESETS:
            yield self._guide.next_round(drawn, seconds)
        pools = [*(drawn or [Pool(partial(draws, GUESS), _DRAWN)]), observed]
        while True:
            trials = self._guide.next_round(pools, seconds)
            broken, self._broken_starts = self._broken_starts, []
            yield broken + trials

    @property
    def _side_by_side(self) -> int:
        """One at first, in case episodes are slow; and once a failure has not replayed, since
        copies of an environment that share a generator disturb each other's episodes."""
        return 1 if self.unrepeated else min(max(self.episodes, 1), len(self._rollouts.envs))

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _check_time(self) -> None:
        if self._elapsed > self._seconds:
            raise _OutOfTimeError

    def _count(self, steps: Sequence[int]) -> None:
        """Count finished episodes of these lengths."""
        self.episodes += len(steps)
        self.resets += len(steps)
        self.steps += sum(steps)

    def _play(self, trials: Sequence[Trial]) -> Replay | None:
        """Learn from the episodes, and return the first failure that a new environment repeats."""
        seeds, options = [trial.seed for trial in trials], [*map(_options, trials)]
        played = self._rollouts.run(self._policy, seeds, len(seeds), options, self._check_time)
        self._count([len(episode.actions) for episode in played])
        for trial, episode in zip(trials, played, strict=True):
            if not episode.failed:
                self._guide.learn(trial, reading(self._rollouts.task, episode))
                continue
            again = replay(self._task, self._policy, *trial)
            self._count([again.steps])
            if again.broken:
                if not np.allclose(again.observations[0], np.nan_to_num(episode.observations[0])):
                    warnings.warn(_UNSEEDED, stacklevel=1)
                return again
            self.unrepeated += 1
        return None

    def _drawn(self) -> list[Pool]:
        """Return pools that describe a seed by what a reset draws from it, and by that and what the
        first steps draw. One episode on an environment of its own shows what is drawn."""
        recorder, counts = Recorder(self._usual.seed), list[int]()

        def note() -> None:
            counts.append(len(recorder.calls))
            self._check_time()

        with Rollouts(self._rollouts.task, [env := task_env(self._rollouts.task)]) as probe:
            env.reset(seed=self._usual.seed)  # which seeds whatever else it draws from
            self.resets += 1
            env.unwrapped.np_random = recorder
            probe.run(self._policy, [None], options=_options(self._usual), on_state=note)
        self._count([len(counts) - 1])
        kinds = [
            recorder.calls[:count] for count in dict.fromkeys([counts[0], counts[-1]]) if count
        ]
        return [Pool(partial(draws, calls), _DRAWN, _CHEAP) for calls in kinds]

    def _starts(self, seeds: Sequence[int]) -> Array:
        """Return each seed's first observation and variables. Neighbours are summed where those
        are too many, as in an image."""
        env, monitor, rows = self._rollouts.envs[0], self._rollouts.monitors[0], []
        for seed in seeds:
            self._check_time()
            self.resets += 1
            obs, _ = env.reset(seed=seed, options=_options(self._usual))
            if monitor.decided and not monitor.outcome().safe:
                self._broken_starts.append(Trial(seed, self._usual.parameters))
            rows.append(np.append(obs, monitor.values))
        firsts = np.linspace(0, size := len(rows[0]), min(size, MOST_NUMBERS), False, dtype=int)
        return np.asarray(np.add.reduceat(np.array(rows, float), firsts, axis=1))


def _options(trial: Trial) -> Options:
    return {FIXED: trial.parameters} if trial.parameters else None
