"""The one training loop: a single `learn` call, with evaluation, proof and checkpoints inside."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure

from reqward.evaluate.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import Policy
from reqward.train import checkpoint
from reqward.train.algorithm import build, default_steps, on_policy
from reqward.train.export import to_policy
from reqward.train.selection import History, Selector

Progress = Callable[[str, int, int], None]
"""Called with what is going on, and how much of how many is done."""

_CHECKPOINT_SECONDS = 60


class Trainer(BaseCallback):
    """Building one checks the task's `train` section; nothing is written until `train`."""

    def __init__(self, prover: Prover, seed: int, steps: int | None, progress: Progress) -> None:
        super().__init__()
        self._prover, self._seed, self._progress = prover, seed, progress
        self.budget = steps or default_steps(prover.task)
        self.model, self._bounds = build(prover.task, seed)
        usual = 10_000 if on_policy(prover.task) else 2_000
        self._interval = max(min(usual, self.budget // 4), self.budget // 50, 1)
        self._status = "training"

    def train(self, folder: RunFolder) -> tuple[Policy, dict[str, Any]]:
        """Train from the folder's checkpoint, if any. Return the best policy and the record."""
        model, history, threads = self.model, History(), torch.get_num_threads()
        if folder.checkpoint.exists():
            history = History(**checkpoint.restore(folder.checkpoint, model))
            model.set_random_seed(self._seed + model.num_timesteps)
        model.set_logger(configure(str(folder.tensorboard), ["tensorboard"]))
        self._folder, self._history = folder, history
        self._clock = self._saved = time.monotonic()
        torch.set_num_threads(1)  # small networks run slower on more
        try:
            with Rollouts(self._prover.task) as rollouts:
                self._selector = Selector(self._prover, rollouts, history)
                if (left := self.budget - model.num_timesteps) > 0 and not self._selector.finished:
                    model.learn(left, self, reset_num_timesteps=False)
                if not history.curve or (self._since_evaluation() and not self._selector.finished):
                    self._evaluate()
        except ValueError as error:  # torch refuses a distribution whose parameters are NaN
            if not str(error).startswith("Expected parameter"):
                raise
            fix = "Lower the learning rate, and check that observations and rewards are finite."
            raise self._prover.task.error("train", "training has diverged.", fix) from None
        finally:
            torch.set_num_threads(threads)
            model.logger.close()
            model.get_env().close()  # type: ignore[union-attr]
        return history.policy(), {
            "algorithm": self._prover.task.train.algorithm,
            "budget": self.budget,
            "steps": model.num_timesteps,
            "best_step": history.best_step,
            "seconds": history.seconds,
            "curve": history.curve,
        }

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
        return not self._selector.finished

    def _tick(self) -> None:
        now = time.monotonic()
        self._history.seconds += now - self._clock
        self._clock = now

    def _evaluate(self) -> None:
        step = self.model.num_timesteps
        self._tick()
        point = self._selector.consider(to_policy(self.model, self._bounds), step)
        figures = point["rates"] | {k: point[k] for k in ("score", "env_return", "shaped_return")}
        for key, value in figures.items():
            self.model.logger.record(f"eval/{key}", value)
        self.model.logger.dump(step)
        self._status = f"training: S+T {point['rates']['S+T']:.2f}, score {point['score']:.2f}"
        self._status += f", {point['proof']}" if point["proof"] else ""
        self._save()

    def _save(self) -> None:
        self._tick()
        checkpoint.save(self._folder.checkpoint, self.model, asdict(self._history))
        self._saved = time.monotonic()
