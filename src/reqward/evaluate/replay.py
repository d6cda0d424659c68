"""Runs one episode again from its seed and parameters, on an environment that is made for it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from reqward.evaluate.episode import End, Episode, reported_margins
from reqward.evaluate.rollout import Rollouts, environment_name
from reqward.evidence.verdict import Rows, Trace
from reqward.files import JsonObject
from reqward.policy.file import Policy
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.wrappers.factory import completed, task_env
from reqward.wrappers.randomize import FIXED, check_fixed


@dataclass(frozen=True)
class Replay:
    """The answer of `replay_episode`.

    Attributes:
        environment: The id of the environment, or "the plant".
        seed: That of the episode's reset.
        parameters: The values of `randomize`, whether given or drawn.
        end: How the episode ended.
        steps: Its length.
        broken: The step at which each failed requirement fails, by its text, the earliest first.
        requirements: Each requirement's result.
        margins: Each requirement's margin, or None if that is infinite.
        observations: A flat row for each state, and so one more than `actions` has.
        actions: A flat row for each step.
        variables: Each variable's value in each state.
    """

    environment: str
    seed: int
    parameters: dict[str, float]
    end: End
    steps: int
    broken: dict[str, int]
    requirements: dict[str, float]
    margins: dict[str, float | None]
    observations: Rows
    actions: Rows
    variables: dict[str, list[float]]

    def to_json(self) -> JsonObject:
        """Return the object that `replay --json` prints."""
        return asdict(self)

    def counterexample(self, period: float | None) -> Trace:
        """Return the episode up to its first failure."""
        spec, step = next(iter(self.broken.items()))
        return Trace(
            spec=spec,
            step=step,
            time=round(step * (period or 1), 12),
            states=self.observations[: step + 1],
            actions=self.actions[:step],
            variables={name: values[: step + 1] for name, values in self.variables.items()},
            parameters=self.parameters or None,
            noise=None,
            sensor_noise=None,
            replayed_on=self.environment,
            seed=self.seed,
        )


def unshaped(task: Task) -> Task:
    """Return the task with the environment's own reward, so that its variables need no ranges."""
    if task.plant:  # there the reward decides whether episodes run on the plant
        return completed(task)
    return replace(task, reward=task.reward.model_copy(update={"method": "env"}))


def replay(task: Task, policy: Policy, seed: int, parameters: Mapping[str, float]) -> Replay:
    """Run the episode of this seed, which also draws those `parameters` that are not given."""
    check_fixed(task := unshaped(task), parameters)
    options = {FIXED: parameters} if parameters else None
    with Rollouts(task, [env := task_env(task)]) as rollouts:
        [episode] = rollouts.run(policy, [seed], 1, options)
        drawn = env.get_wrapper_attr("randomized") if task.randomize else {}
    assert episode.outcome
    results = episode.outcome.requirements
    # At one step, a violation comes before the target that it leaves unmet.
    failures = sorted(
        (_failing_step(r, position, episode), r.is_target, r.text)
        for position, r in enumerate(task.requirements)
        if r.kind != "encourage" and not results[r.text]
    )
    variables = np.nan_to_num(episode.values).T.tolist()
    return Replay(
        environment=environment_name(task),
        seed=seed,
        parameters=drawn,
        end=episode.end,
        steps=episode.outcome.steps,
        broken={text: step for step, _, text in failures},
        requirements=results,
        margins=reported_margins(task.requirements, episode.margins),
        observations=np.nan_to_num(np.array(episode.observations, float)).tolist(),
        actions=[np.ravel(action).tolist() for action in episode.actions],
        variables=dict(zip(rollouts.monitors[0].names, variables, strict=True)),
    )


def _failing_step(requirement: Requirement, position: int, episode: Episode) -> int:
    """Return the first step at which a requirement that the episode fails is due and not met."""
    last = len(episode.truths) - 1
    if requirement.deadline is None:
        return last
    if requirement.kind == "achieve":
        return min(math.floor(requirement.deadline), last)
    due = range(math.ceil(requirement.deadline), last)
    return next((step for step in due if not episode.truths[step][position]), last)
