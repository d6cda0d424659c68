"""The stages of a run that need no run folder: check, evaluate and prove."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gymnasium import spaces

from reqward.api.policies import load_policy
from reqward.check.diagnosis import Finding, diagnose
from reqward.check.opening import open_task, try_environment
from reqward.check.proof import Prover
from reqward.check.search import EPISODES, SearchOptions, is_searchable, with_search
from reqward.errors import InputError
from reqward.evaluate.episode import Episode
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.layout import layout
from reqward.evaluate.replay import Replay, replay
from reqward.evaluate.rollout import Rollouts, evaluation_seeds
from reqward.evaluate.wiring import wired_to_task
from reqward.evidence.certificate import write_certificate
from reqward.evidence.confidence import episodes_needed
from reqward.evidence.verdict import Proof
from reqward.explain.point import frame_names
from reqward.explain.settings import plot_format
from reqward.policy.file import Policy
from reqward.progress import Progress, silent
from reqward.task.load import Source, load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.task.timing import unfinished_windows
from reqward.train.loop import learns_through_plant, try_training
from reqward.train.settings import check_reward
from reqward.verify.loop.prove import late_window
from reqward.wrappers.factory import base_env, completed, with_horizon
from reqward.wrappers.function import Act, FunctionPolicy, is_function

_MAX_LISTED = 60  # of a network's inputs, in a note
_EPISODES_PER_REPORT = 100  # of progress


@dataclass(frozen=True)
class Check:
    """The answer of `check`."""

    ok: bool  # false if the plant and the environment differ
    transitions: int  # on which they were compared
    mismatches: list[str]
    notes: list[str]
    warnings: list[Finding] = field(default_factory=list)  # about the reward
    trainable: bool = True  # false if `run` would refuse it for want of an environment or a reward

    def to_json(self) -> dict[str, Any]:
        """Return the object that `check --json` prints."""
        return asdict(self)


def _input_notes(task: Task, space: spaces.Space[Any]) -> list[str]:
    """Say which of a network's inputs is which, where the observation is not just that vector."""
    if task.plant or not (task.machine or isinstance(space, spaces.Dict | spaces.Tuple)):
        return []
    names = [f"{item} {name}" for item, name in enumerate(frame_names(task, layout(space)))]
    listed = ", ".join(names[:_MAX_LISTED]) + (", ..." if len(names) > _MAX_LISTED else "")
    stacked = ", for each stacked step," if task.stack > 1 else ""
    return [f"a network's inputs are{stacked} {listed}"]


def check_task(task: Source, *, env: str | None = None) -> Check:
    """Validate a task, try its reward in its environment, and compare its plant with that.

    It raises what `run_task` would, except for a task that only lacks an environment or a reward.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        env: A Gymnasium id, in place of the task's.

    Returns:
        The findings. It is `ok` unless the plant and the environment differ. Its `to_json()` is
        what `check --json` prints.

    Examples:
        >>> import reqward
        >>> reqward.check_task("cartpole").ok
        True
    """
    task, notes, findings = open_task(task, env), [], []
    if task.env or task.plant:
        missing, task = task.without_range(), completed(task)
        notes += _input_notes(task, try_environment(task))
        findings = diagnose(task)
        for name in missing:
            variable = task.variables[name]
            notes.append(
                f"{name} has no range; sampling gives [{variable.low:g}, {variable.high:g}]"
            )
    else:
        notes.append("the task names no environment, so its variables were not read; pass --env ID")
    prover = Prover(task)
    trainable = bool(task.env or task.plant)
    if not learns_through_plant(prover):
        try:
            check_reward(task)
        except InputError as error:  # it still serves to evaluate, prove and monitor
            notes.append(f"it cannot be trained on as it is: {error.cause} {error.fix}")
            trainable = False
    if trainable:
        try_training(prover)
    comparison = prover.comparison
    if task.env and task.plant and not task.plant.env_state:
        notes.append("with no env_state, the two were compared only where random actions lead")
    if prover.obstacle and not comparison.mismatches:
        notes.append(prover.obstacle)
    notes += [late_window(task, r) for r in unfinished_windows(task)]
    mismatches = comparison.mismatches
    return Check(not mismatches, comparison.transitions, mismatches, notes, findings, trainable)


def _policy_or_function(policy: str | Path | Policy | Act, task: Task) -> Policy:
    """Load a policy that will only be run, and so may be a plain function."""
    if not is_function(policy):
        return wired_to_task(load_policy(policy), task)
    with closing(base_env(task)) as env:
        return FunctionPolicy(policy, task, env.observation_space, env.action_space)


def evaluate_policy(
    task: Source,
    policy: str | Path | Policy | Act,
    *,
    episodes: int = 100,
    seed: int = 0,
    env: str | None = None,
    rate: float | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Measure a policy on seeded episodes, and bound its rate of success.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        policy: An ONNX file, a Stable-Baselines3 zip, what `load_policy` returned, or a function
            from an observation to an action.
        episodes: How many to run.
        seed: The seed from which the episodes' seeds are derived.
        env: A Gymnasium id, in place of the task's.
        rate: A share of all episodes that is to meet every `ensure` and the target. The result's
            `reached` then says whether it does, with 95% confidence, or is None if the sample
            cannot tell. Too few `episodes` to show the rate are refused.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.

    Returns:
        The statistics. Its `to_json()` is what `eval --json` prints.

    Examples:
        >>> import reqward
        >>> reqward.evaluate_policy("cartpole", lambda obs: [1.0], episodes=5).rates["S"]
        0.0
    """
    if episodes < 1 or seed < 0:
        raise InputError("episodes must be at least 1, and the seed at least 0.")
    if rate is not None and episodes < (needed := episodes_needed(rate)):
        raise InputError(
            f"{episodes:,} episodes cannot show a rate of {rate:.15g}, even if none fails.",
            f"That takes at least {needed:,}.",
        )
    task = completed(open_task(task, env))
    if rate is not None and all(r.kind == "encourage" for r in task.requirements):
        raise task.error("specs", 'no episode can fail: a rate needs an "ensure" or a target.')
    loaded = _policy_or_function(policy, task)
    seeds, played = evaluation_seeds(seed, episodes), list[Episode]()
    with Rollouts(task) as rollouts:
        for first in range(0, episodes, _EPISODES_PER_REPORT):
            if first:
                progress("evaluating", first, episodes)
            played += rollouts.run(loaded, seeds[first : first + _EPISODES_PER_REPORT])
    return replace(Evaluation.of(task, played, rate), network_note=loaded.note)


def replay_episode(
    task: Source,
    policy: str | Path | Policy | Act,
    seed: int,
    *,
    parameters: Mapping[str, float] | None = None,
    env: str | None = None,
) -> Replay:
    """Run the episode of one seed again.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        policy: An ONNX file, a Stable-Baselines3 zip, what `load_policy` returned, or a function
            from an observation to an action.
        seed: One of an evaluation's `failures`, or the `seed` of a counterexample.
        parameters: Values for the task's `randomize`, in place of those that the seed would draw.
        env: A Gymnasium id, in place of the task's.

    Returns:
        The episode, with each `broken` requirement and the step at which it fails. Its `to_json()`
        is what `replay --json` prints.

    Examples:
        >>> import reqward
        >>> replay = reqward.replay_episode("cartpole", lambda obs: [1.0], seed=0)
        >>> next(iter(replay.broken))
        'ensure abs(theta) <= 0.21'
    """
    if seed < 0:
        raise InputError("the seed must be at least 0.")
    task = with_horizon(open_task(task, env))
    return replay(task, _policy_or_function(policy, task), seed, parameters or {})


def prove_policy(
    task: Source,
    policy: str | Path | Policy,
    *,
    timeout: float | None = None,
    certificate: str | Path | None = None,
    plot: str | Path | None = None,
    episodes: int | None = None,
    seed: int = 0,
    env: str | None = None,
    progress: Progress = silent,
) -> Proof:
    """Prove a task's requirements for a policy, from every start, or find a run that fails.

    With no plant, the specs can only be falsified or unknown: the environment is searched for a
    failing episode.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        policy: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        timeout: Seconds; by default the task's.
        certificate: Where to write the proof, if the verdict is proven.
        plot: A .png, .svg or .pdf file for the starts that are proven, falsified and open.
        episodes: With no plant, the most to search; by default 3,000, or with a `timeout` as many
            as fit.
        seed: The seed of that search.
        env: A Gymnasium id, in place of the task's.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.

    Returns:
        The proof, whose `verdict` is "proven", "falsified" or "unknown". Its `to_json()` is what
        `prove --json` prints.

    Examples:
        >>> import reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> reqward.prove_policy("cartpole", policy, certificate="proof.json").verdict
        'proven'
    """
    if plot:
        plot_format(plot)
    if (episodes is not None and episodes < 1) or seed < 0:
        raise InputError("episodes must be at least 1, and the seed at least 0.")
    task = revise(load_task(task), env=env) if env else load_task(task)
    task = with_horizon(task) if task.plant else task
    prover = Prover(task)
    if task.plant and not prover.has_claim:
        raise task.error("specs", 'there is nothing to prove: "encourage" is only measured.')
    loaded, started = wired_to_task(load_policy(policy), task), time.monotonic()
    proof = prover.prove(loaded, timeout)
    if is_searchable(task):
        left = (timeout or task.timeout) - proof.seconds
        search = SearchOptions(episodes or (None if timeout else EPISODES), seed, progress)
        proof = with_search(task, loaded, proof, left, search)
        proof = replace(proof, seconds=time.monotonic() - started)
    if certificate and proof.certificate:
        write_certificate(certificate, proof.certificate)
    if plot and (starts := prover.mapped(loaded, proof).starts):
        from reqward.report.starts import plot_starts  # matplotlib is slow to import

        plot_starts(starts, plot)
    elif plot:
        warnings.warn(f"{plot} was not written: no range of starts was searched", stacklevel=2)
    return proof
