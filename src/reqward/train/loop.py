"""The one training loop: it evaluates and proves a learner's policies, and keeps the best."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from reqward.check.proof import Prover
from reqward.deploy.folder import deployment
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.symbolic.executive import ExecutiveError
from reqward.task.schema import HIERARCHICAL
from reqward.train.events import EventLog
from reqward.train.gradient.learner import GradientLearner
from reqward.train.history import CurvePoint, History
from reqward.train.learner import Learner
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.selection import RepairResult, Selector
from reqward.train.settings import check_reward, check_settings
from reqward.wrappers.factory import base_env, task_env

_PROOFS_PER_RUN = 5  # about so many, in a run that uses its whole budget
_GRADIENT_TIME_SHARE = 1 / 3  # of the task's time limit, after which the gradient learner gives up
_REPAIR_PROOF_SHARE = 1 / 4  # of a repair's time limit: the most for any one of its proofs


class TrainingResult(NamedTuple):
    policy: Policy  # the best
    proof: Proof | None  # its proof, if one was tried
    record: dict[str, Any]  # for training.json


def learn(learner: Learner, selector: Selector, after: Callable[[CurvePoint | None], None]) -> None:
    """Train, evaluate, prove and feed the proof back, until the learner or the selector has
    finished. `after` is called with each evaluation, and with None where a checkpoint is due."""
    history, clock = selector.history, time.monotonic()
    for candidate in () if selector.finished else learner.candidates(history):
        point = selector.consider(candidate, learner.steps) if candidate else None
        if candidate and selector.latest_proof:
            learner.learn_from(candidate.policy, selector.latest_proof)
        history.seconds, clock = history.seconds + time.monotonic() - clock, time.monotonic()
        after(point)
        if selector.finished:
            break
    history.seconds += time.monotonic() - clock


def repair(
    prover: Prover,
    policy: Policy,
    timeout: float,
    seed: int,
    progress: Progress,
    proof: Proof | None = None,
) -> RepairResult:
    """Return the best policy that the gradient learner reaches from `policy`, or that policy
    itself if none is better. `proof` is its proof, if one has been tried."""
    deadline = time.monotonic() + timeout
    with Rollouts(prover.task) as rollouts:
        seconds = timeout * _REPAIR_PROOF_SHARE
        selector = Selector(prover, rollouts, History(), seconds=seconds, proves=True)
        selector.begin_with(policy, proof := proof or selector.prove(policy))
        vacuous = any(answer.detail and answer.detail["vacuous"] for answer in proof.requirements)
        if proof.verdict == "proven" or vacuous:
            return RepairResult(policy, proof, 0)
        learner = GradientLearner(
            prover, seed, None, deadline - time.monotonic(), (policy, rollouts)
        )
        learner.learn_from(policy, proof)
        curve = selector.history.curve
        learn(learner, selector, lambda _: progress(f"repairing, round {len(curve)}", 0, 0))
    best = selector.history.policy()
    return RepairResult(best, selector.best_proof or selector.prove(best), len(curve))


def learns_through_plant(prover: Prover) -> bool:
    """Whether training descends on the plant's equations, and so needs no reward."""
    task = prover.task
    hierarchical = task.reward.method in HIERARCHICAL and not task.reward.invariant
    allowed = hierarchical and task.train.leaves_the_choice
    return bool(allowed and prover.closed_loop and prover.can_succeed)


def check_training(prover: Prover) -> None:
    """Raise every error in the task's training settings that shows without a learner."""
    task = prover.task
    if not learns_through_plant(prover):
        check_reward(task)
        check_settings(task)
    if prover.properties:
        with task_env(task) as env:
            Feedback(prover, env, 0)  # which fits each property to the network's sizes


def try_training(prover: Prover) -> None:
    """Raise what a run would raise before it trains. Checking `options` takes a real model."""
    if prover.task.train.options:
        _learner(prover, 0, None, None).close()
    else:
        check_training(prover)


def _learner(
    prover: Prover, seed: int, steps: int | None, resumed: RunFolder | None, callback: object = None
) -> Learner:
    """Choose the task's learner. A run that Stable-Baselines3 has begun resumes with it."""
    task = prover.task
    check_training(prover)
    if learns_through_plant(prover) and not (resumed and resumed.checkpoint.exists()):
        if callback:
            cause = "this task learns through its plant, which calls no Stable-Baselines3 callback."
            raise task.error("train", cause, "Write train: {algorithm: ppo}.")
        seconds = _GRADIENT_TIME_SHARE * task.timeout
        return GradientLearner(prover, seed, steps or task.train.steps, seconds)
    from reqward.train.sb3.learner import Sb3Learner  # torch is slow to import

    return Sb3Learner(prover, seed, steps, callback)


class Trainer:
    """Building one checks the task's `train` section; nothing is written until `train`."""

    def __init__(
        self,
        prover: Prover,
        seed: int,
        steps: int | None,
        progress: Progress,
        resumed: RunFolder | None = None,
        callback: object = None,
    ) -> None:
        self._prover, self._seed, self._progress = prover, seed, progress
        self.learner = _learner(prover, seed, steps, resumed, callback)

    def train(self, folder: RunFolder) -> TrainingResult:
        """Train, from the folder's checkpoint if it has one."""
        learner, task, status = self.learner, self._prover.task, "training"
        history, events = learner.resume(folder), EventLog(folder.tensorboard)
        # The gradient learner's policies are evaluated on the plant, which is quicker.
        measured = replace(task, env=None) if isinstance(learner, GradientLearner) else task

        def after(point: CurvePoint | None) -> None:
            nonlocal status
            if point:
                events.write(_figures(point), learner.steps)
                status = f"training: S+T {point['rates']['S+T']:.2f}, score {point['score']:.2f}"
                status += f", {point['proof']}" if point["proof"] else ""
            learner.save(folder, history)
            self._progress(status, learner.steps, learner.budget)

        learner.report_to(lambda: self._progress(status, learner.steps, learner.budget), events)
        try:
            with closing(learner), Rollouts(measured) as rollouts:
                spacing = learner.budget // _PROOFS_PER_RUN
                selector = Selector(self._prover, rollouts, history, spacing)
                learn(learner, selector, after)
                if not isinstance(learner, GradientLearner):  # which is the repair itself
                    started = time.monotonic()
                    selector.conclude(self._repair)
                    history.seconds += time.monotonic() - started
                    learner.save(folder, history)
        except ExecutiveError as error:
            learner.save(folder, history)
            error.fix = (
                f"{error.fix} The run is saved at step {learner.steps:,}, and will resume.".strip()
            )
            raise
        with closing(base_env(task)) as env:
            about = deployment(task, policy := history.policy(), env)
        record = self._record(history) | {"deployment": about}
        return TrainingResult(policy, selector.best_proof, record)

    def _repair(self, policy: Policy, proof: Proof) -> RepairResult:
        prover = self._prover
        return repair(prover, policy, prover.task.timeout, self._seed, self._progress, proof)

    def _record(self, history: History) -> dict[str, object]:
        learner = self.learner
        return {
            "algorithm": learner.name,
            "budget": learner.budget,
            "steps": learner.steps,
            "best_step": history.best_step,
            "seconds": history.seconds,
            "repair": history.repair,
            "curve": history.curve,
            **learner.record(),
        }


def _figures(point: CurvePoint) -> dict[str, float]:
    """Return an evaluation's figures, by their tags in TensorBoard."""
    figures = point["rates"] | {
        "score": point["score"],
        "env_return": point["env_return"],
        "shaped_return": point["shaped_return"],
    }
    return {f"eval/{name}": value for name, value in figures.items()}
