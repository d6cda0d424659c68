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
from reqward.evaluate.search.draws import GUESS, MOST_NUMBERS, RecordingGenerator, draws
from reqward.evaluate.search.guide import EpisodePlan, Guide
from reqward.evaluate.search.objectives import closeness, with_single_claims
from reqward.evaluate.search.pool import SeedPool
from reqward.evidence.verdict import Effort
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.task.task import Task
from reqward.wrappers.factory import task_env
from reqward.wrappers.randomize import FIXED, drawn_ranges

_PILOT = 20  # unguided episodes, before any model
_GROWTH_BY_DRAWS, _GROWTH_BY_RESETS = (
    4000,
    1500,
)  # seeds that a pool gains in a round, without and with resets
_WITHOUT_RESETS = 150  # episodes for which seeds are described by their draws alone
# the log-evidence, in nats, by which first observations must beat draws to be worth their resets
_DRAWS_BONUS = 5.0
_GROWING = 0.03  # the share of the time limit for which a pool may grow in one round
_UNREPEATED = 5  # failures that do not replay, after which the search gives up
_UNSEEDED = (
    "the environment does not follow its seed: the counterexample did fail, but its seed will give "
    "another episode each time"
)


@dataclass(frozen=True)
class SearchResult:
    """The search's result: a replayed failure, if it found one."""

    failure: Replay | None
    effort: Effort
    unrepeated: int  # episodes that failed, and did not when they were replayed


class _OutOfTimeError(Exception):
    pass


def falsify(
    task: Task, policy: Policy, episodes: int | None, seconds: float, seed: int, progress: Progress
) -> SearchResult:
    """Play episodes until a failure replays, or the `episodes` or the `seconds` are spent.

    The task must have a horizon.
    """
    with Rollouts(with_single_claims(unshaped(task))) as rollouts:
        search, failure = _Falsifier(task, policy, rollouts, seconds, seed), None
        with suppress(_OutOfTimeError):
            failure = search.run(episodes, progress)
    return SearchResult(
        failure, Effort(search.episodes, search.resets, search.steps), search.unrepeated
    )


class _Falsifier:
    def __init__(
        self, task: Task, policy: Policy, rollouts: Rollouts, seconds: float, seed: int
    ) -> None:
        self._task, self._policy, self._rollouts = task, policy, rollouts
        self._seconds, self._started = seconds, time.monotonic()
        self._guide = Guide(drawn_ranges(task), np.random.default_rng([seed, 2]))
        self._reference = self._guide.unguided(1)[0]  # its parameters are used to describe seeds
        self._broken_starts: list[EpisodePlan] = []  # unsafe starts met while describing seeds
        self.episodes = self.resets = self.steps = self.unrepeated = 0

    def run(self, budget: int | None, progress: Progress) -> Replay | None:
        most = budget or sys.maxsize
        for plans in self._rounds():
            while plans and self.episodes < most and self.unrepeated < _UNREPEATED:
                count = min(self._side_by_side, most - self.episodes)
                if failure := self._play(plans[:count]):
                    return failure
                del plans[:count]
                if budget:
                    progress("episodes of the search", self.episodes, budget)
                else:
                    progress("seconds of the search", int(self._elapsed), math.ceil(self._seconds))
            if self.episodes >= most or self.unrepeated >= _UNREPEATED:
                break
        return None

    def _rounds(self) -> Iterator[list[EpisodePlan]]:
        """Yield each round's episodes: random ones first, then those that the models propose."""
        yield self._guide.unguided(_PILOT)
        drawn, observed = self._draw_pools(), SeedPool(self._first_states, _GROWTH_BY_RESETS)
        seconds = _GROWING * self._seconds
        while drawn and self.episodes < _WITHOUT_RESETS:
            yield self._guide.next_round(drawn, seconds)
        pools = [*(drawn or [SeedPool(partial(draws, GUESS), _GROWTH_BY_DRAWS)]), observed]
        while True:
            plans = self._guide.next_round(pools, seconds)
            broken, self._broken_starts = self._broken_starts, []
            yield broken + plans

    @property
    def _side_by_side(self) -> int:
        """How many episodes to play at once.

        It grows from 1, in case episodes are slow. It is 1 again once a failure has not replayed,
        since copies of an environment that share a generator disturb each other's episodes.
        """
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

    def _play(self, plans: Sequence[EpisodePlan]) -> Replay | None:
        """Learn from the episodes, and return the first failure that a new environment repeats."""
        seeds, options = [plan.seed for plan in plans], [*map(_options, plans)]
        played = self._rollouts.run(self._policy, seeds, len(seeds), options, self._check_time)
        self._count([len(episode.actions) for episode in played])
        for plan, episode in zip(plans, played, strict=True):
            if not episode.failed:
                self._guide.learn(plan, closeness(self._rollouts.task, episode))
                continue
            again = replay(self._task, self._policy, *plan)
            self._count([again.steps])
            if again.broken:
                if not np.allclose(again.observations[0], np.nan_to_num(episode.observations[0])):
                    warnings.warn(_UNSEEDED, stacklevel=1)
                return again
            self.unrepeated += 1
        return None

    def _draw_pools(self) -> list[SeedPool]:
        """Return the pools that describe a seed by its draws: up to the reset, and in the episode.

        One episode on a separate environment records which calls of the generator are made.
        """
        recorder, counts = RecordingGenerator(self._reference.seed), list[int]()

        def note() -> None:
            counts.append(len(recorder.calls))
            self._check_time()

        with Rollouts(self._rollouts.task, [env := task_env(self._rollouts.task)]) as probe:
            env.reset(seed=self._reference.seed)  # which seeds whatever else it draws from
            self.resets += 1
            env.unwrapped.np_random = recorder
            probe.run(self._policy, [None], options=_options(self._reference), on_state=note)
        self._count([len(counts) - 1])
        kinds = [
            recorder.calls[:count] for count in dict.fromkeys([counts[0], counts[-1]]) if count
        ]
        return [SeedPool(partial(draws, calls), _GROWTH_BY_DRAWS, _DRAWS_BONUS) for calls in kinds]

    def _first_states(self, seeds: Sequence[int]) -> Array:
        """Return each seed's first observation and variables, as (seed, number).

        Where those are too many, as in an image, neighbours are summed.
        """
        env, monitor, rows = self._rollouts.envs[0], self._rollouts.monitors[0], []
        for seed in seeds:
            self._check_time()
            self.resets += 1
            obs, _ = env.reset(seed=seed, options=_options(self._reference))
            if monitor.decided and not monitor.outcome().safe:
                self._broken_starts.append(EpisodePlan(seed, self._reference.parameters))
            rows.append(np.append(obs, monitor.values))
        firsts = np.linspace(0, size := len(rows[0]), min(size, MOST_NUMBERS), False, dtype=int)
        return np.asarray(np.add.reduceat(np.array(rows, float), firsts, axis=1))


def _options(plan: EpisodePlan) -> Options:
    return {FIXED: plan.parameters} if plan.parameters else None
