"""Carries what verification found back to the learner: in rewards, in starts, as experience."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.check.proof import Prover
from reqward.evidence.verdict import Proof
from reqward.expr.numeric import Array
from reqward.expr.tree import name as named
from reqward.policy.file import Policy
from reqward.query.property import sized
from reqward.task.schema import ReintrainerSection
from reqward.train.reintrainer.prices import Reintrainer
from reqward.train.reintrainer.rules import Rule
from reqward.wrappers.factory import output_count, runs_on_plant
from reqward.wrappers.single import Env

_STARTS, _DRILLS = 16, 64
_FEW = 8  # violations between two proofs, below which the learner is drilled
_OFF = ReintrainerSection(penalty="none", counterexamples=False)


@dataclass
class Lessons:
    """Plain values, saved with each checkpoint."""

    violations: dict[str, int] = field(default_factory=dict)
    verified_at: dict[str, int] = field(default_factory=dict)  # those counts, at the last proof
    starts: list[list[float]] = field(default_factory=list)
    drills: list[list[float]] = field(default_factory=list)  # observations still to be shown
    fed_back: dict[str, int] = field(default_factory=lambda: {"starts": 0, "experiences": 0})
    measures: list[dict[str, Any]] = field(default_factory=list)


class Coach:
    """What the environments of one training run share."""

    def __init__(self, prover: Prover, env: Env, seed: int) -> None:
        self.task = task = prover.task
        self.settings = _OFF if task.train.plain else task.train.reintrainer
        self.rng = np.random.default_rng([seed, 2])
        # Under hprs the specs are the reward already.
        self.shapes_specs = (
            prover.closed_loop and task.reward.method == "env" and self.settings.penalty != "none"
        )
        self.specs = [r for r in task.requirements if r.kind != "encourage"]
        self.lessons = Lessons(dict.fromkeys([*task.properties, *(r.text for r in self.specs)], 0))
        sizes = gym.spaces.flatdim(env.observation_space), output_count(env.action_space, task)
        claims = {
            name: sized(prop, *sizes, {})
            for name, prop in zip(task.properties, prover.properties, strict=True)
        }
        discrete = not isinstance(env.action_space, gym.spaces.Box)
        self.reintrainer = Reintrainer(claims, self.settings, _limits(env), discrete)

    def restore(self, saved: dict[str, Any]) -> None:
        self.lessons = Lessons(**saved)
        self.reintrainer.restore(self.lessons.measures)

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        """The interpretation stage, after a verification."""
        lessons, starts = self.lessons, []
        if trace := proof.counterexample:
            starts.append([*trace.states[0], *(trace.parameters or {}).values()])
        for answer in proof.requirements:
            if answer.detail and (
                rule := self.reintrainer.learn_from(policy, answer.spec, answer.detail)
            ):
                first = answer.detail["counterexample"]["x"][0]
                starts += self._state_of(first)
                seen = lessons.violations[answer.spec] - lessons.verified_at.get(answer.spec, 0)
                if self.settings.counterexamples and rule.query.depth == 1 and seen < _FEW:
                    lessons.drills = [*lessons.drills, *self._around(first, rule)][-4 * _DRILLS :]
        if self.settings.counterexamples and self._can_set_starts():
            kept = [] if proof.verdict == "proven" else lessons.starts
            lessons.starts = [*kept, *starts][-_STARTS:]
        lessons.verified_at = dict(lessons.violations)
        lessons.measures = self.reintrainer.measures()

    def _can_set_starts(self) -> bool:
        return runs_on_plant(self.task) or bool(self.task.plant and self.task.plant.env_state)

    def _state_of(self, observation: list[float]) -> list[list[float]]:
        """Return the state that is observed so, if the observation shows all of it."""
        plant = self.task.plant
        if not plant or any(named(name) not in plant.observe for name in plant.state):
            return []
        return [[observation[plant.observe.index(named(name))] for name in plant.state]]

    def _around(self, point: list[float], rule: Rule) -> list[list[float]]:
        """Return points between a counterexample and others of its region, most near to it."""
        low, high = np.where(np.isfinite(rule.box), rule.box, point)
        others = self.rng.uniform(low, high, (_DRILLS, len(point)))
        return list((point + (others - point) * self.rng.random((_DRILLS, 1)) ** 2).tolist())


def _limits(env: Env) -> Array:
    """Return the observations' range as it is written: float32's 0.07 is above 0.07, so a region
    that ends there would seem to stop short. float32's largest number stands for no limit."""
    space: Any = env.observation_space
    ends = np.array([space.low, space.high], np.result_type(space.dtype, np.float32))
    return np.where(np.abs(ends) < 1e38, ends.astype(str).astype(float), [[-np.inf], [np.inf]])
