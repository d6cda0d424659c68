"""The one training loop: it evaluates and proves a learner's policies, and keeps the best."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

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
from reqward.train.history import History
from reqward.train.learner import Learner
from reqward.train.reintrainer.coach import Coach
from reqward.train.selection import Attempt, Selector
from reqward.train.settings import check_reward, check_settings
from reqward.wrappers.factory import base_env, task_env

_STAGES = 5  # of verification, in a run that uses its whole budget
_SHARE = 1 / 3  # of a proof's time limit, for which the gradient learner goes on trying


def learn(
    learner: Learner, selector: Selector, after: Callable[[dict[str, Any] | None], None]
) -> None:
    """Go on until the learner or the selector has finished. `after` takes each evaluation."""
    history, clock = selector.history, time.monotonic()
    for candidate in () if selector.finished else learner.candidates(history):
        point = selector.consider(candidate, learner.steps) if candidate else None
        if candidate and selector.latest:
            learner.learn_from(candidate.policy, selector.latest)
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
) -> Attempt:
    """Return the best policy that the gradient learner reaches from this one, which it may be.
    `proof` is what is known of that already."""
    deadline = time.monotonic() + timeout
    with Rollouts(prover.task) as rollouts:
        selector = Selector(prover, rollouts, History(), seconds=timeout / 4, proves=True)
        selector.begin_with(policy, proof := proof or selector.prove(policy))
        vacuous = any(answer.detail and answer.detail["vacuous"] for answer in proof.requirements)
        if proof.verdict == "proven" or vacuous:
            return Attempt(policy, proof, 0)
        learner = GradientLearner(
            prover, seed, None, deadline - time.monotonic(), (policy, rollouts)
        )
        learner.learn_from(policy, proof)
        curve = selector.history.curve
        learn(learner, selector, lambda _: progress(f"repairing, round {len(curve)}", 0, 0))
    best = selector.history.policy()
    return Attempt(best, selector.best_proof or selector.prove(best), len(curve))


def learns_through_plant(prover: Prover) -> bool:
    """Whether training descends on the plant's equations, and so needs no reward."""
    task = prover.task
    ours = task.reward.method in HIERARCHICAL and not task.reward.invariant
    ours &= task.train.leaves_the_choice
    return bool(ours and prover.closed_loop and prover.can_succeed)


def check_training(prover: Prover) -> None:
    """Raise what can be known against training without building a learner."""
    task = prover.task
    if not learns_through_plant(prover):
        check_reward(task)
        check_settings(task)
    if prover.properties:
        with task_env(task) as env:
            Coach(prover, env, 0)  # which fits each property to the network's sizes


def try_training(prover: Prover) -> None:
    """Raise what a run would, before it trains. Only Stable-Baselines3 can judge its options."""
    if prover.task.train.options:
        _learner(prover, 0, None, None).close()
    else:
        check_training(prover)


def _learner(
    prover: Prover, seed: int, steps: int | None, resumed: RunFolder | None, callback: Any = None
) -> Learner:
    """A run that Stable-Baselines3 has begun goes on with it."""
    task = prover.task
    check_training(prover)
    if learns_through_plant(prover) and not (resumed and resumed.checkpoint.exists()):
        if callback:
            cause = "this task learns through its plant, which calls no Stable-Baselines3 callback."
            raise task.error("train", cause, "Write train: {algorithm: ppo}.")
        return GradientLearner(prover, seed, steps or task.train.steps, _SHARE * task.timeout)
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
        callback: Any = None,
    ) -> None:
        self._prover, self._seed, self._progress = prover, seed, progress
        self.learner = _learner(prover, seed, steps, resumed, callback)

    def train(self, folder: RunFolder) -> tuple[Policy, Proof | None, dict[str, Any]]:
        """Train from the folder's checkpoint, if any. Return the best policy, its proof if one
        was tried, and the record."""
        learner, task, status = self.learner, self._prover.task, "training"
        history, events = learner.resume(folder), EventLog(folder.tensorboard)
        # The gradient learner has the plant's episodes anyway, and they are quicker.
        measured = replace(task, env=None) if isinstance(learner, GradientLearner) else task

        def after(point: dict[str, Any] | None) -> None:
            nonlocal status
            if point:
                figures = point["rates"] | {
                    k: point[k] for k in ("score", "env_return", "shaped_return")
                }
                events.write(
                    {f"eval/{key}": value for key, value in figures.items()}, learner.steps
                )
                status = f"training: S+T {point['rates']['S+T']:.2f}, score {point['score']:.2f}"
                status += f", {point['proof']}" if point["proof"] else ""
            learner.save(folder, history)
            self._progress(status, learner.steps, learner.budget)

        learner.report_to(lambda: self._progress(status, learner.steps, learner.budget), events)
        try:
            with closing(learner), Rollouts(measured) as rollouts:
                selector = Selector(self._prover, rollouts, history, learner.budget // _STAGES)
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
        return policy, selector.best_proof, self._record(history) | {"deployment": about}

    def _repair(self, policy: Policy, proof: Proof) -> Attempt:
        prover = self._prover
        return repair(prover, policy, prover.task.timeout, self._seed, self._progress, proof)

    def _record(self, history: History) -> dict[str, Any]:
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
