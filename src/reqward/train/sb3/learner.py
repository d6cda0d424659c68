"""A Stable-Baselines3 algorithm as a learner, with Reintrainer's feedback."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from numbers import Real

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper
from threadpoolctl import threadpool_limits

from reqward import files
from reqward.check.proof import Prover
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.symbolic.env import symbolic
from reqward.train.actions import Bounds
from reqward.train.events import EventLog
from reqward.train.history import History
from reqward.train.learner import CandidatePolicy
from reqward.train.reintrainer.feedback import Feedback, FeedbackState
from reqward.train.sb3 import checkpoint, maskable
from reqward.train.sb3.algorithm import build, default_steps, is_wide
from reqward.train.sb3.callbacks import PauseError, PausingCallback
from reqward.train.sb3.caution import Caution
from reqward.train.sb3.export import to_policy
from reqward.train.sb3.feedback_env import trace_back
from reqward.train.sb3.property_gradient import PropertyGradient
from reqward.train.sb3.robots import RobotsPPO
from reqward.train.settings import MASKABLE, on_policy
from reqward.wrappers.factory import task_env
from reqward.wrappers.gym_types import Info

# Steps between evaluations by default, and the fewest and the most evaluations in a budget.
_ON_POLICY_INTERVAL, _OFF_POLICY_INTERVAL = 10_000, 2_000
_FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 4, 50
_FEEDBACK_KEY = "lessons"  # in a checkpoint's history


class Sb3Learner:
    """A `Learner`. `callback` is the user's, in any form that the library's `learn` takes."""

    uses_reward = True

    def __init__(
        self, prover: Prover, seed: int, steps: int | None, callback: object = None
    ) -> None:
        self._pausing = PausingCallback(callback, self._after_step, self._after_update)
        task, settings = prover.task, prover.task.train
        self._task, self._seed = task, seed
        self.name, self.budget = settings.sb3_algorithm, steps or default_steps(task)
        with task_env(task) as env:
            self._feedback = Feedback(prover, env, seed)
            self._symbolic_env = symbolic(env)
        repairs = bool(prover.properties) and settings.repair and not settings.plain
        # CrossQ's exported layers include their norms, so they do not match its parameters.
        self._adds_property_gradient = repairs and self.name != "crossq"
        self._build(wide_as_image=self.name != MASKABLE)
        usual = _ON_POLICY_INTERVAL if on_policy(task) else _OFF_POLICY_INTERVAL
        usual = min(usual, self.budget // _FEWEST_EVALUATIONS)
        self._interval = settings.evaluate_every or max(usual, self.budget // _MOST_EVALUATIONS, 1)
        self._tick: Callable[[], None] = lambda: None

    def _build(self, wide_as_image: bool) -> None:
        task, seed = self._task, self._seed
        self._bounds: Bounds | None = None
        if self.name == MASKABLE:
            self.model: BaseAlgorithm = maskable.build_maskable(task, seed, self._feedback)
        else:
            self.model, self._bounds = build(task, seed, self._feedback, wide_as_image)
        self._as_image = wide_as_image and is_wide(self.model.observation_space)
        self._property_gradient = None
        if self._adds_property_gradient:
            self._property_gradient = PropertyGradient(self.model, self._bounds, seed)

    @property
    def steps(self) -> int:
        return int(self.model.num_timesteps)

    @property
    def _env(self) -> VecEnv:
        assert self.model.env
        return self.model.env

    def resume(self, folder: RunFolder) -> History:
        if self._symbolic_env:
            if folder.vocabulary.exists():
                self._symbolic_env.vocabulary.require_file(folder.vocabulary)
            files.write(folder.vocabulary, self._symbolic_env.vocabulary.text())
        if not folder.checkpoint.exists():
            return History()
        if self._as_image and not checkpoint.is_as_image(folder.checkpoint):
            # A run resumes as it began, and before version 3 none treated its input as an image.
            self.close()
            self._build(wide_as_image=False)
        saved = checkpoint.restore(folder.checkpoint, self.model)
        if _FEEDBACK_KEY in saved:
            self._feedback.restore(FeedbackState.from_record(saved.pop(_FEEDBACK_KEY)))
        self.model.set_random_seed(self._seed + self.steps)
        return History.from_record(saved)

    def report_to(self, tick: Callable[[], None], events: EventLog) -> None:
        self._tick = tick
        self.model.set_logger(Logger(None, [_EventFormat(events)]))

    def candidates(self, history: History) -> Iterator[CandidatePolicy | None]:
        """Each call of `learn` is given all the steps that are left, so its schedules span them."""
        evaluated = history.curve[-1]["step"] if history.curve else 0
        while self.steps < self.budget:
            if self._property_gradient:
                self._property_gradient.set_queries(self._feedback.reintrainer.falsified())
            pausing = self._pausing.until(evaluated + self._interval)
            with self._learning(), suppress(PauseError):
                self.model.learn(self.budget - self.steps, pausing, reset_num_timesteps=False)
                break
            due = self.steps >= evaluated + self._interval
            evaluated = self.steps if due else evaluated
            yield self._candidate() if due else None
        if self.steps > evaluated or not history.curve:
            yield self._candidate()

    def _candidate(self) -> CandidatePolicy:
        return CandidatePolicy(to_policy(self.model, self._bounds))

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Use one thread, on which small networks are quicker, and report divergence."""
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
        if caution := unwrap_vec_wrapper(self._env, Caution):
            caution.progress = self.steps / self.budget
        self._tick()

    def _after_step(self, infos: list[Info]) -> None:
        trace_back(self.model, infos, self._feedback.settings.traceback)

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        if self.steps < self.budget:
            self._feedback.learn_from(policy, proof)

    def save(self, folder: RunFolder, history: History) -> None:
        record = history.to_record() | {_FEEDBACK_KEY: self._feedback.state.to_record()}
        checkpoint.save(folder.checkpoint, self.model, record, self._as_image)

    def record(self) -> dict[str, object]:
        state = self._feedback.state.to_record()
        kept = {key: state[key] for key in ("violations", "fed_back", "measures")}
        return {**kept, **self.model.counts} if isinstance(self.model, RobotsPPO) else kept

    def close(self) -> None:
        with closing(self._env):
            self._pausing.on_training_end()  # if a proof has ended training before its budget


class _EventFormat(KVWriter):
    """Sends what the library logs to the run's event file."""

    def __init__(self, events: EventLog) -> None:
        self._events = events

    def write(
        self,
        key_values: Mapping[str, object],
        key_excluded: dict[str, tuple[str, ...]],
        step: int = 0,
    ) -> None:
        numbers = {
            key: float(value)
            for key, value in key_values.items()
            if isinstance(value, Real) and "tensorboard" not in key_excluded[key]
        }
        self._events.write(numbers, step)
