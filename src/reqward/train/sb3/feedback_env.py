"""The environment that a learner sees under Reintrainer, and the traceback into its buffer."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from reqward.expr.numeric import FLOATS
from reqward.expr.program import Program
from reqward.expr.tree import number, read
from reqward.monitor.scores import margin
from reqward.reward.reintrainer import inherited
from reqward.train.reintrainer.feedback import Feedback
from reqward.wrappers.factory import runs_on_plant
from reqward.wrappers.gym_types import Env, Info, Numbers, Sample, Wrapper

_START_SHARE = 0.25  # of the episodes begin at a counterexample, while there are any
_REWARD_SMOOTHING = 0.01  # of the moving average of a step's reward
_LEAST_WIDTH = 1e-12  # of a margin, so that the first may be divided by it
_SCORE_GAP = 1e-9  # between the scores of the choices that were not taken


class _NetworkStep(NamedTuple):
    """A step as a property sees it. A discrete action had the greatest score, but the order of the
    other scores is unknown, so they are given both rising and falling."""

    inputs: list[float]
    rising_outputs: list[float]
    falling_outputs: list[float]


class FeedbackEnv(Wrapper):
    """Counts violations, adds Reintrainer's terms to the reward, and starts at counterexamples.

    A synthetic episode has one step. It shows an observation near a counterexample, pays the
    average reward plus the action's penalty, and is truncated at the same observation. It thus
    suits on-policy learners as well as a replay buffer.
    """

    def __init__(self, env: Env, feedback: Feedback) -> None:
        super().__init__(env)
        self._feedback, self._synthetic = feedback, False
        self._monitor = monitor = env.get_wrapper_attr("monitor")
        values = {name: read("values", position) for position, name in enumerate(monitor.names)}
        trees = (number(0) if spec.is_machine else margin(spec) for spec in feedback.specs)
        self._margins = Program(("values",), values, tuple(trees)).function(FLOATS)
        self._widest = [_LEAST_WIDTH] * len(feedback.specs)
        self._average_reward = 0.0

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Numbers, Info]:
        feedback, state = self._feedback, self._feedback.state
        self._recent: deque[_NetworkStep] = deque()
        self._steps_taken, self._synthetic = 0, seed is None and bool(state.synthetic)
        if self._synthetic:
            state.fed_back["experiences"] += 1
            self._obs: Numbers = np.array(state.synthetic.pop(), self.observation_space.dtype)
            return self._obs, {}
        if state.starts and feedback.rng.random() < _START_SHARE:
            state.fed_back["starts"] += 1
            start, task = state.starts[feedback.rng.integers(len(state.starts))], feedback.task
            assert task.plant
            options = {"state": start if runs_on_plant(task) else start[: len(task.plant.state)]}
        self._obs, info = self.env.reset(seed=seed, options=options)
        self._margin_memory: tuple[object, ...] | None = None
        self._potentials = self._spec_potentials(info["reqward"]) if feedback.shapes_specs else []
        return self._obs, {}

    def step(self, action: Sample) -> tuple[Numbers, float, bool, bool, Info]:
        """The `info` holds only what the learner's buffer needs, since all of it is copied. Its
        "traced" is the part of the reward to trace back, and the count of earlier steps."""
        immediate, traced = self._property_penalties(action)
        if self._synthetic:
            return self._obs, self._average_reward + immediate, False, True, {}
        self._obs, reward, terminated, truncated, info = self.env.step(action)
        self._average_reward += _REWARD_SMOOTHING * (float(reward) - self._average_reward)
        traced += self._spec_reward(info["reqward"])
        kept: Info = {"traced": (traced, self._steps_taken)} if traced else {}
        if rows := info["reqward"].get("counterfactual"):
            kept["reqward"] = {"counterfactual": rows}
        self._steps_taken += 1
        return self._obs, float(reward) + immediate + traced, terminated, truncated, kept

    def _property_penalties(self, action: Sample) -> tuple[float, float]:
        """Return the penalty of the properties of one step, and that of those of several."""
        reintrainer, recent = self._feedback.reintrainer, self._recent
        if not (depth := reintrainer.depth):
            return 0.0, 0.0
        recent.append(latest := self._network_step(action))
        while len(recent) > depth:
            recent.popleft()
        immediate, traced, violated = 0.0, 0.0, set()
        for name, rule in reintrainer.violations(*zip(*recent, strict=True)):
            penalty = reintrainer.penalty(name, rule, latest.inputs)
            if rule.query.depth > 1:
                traced += penalty
            else:
                immediate += penalty
            violated.add(name)
        if not self._synthetic:
            for name in violated:
                self._feedback.state.violations[name] += 1
        return immediate, traced

    def _network_step(self, action: Sample) -> _NetworkStep:
        inputs = self._obs.tolist()
        outputs = np.asarray(gym.spaces.flatten(self.action_space, action), float)
        if isinstance(self.action_space, gym.spaces.MultiBinary):
            outputs = np.column_stack([1 - outputs, outputs]).ravel()
        if isinstance(self.action_space, gym.spaces.Box):
            return _NetworkStep(inputs, outputs.tolist(), outputs.tolist())
        order = np.arange(len(outputs)) * _SCORE_GAP
        return _NetworkStep(inputs, (outputs + order).tolist(), (outputs - order).tolist())

    def _spec_reward(self, report: Info) -> float:
        """Count the specs that an ended episode has failed. Return the weighted sum over specs of
        phi(s') - phi(s), less 1 for each `ensure` that is broken."""
        feedback, total = self._feedback, 0.0
        if outcome := report.get("outcome"):
            for spec in feedback.specs:
                feedback.state.violations[spec.text] += not outcome["requirements"][spec.text]
        if not feedback.shapes_specs:
            return total
        before, self._potentials = self._potentials, self._spec_potentials(report)
        for spec, old, new in zip(feedback.specs, before, self._potentials, strict=True):
            broken = not spec.is_target and report["scores"][spec.text] < 1
            total += feedback.reintrainer.weight(spec.text) * (new - old - broken)
        return total

    def _spec_potentials(self, report: Info) -> list[float]:
        """Return each spec's phi, from 0 to 1: a target's score, or an `ensure`'s margin over its
        widest so far. Under the constant penalty it is only whether a target holds."""
        specs, scores = self._feedback.specs, report["scores"]
        if self._feedback.settings.penalty == "constant":
            return [float(spec.is_target and scores[spec.text] >= 1) for spec in specs]
        margins, self._margin_memory = self._margins(self._monitor.values, self._margin_memory)
        self._widest = [
            max(widest, now if now < math.inf else 0)
            for widest, now in zip(self._widest, margins, strict=True)
        ]
        return [
            scores[spec.text] if spec.is_target else min(max(now / widest, 0), 1)
            for spec, now, widest in zip(specs, margins, self._widest, strict=True)
        ]


def trace_back(model: BaseAlgorithm, infos: list[Info], traceback: float) -> None:
    """Add traceback^k of each "traced" reward to the step k before it, in the learner's buffer and
    within the episode. An on-policy buffer holds only this rollout, and normalised rewards."""
    for member, info in enumerate(infos):
        if "traced" in info:
            (amount, earlier_steps), buffer = info["traced"], _buffer(model)
            amounts = inherited(amount, min(earlier_steps, buffer.size()), traceback)
            if isinstance(buffer, RolloutBuffer) and (normalizer := model.get_vec_normalize_env()):
                amounts = normalizer.normalize_reward(amounts)
            buffer.rewards[buffer.pos - 1 - np.arange(len(amounts)), member] += amounts


def _buffer(model: BaseAlgorithm) -> RolloutBuffer | ReplayBuffer:
    if isinstance(model, OnPolicyAlgorithm):
        return model.rollout_buffer
    assert isinstance(model, OffPolicyAlgorithm) and model.replay_buffer  # noqa: PT018
    return model.replay_buffer
