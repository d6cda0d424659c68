"""The stages of a run that need no run folder: check, evaluate and prove."""

from __future__ import annotations

import warnings
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gymnasium import spaces

from reqward.api.policies import load_policy
from reqward.check.diagnosis import Finding, diagnose
from reqward.check.opening import open_task, try_environment
from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.evaluate.fitting import fitted
from reqward.evaluate.layout import layout
from reqward.evaluate.rollout import Evaluation, Rollouts, evaluation_seeds
from reqward.evidence.certificate import write_certificate
from reqward.evidence.verdict import Proof
from reqward.explain.point import frame_names
from reqward.explain.settings import plot_format
from reqward.policy.file import Policy
from reqward.task.load import Source, load_task
from reqward.task.task import Task
from reqward.task.timing import unfinished_windows
from reqward.train.loop import learns_through_plant, try_training
from reqward.train.settings import check_reward
from reqward.verify.loop.prove import late_window
from reqward.wrappers.factory import base_env, completed, with_horizon
from reqward.wrappers.function import Act, Function, is_function

_LISTED = 60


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


def _inputs(task: Task, space: spaces.Space[Any]) -> list[str]:
    """Say which of a network's inputs is which, where the observation is not just that vector."""
    if task.plant or not (task.machine or isinstance(space, spaces.Dict | spaces.Tuple)):
        return []
    names = [f"{item} {name}" for item, name in enumerate(frame_names(task, layout(space)))]
    listed = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
    return [f"a network's inputs are{', for each stacked step,' * (task.stack > 1)} {listed}"]


def check_task(task: Source, *, env: str | None = None) -> Check:
    """Validate a task, try its reward in its environment, and compare its plant with that.

    It raises what `run_task` would, except for a task that only lacks an environment or a reward.
    """
    task, notes, findings = open_task(task, env), [], []
    if task.env or task.plant:
        missing, task = task.without_range(), completed(task)
        notes += _inputs(task, try_environment(task))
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


def _acting(policy: str | Path | Policy | Act, task: Task) -> Policy:
    """Return a policy that need only act in the task's environment, so it may be a function."""
    if not is_function(policy):
        return fitted(load_policy(policy), task)
    with closing(base_env(task)) as env:
        return Function(policy, task, env.observation_space, env.action_space)


def evaluate_policy(
    task: Source,
    policy: str | Path | Policy | Act,
    *,
    episodes: int = 100,
    seed: int = 0,
    env: str | None = None,
) -> Evaluation:
    """Score a policy, an ONNX file, a Stable-Baselines3 zip or a function, on seeded episodes."""
    if episodes < 1 or seed < 0:
        raise InputError("episodes must be at least 1, and the seed at least 0.")
    task = completed(open_task(task, env))
    loaded = _acting(policy, task)
    with Rollouts(task) as rollouts:
        played = rollouts.run(loaded, evaluation_seeds(seed, episodes))
    return replace(Evaluation.of(task, played), network_note=loaded.note)


def prove_policy(
    task: Source,
    policy: str | Path | Policy,
    *,
    timeout: float | None = None,
    certificate: str | Path | None = None,
    plot: str | Path | None = None,
) -> Proof:
    """Prove a task's requirements for a policy, from every start, or find a run that fails.

    `timeout` is in seconds and defaults to the task's. If the verdict is proven and
    `certificate` is a path, the certificate is written there. `plot` names a .png, .svg or .pdf
    file in which to draw the starts that are proven, falsified and open.
    """
    if plot:
        plot_format(plot)
    task = load_task(task)
    task = with_horizon(task) if task.plant else task
    prover = Prover(task)
    if task.plant and not prover.has_claim:
        raise task.error("specs", 'there is nothing to prove: "encourage" is only measured.')
    proof = prover.prove(loaded := fitted(load_policy(policy), task), timeout)
    if certificate and proof.certificate:
        write_certificate(certificate, proof.certificate)
    if plot and (starts := prover.mapped(loaded, proof).starts):
        from reqward.report.starts import plot_starts  # matplotlib is slow to import

        plot_starts(starts, plot)
    elif plot:
        warnings.warn(f"{plot} was not written: no range of starts was searched", stacklevel=2)
    return proof
