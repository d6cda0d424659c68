"""A Stable-Baselines3 algorithm as a learner, with Reintrainer's feedback."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from numbers import Real
from typing import Any

import torch
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import unwrap_vec_wrapper
from threadpoolctl import threadpool_limits

from reqward import files
from reqward.check.proof import Prover
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.symbolic.env import symbolic
from reqward.train.events import EventLog
from reqward.train.history import History
from reqward.train.learner import Candidate
from reqward.train.reintrainer.coach import Coach
from reqward.train.sb3 import checkpoint, maskable
from reqward.train.sb3.algorithm import build, default_steps, is_wide
from reqward.train.sb3.callbacks import PauseError, Pausing
from reqward.train.sb3.caution import Caution
from reqward.train.sb3.coached import trace_back
from reqward.train.sb3.export import to_policy
from reqward.train.sb3.steering import Steering
from reqward.train.settings import MASKABLE, on_policy
from reqward.wrappers.factory import task_env


class Sb3Learner:
    uses_reward = True

    def __init__(self, prover: Prover, seed: int, steps: int | None, callback: Any = None) -> None:
        self._pausing = Pausing(callback, self._after_step, self._after_update)
        task, settings = prover.task, prover.task.train
        self._task, self._seed = task, seed
        self.name, self.budget = settings.sb3_algorithm, steps or default_steps(task)
        with task_env(task) as env:
            self._coach = Coach(prover, env, seed)
            self._world = symbolic(env)
        self._steers = prover.properties and settings.repair and not settings.plain
        self._steers = self._steers and self.name != "crossq"  # its layers export with their norms
        self._build(wide_as_image=self.name != MASKABLE)
        usual = 10_000 if on_policy(task) else 2_000
        usual = max(min(usual, self.budget // 4), self.budget // 50, 1)
        self._interval = settings.evaluate_every or usual
        self._tick: Callable[[], None] = lambda: None

    def _build(self, wide_as_image: bool) -> None:
        task, seed, self._bounds = self._task, self._seed, None
        if self.name == MASKABLE:
            self.model: Any = maskable.build_maskable(task, seed, self._coach)
        else:
            self.model, self._bounds = build(task, seed, self._coach, wide_as_image)
        self._as_image = wide_as_image and is_wide(self.model.observation_space)
        self._steering = Steering(self.model, self._bounds, seed) if self._steers else None

    @property
    def steps(self) -> int:
        return int(self.model.num_timesteps)

    def resume(self, folder: RunFolder) -> History:
        if self._world:
            if folder.vocabulary.exists():
                self._world.vocabulary.require_file(folder.vocabulary)
            files.write(folder.vocabulary, self._world.vocabulary.text())
        if not folder.checkpoint.exists():
            return History()
        if self._as_image and not checkpoint.is_as_image(folder.checkpoint):
            self.close()  # a run goes on as it began, and none began as an image before version 3
            self._build(wide_as_image=False)
        saved = checkpoint.restore(folder.checkpoint, self.model)
        if "lessons" in saved:
            self._coach.restore(saved.pop("lessons"))
        self.model.set_random_seed(self._seed + self.steps)
        return History(**saved)

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        self._tick = tick
        self.model.set_logger(Logger(None, [_Figures(events)]))

    def candidates(self, history: History) -> Iterator[Candidate | None]:
        """Each call of `learn` is given all the steps that are left, so its schedules span them."""
        evaluated = int(history.curve[-1]["step"]) if history.curve else 0
        while self.steps < self.budget:
            if self._steering:
                self._steering.aim(self._coach.reintrainer.falsified())
            pausing = self._pausing.until(evaluated + self._interval)
            with self._learning(), suppress(PauseError):
                self.model.learn(self.budget - self.steps, pausing, reset_num_timesteps=False)
                break
            due = self.steps >= evaluated + self._interval
            evaluated = self.steps if due else evaluated
            yield self._candidate() if due else None
        if self.steps > evaluated or not history.curve:
            yield self._candidate()

    def _candidate(self) -> Candidate:
        return Candidate(to_policy(self.model, self._bounds))

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Small networks run slower on more than one thread."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with threadpool_limits(1, "blas"):
                yield
        except ValueError as error:  # torch refuses a distribution whose parameters are NaN
            if not str(error).startswith("Expected parameter"):
                raise
            fix = "Lower the learning rate, and check that observations and rewards are finite."
            raise self._task.error("train", "training has diverged.", fix) from None
        finally:
            torch.set_num_threads(threads)

    def _after_update(self) -> None:
        if caution := unwrap_vec_wrapper(self.model.get_env(), Caution):
            caution.progress = self.steps / self.budget
        self._tick()

    def _after_step(self, infos: list[dict[str, Any]]) -> None:
        trace_back(self.model, infos, self._coach.settings.traceback)

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        if self.steps < self.budget:
            self._coach.learn_from(policy, proof)

    def save(self, folder: RunFolder, history: History) -> None:
        lessons = {"lessons": asdict(self._coach.lessons)}
        checkpoint.save(folder.checkpoint, self.model, asdict(history) | lessons, self._as_image)

    def record(self) -> dict[str, Any]:
        lessons = asdict(self._coach.lessons)
        kept = {key: lessons[key] for key in ("violations", "fed_back", "measures")}
        return kept | dict(getattr(self.model, "counts", {}))

    def close(self) -> None:
        with closing(self.model.get_env()):
            self._pausing.on_training_end()  # if a proof has ended training before its budget


class _Figures(KVWriter):
    def __init__(self, events: EventLog) -> None:
        self._events = events

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        shown = (key for key in key_values if "tensorboard" not in key_excluded[key])
        numbers = {key: key_values[key] for key in shown if isinstance(key_values[key], Real)}
        self._events.write(numbers, step)
