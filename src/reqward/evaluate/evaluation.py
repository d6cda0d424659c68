"""The statistics of a sample of episodes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

from reqward.evaluate.episode import ENDS, Episode, reported_margins
from reqward.evaluate.rollout import SIDE_BY_SIDE, environment_name
from reqward.evidence.confidence import lower_bound, upper_bound
from reqward.files import JsonObject
from reqward.task.task import Task


@dataclass(frozen=True)
class Evaluation:
    """The answer of `evaluate_policy`.

    The bounds are one-sided Clopper-Pearson bounds at 95%. They hold only if neither the episodes
    nor the policy were picked by their outcome.

    Attributes:
        environment: The id of the environment, or "the plant".
        episodes: How many were run.
        rates: "S" is the share of episodes that are safe, and "S+T" of those that also meet the
            target. "S+T+C" weights each of the latter by its comfort.
        score: The mean of the episodes' scores.
        env_return: The mean return of the environment's own reward.
        shaped_return: The mean return of the task's reward.
        requirements: Each requirement's mean result, by its text.
        confidence: The lower bounds on "S" and "S+T".
        bounds: The lower bound on the rate of each requirement that an episode can fail.
        margins: Each requirement's least margin over the episodes, or None if that is infinite.
        ends: How many episodes ended in each way.
        failures: The seeds of the episodes that "S+T" does not count, for `replay_episode`.
        network_note: How a user's file was read, if that needs saying.
        rate: The rate that "S+T" was asked to reach, if any.
        reached: Whether it does, or None if the bounds lie on both sides of `rate`.
    """

    environment: str
    episodes: int
    rates: dict[str, float]
    score: float
    env_return: float
    shaped_return: float
    requirements: dict[str, float]
    confidence: dict[str, float]
    bounds: dict[str, float]
    margins: dict[str, float | None]
    ends: dict[str, int]
    failures: list[int]
    network_note: str = ""
    rate: float | None = None
    reached: bool | None = None

    @staticmethod
    def of(task: Task, episodes: Sequence[Episode], rate: float | None = None) -> Evaluation:
        outcomes = [episode.outcome for episode in episodes if episode.outcome]
        sample = [episode.outcome for episode in _independent(episodes) if episode.outcome]
        met, count = sum(o.safe and o.target for o in sample), len(sample)
        least = map(min, zip(*(episode.margins for episode in episodes), strict=True))
        evaluation = Evaluation(
            environment=environment_name(task),
            episodes=len(outcomes),
            rates={
                "S": fmean(o.safe for o in outcomes),
                "S+T": fmean(o.safe and o.target for o in outcomes),
                "S+T+C": fmean((o.safe and o.target) * o.comfort for o in outcomes),
            },
            score=fmean(o.score for o in outcomes),
            env_return=fmean(episode.env_return for episode in episodes),
            shaped_return=fmean(episode.shaped_return for episode in episodes),
            requirements={
                text: fmean(o.requirements[text] for o in outcomes)
                for text in outcomes[0].requirements
            },
            confidence={
                "S": lower_bound(sum(o.safe for o in sample), count),
                "S+T": lower_bound(met, count),
            },
            bounds={
                r.text: lower_bound(sum(bool(o.requirements[r.text]) for o in sample), count)
                for r in task.requirements
                if r.kind != "encourage"
            },
            margins=reported_margins(task.requirements, least),
            ends={end: sum(episode.end == end for episode in episodes) for end in ENDS},
            failures=[e.seed for e in episodes if e.failed and e.seed is not None],
            rate=rate,
        )
        if rate is not None and evaluation.confidence["S+T"] >= rate:
            return replace(evaluation, reached=True)
        if rate is not None and upper_bound(met, count) < rate:
            return replace(evaluation, reached=False)
        return evaluation

    def to_json(self) -> JsonObject:
        """Return the object that `eval --json` prints."""
        left_out = ("rate", "reached") if self.rate is None else ()
        return {k: v for k, v in asdict(self).items() if v != "" and k not in left_out}


def _independent(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Return the episodes that a confidence bound may count as independent.

    If an environment seeds itself once and ignores the seed of `reset`, the copies that run side by
    side all play the same episode. Then only one of each batch counts.
    """
    fingerprints = [(episode.env_return, episode.margins, episode.end) for episode in episodes]
    groups = [
        {*fingerprints[first : first + SIDE_BY_SIDE]}
        for first in range(0, len(fingerprints), SIDE_BY_SIDE)
    ]
    if (
        len(fingerprints) < 2 * SIDE_BY_SIDE
        or len({*fingerprints}) == 1
        or max(map(len, groups)) > 1
    ):
        return episodes
    warnings.warn(
        "the environment's copies repeat each other's episodes, so the bounds count one in "
        f"{SIDE_BY_SIDE} and no seed replays. Have reset call super().reset(seed=seed), and draw "
        "from self.np_random",
        stacklevel=1,
    )
    return episodes[::SIDE_BY_SIDE]
