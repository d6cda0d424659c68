"""The environment that a learner sees under Reintrainer, and the traceback into its buffer."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from reqward.expr.numeric import FLOATS
from reqward.expr.program import Program
from reqward.expr.tree import number, read
from reqward.monitor.scores import margin
from reqward.reward.reintrainer import inherited
from reqward.train.reintrainer.coach import Coach
from reqward.wrappers.factory import runs_on_plant
from reqward.wrappers.single import Env

_START_SHARE = 0.25  # of the episodes, while there are counterexamples


class Coached(gym.Wrapper[Any, Any, Any, Any]):
    """Counts violations, adds Reintrainer's terms to the reward, and starts at counterexamples.

    A drill is an episode of one step that shows the learner a counterexample, prices its action,
    and is cut off in the same place. It thus suits on-policy learners as well as a replay buffer.
    """

    def __init__(self, env: Env, coach: Coach) -> None:
        super().__init__(env)
        self._coach, self._drill = coach, False
        self._monitor = monitor = env.get_wrapper_attr("monitor")
        values = {name: read("values", position) for position, name in enumerate(monitor.names)}
        rooms = (number(0) if spec.is_machine else margin(spec) for spec in coach.specs)
        margins = Program(("values",), values, tuple(rooms))
        self._margins, self._widest = margins.function(FLOATS), [1e-12] * len(coach.specs)
        self._usual = 0.0  # the reward of a step

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        coach, lessons = self._coach, self._coach.lessons
        self._steps: deque[tuple[list[float], list[float], list[float]]] = deque()
        self._age, self._drill = 0, seed is None and bool(lessons.drills)
        if self._drill:
            lessons.fed_back["experiences"] += 1
            self._obs = np.array(lessons.drills.pop(), self.observation_space.dtype)
            return self._obs, {}
        if lessons.starts and coach.rng.random() < _START_SHARE:
            lessons.fed_back["starts"] += 1
            start, plant = lessons.starts[coach.rng.integers(len(lessons.starts))], coach.task.plant
            assert plant
            options = {"state": start if runs_on_plant(coach.task) else start[: len(plant.state)]}
        self._obs, info = self.env.reset(seed=seed, options=options)
        self._memory: Any = None
        self._standing = self._standings(info["reqward"]) if coach.shapes_specs else []
        return self._obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """`info` holds only what the learner's buffer needs, since all of it is copied."""
        own, traced = self._properties(action)
        if self._drill:
            return self._obs, self._usual + own, False, True, {}
        self._obs, reward, terminated, truncated, info = self.env.step(action)
        self._usual += 0.01 * (float(reward) - self._usual)
        traced += self._specs(info["reqward"])
        ours: dict[str, Any] = {"traced": (traced, self._age)} if traced else {}
        if rows := info["reqward"].get("counterfactual"):
            ours["reqward"] = {"counterfactual": rows}
        self._age += 1
        return self._obs, float(reward) + own + traced, terminated, truncated, ours

    def _properties(self, action: Any) -> tuple[float, float]:
        """Return the penalties of single steps, and those of runs, which are traced back."""
        reintrainer, steps = self._coach.reintrainer, self._steps
        if not (depth := reintrainer.depth):
            return 0.0, 0.0
        steps.append((observation := self._obs.tolist(), *self._outputs(action)))
        while len(steps) > depth:
            steps.popleft()
        totals, names = [0.0, 0.0], set()
        for name, rule in reintrainer.violations(*zip(*steps, strict=True)):
            totals[rule.query.depth > 1] += reintrainer.penalty(name, rule, observation)
            names.add(name)
        for name in () if self._drill else names:
            self._coach.lessons.violations[name] += 1
        return totals[0], totals[1]

    def _outputs(self, action: Any) -> tuple[list[float], list[float]]:
        """Return two readings of an action as a network's outputs. A discrete one has the
        largest score; the order of the others is unknown, so it is read both ways."""
        outputs = np.asarray(gym.spaces.flatten(self.action_space, action), float)
        if isinstance(self.action_space, gym.spaces.MultiBinary):
            outputs = np.column_stack([1 - outputs, outputs]).ravel()
        if isinstance(self.action_space, gym.spaces.Box):
            return outputs.tolist(), outputs.tolist()
        order = np.arange(len(outputs)) * 1e-9
        return (outputs + order).tolist(), (outputs - order).tolist()

    def _specs(self, report: dict[str, Any]) -> float:
        """Return the rise in each spec's standing, and -1 for a broken `ensure`."""
        coach, total = self._coach, 0.0
        for spec in coach.specs if "outcome" in report else ():
            coach.lessons.violations[spec.text] += not report["outcome"]["requirements"][spec.text]
        if not coach.shapes_specs:
            return total
        before, self._standing = self._standing, self._standings(report)
        for spec, old, new in zip(coach.specs, before, self._standing, strict=True):
            broken = not spec.is_target and report["scores"][spec.text] < 1
            total += coach.reintrainer.weight(spec.text) * (new - old - broken)
        return total

    def _standings(self, report: dict[str, Any]) -> list[float]:
        """Return a number from 0 to 1 for each spec: a target's score, or the distance to an
        `ensure`'s boundary as a share of the widest so far. A constant penalty grades nothing."""
        specs, scores = self._coach.specs, report["scores"]
        if self._coach.settings.penalty == "constant":
            return [float(spec.is_target and scores[spec.text] >= 1) for spec in specs]
        margins, self._memory = self._margins(self._monitor.values, self._memory)
        self._widest = [
            max(widest, room if room < math.inf else 0)
            for widest, room in zip(self._widest, margins, strict=True)
        ]
        return [
            scores[spec.text] if spec.is_target else min(max(room / widest, 0), 1)
            for spec, room, widest in zip(specs, margins, self._widest, strict=True)
        ]


def trace_back(model: BaseAlgorithm, infos: list[dict[str, Any]], traceback: float) -> None:
    """Pass this step's multi-step terms on to its episode's earlier steps, which are in the
    learner's buffer. An on-policy buffer holds only this rollout, and scaled rewards."""
    rollout = getattr(model, "rollout_buffer", None)
    buffer: Any = rollout or model.replay_buffer  # type: ignore[attr-defined]
    for member, info in enumerate(infos):
        if "traced" in info:
            amount, age = info["traced"]
            shares = inherited(amount, min(age, buffer.size()), traceback)
            if rollout and (normalizer := model.get_vec_normalize_env()):
                shares = normalizer.normalize_reward(shares)
            buffer.rewards[buffer.pos - 1 - np.arange(len(shares)), member] += shares
