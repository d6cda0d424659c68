"""The one training loop: a single `learn` call, with evaluation, proof, feedback and checkpoints
inside, and a repair after it."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from reqward import files
from reqward.check.proof import Prover
from reqward.deploy.folder import deployment
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.symbolic.env import symbolic
from reqward.symbolic.executive import ExecutiveError
from reqward.train.events import EventLog
from reqward.train.reintrainer.coach import Coach
from reqward.train.repair.search import repair
from reqward.train.sb3 import checkpoint, maskable
from reqward.train.sb3.algorithm import build, default_steps, on_policy
from reqward.train.sb3.coached import trace_back
from reqward.train.sb3.export import to_policy
from reqward.train.sb3.steering import Steering
from reqward.train.selection import History, Selector
from reqward.train.tensors import one_thread
from reqward.wrappers.factory import base_env, task_env

_CHECKPOINT_SECONDS = 60
_STAGES = 5  # of verification, in a run that uses its whole budget


class Trainer(BaseCallback):
    """Building one checks the task's `train` section; nothing is written until `train`."""

    def __init__(self, prover: Prover, seed: int, steps: int | None, progress: Progress) -> None:
        super().__init__()
        self._prover, self._seed, self._progress = prover, seed, progress
        self.budget = steps or default_steps(prover.task)
        self._base = base_env(prover.task)
        with task_env(prover.task, base=self._base) as env:
            self._coach = coach = Coach(prover, env, seed)
            self._world = symbolic(env)
        settings, self._bounds = prover.task.train, None
        if settings.algorithm == maskable.NAME:
            self.model = maskable.build_maskable(prover.task, seed, coach)
        elif self._world:
            cause = f"{settings.algorithm} would choose actions that this world forbids."
            raise prover.task.error("train", cause, f"Write train: {{algorithm: {maskable.NAME}}}.")
        else:
            self.model, self._bounds = build(prover.task, seed, coach)
        steers = prover.properties and settings.repair and not settings.plain
        self._steering = Steering(self.model, self._bounds, seed) if steers else None
        usual = 10_000 if on_policy(prover.task) else 2_000
        usual = max(min(usual, self.budget // 4), self.budget // 50, 1)
        self._interval = settings.evaluate_every or usual
        self._status = "training"

    def train(self, folder: RunFolder) -> tuple[Policy, Proof | None, dict[str, Any]]:
        """Train from the folder's checkpoint, if any. Return the best policy, its proof if one
        was tried, and the record."""
        model, history = self.model, History()
        if self._world:
            if folder.vocabulary.exists():
                self._world.vocabulary.require_file(folder.vocabulary)
            files.write(folder.vocabulary, self._world.vocabulary.text())
        if folder.checkpoint.exists():
            saved = checkpoint.restore(folder.checkpoint, model)
            if "lessons" in saved:
                self._coach.restore(saved.pop("lessons"))
            history = History(**saved)
            model.set_random_seed(self._seed + model.num_timesteps)
            self._steer()
        model.set_logger(Logger(None, [EventLog(folder.tensorboard)]))
        self._folder, self._history = folder, history
        self._clock = self._saved = time.monotonic()
        try:
            with one_thread(), Rollouts(self._prover.task) as rollouts:
                self._selector = Selector(self._prover, rollouts, history, self.budget // _STAGES)
                if (left := self.budget - model.num_timesteps) > 0 and not self._selector.finished:
                    model.learn(left, self, reset_num_timesteps=False)
                if not history.curve or (self._since_evaluation() and not self._selector.finished):
                    self._evaluate()
                self._conclude()
        except ExecutiveError as error:
            self._save()
            error.fix += f" The run is saved at step {model.num_timesteps:,}, and will resume."
            error.fix = error.fix.strip()
            raise
        except ValueError as error:  # torch refuses a distribution whose parameters are NaN
            if not str(error).startswith("Expected parameter"):
                raise
            fix = "Lower the learning rate, and check that observations and rewards are finite."
            raise self._prover.task.error("train", "training has diverged.", fix) from None
        finally:
            model.logger.close()
            model.get_env().close()  # type: ignore[union-attr]
        policy, record = history.policy(), self._record()
        record["deployment"] = deployment(self._prover.task, policy, self._base)
        return policy, self._selector.best_proof, record

    def _record(self) -> dict[str, Any]:
        history, lessons = self._history, self._coach.lessons
        return {
            "algorithm": self._prover.task.train.algorithm,
            "budget": self.budget,
            "steps": self.model.num_timesteps,
            "best_step": history.best_step,
            "seconds": history.seconds,
            "violations": lessons.violations,
            "fed_back": lessons.fed_back,
            "measures": lessons.measures,
            "repair": history.repair,
            "curve": history.curve,
            **getattr(self.model, "counts", {}),
        }

    def _conclude(self) -> None:
        prover = self._prover
        self._selector.conclude(
            lambda policy, proof: repair(
                prover, policy, prover.task.timeout, self._seed, self._progress, proof
            )
        )
        self._save()

    def _since_evaluation(self) -> int:
        curve = self._history.curve
        return self.model.num_timesteps - (int(curve[-1]["step"]) if curve else 0)

    def _on_rollout_start(self) -> None:
        """This, not the rollout's end, is the moment just after an update."""
        if self._since_evaluation() >= self._interval:
            self._evaluate()
        elif time.monotonic() - self._saved > _CHECKPOINT_SECONDS:
            self._save()
        self._progress(self._status, self.model.num_timesteps, self.budget)

    def _on_step(self) -> bool:
        trace_back(self.model, self.locals["infos"], self._coach.settings.traceback)
        return not self._selector.finished

    def _tick(self) -> None:
        now = time.monotonic()
        self._history.seconds += now - self._clock
        self._clock = now

    def _evaluate(self) -> None:
        step = self.model.num_timesteps
        self._tick()
        policy = to_policy(self.model, self._bounds)
        point = self._selector.consider(policy, step)
        if self._selector.latest and step < self.budget:
            self._coach.heed(policy, self._selector.latest)
        self._steer()
        figures = point["rates"] | {k: point[k] for k in ("score", "env_return", "shaped_return")}
        for key, value in figures.items():
            self.model.logger.record(f"eval/{key}", value)
        self.model.logger.dump(step)
        self._status = f"training: S+T {point['rates']['S+T']:.2f}, score {point['score']:.2f}"
        self._status += f", {point['proof']}" if point["proof"] else ""
        self._save()

    def _steer(self) -> None:
        if self._steering:
            self._steering.aim(self._coach.reintrainer.falsified())

    def _save(self) -> None:
        self._tick()
        history = asdict(self._history) | {"lessons": asdict(self._coach.lessons)}
        checkpoint.save(self._folder.checkpoint, self.model, history)
        self._saved = time.monotonic()
