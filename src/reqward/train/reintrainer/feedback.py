"""Counterexample feedback: what verification found comes back to the learner as penalties, as start
states, and as synthetic episodes of one step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
from reqward.train.reintrainer.penalties import Measure, Reintrainer
from reqward.train.reintrainer.rules import Rule
from reqward.wrappers.factory import output_count, runs_on_plant
from reqward.wrappers.gym_types import Env

_KEPT_STARTS = 16
_SYNTHETIC, _MOST_SYNTHETIC = 64, 256  # observations: made of one counterexample; in the queue
_RARE = 8  # violations between two proofs; with fewer, the learner gets synthetic episodes
_NO_LIMIT = 1e38  # float32's largest number stands for an unbounded observation
_OFF = ReintrainerSection(penalty="none", counterexamples=False)
_SYNTHETIC_KEY = "drills"  # the name of `synthetic` in checkpoints


@dataclass
class FeedbackState:
    """What a checkpoint holds of the feedback."""

    violations: dict[str, int] = field(default_factory=dict)  # by property and by spec
    verified_at: dict[str, int] = field(default_factory=dict)  # those counts, at the last proof
    starts: list[list[float]] = field(default_factory=list)  # states, from counterexamples
    synthetic: list[list[float]] = field(default_factory=list)  # observations still to be shown
    fed_back: dict[str, int] = field(default_factory=lambda: {"starts": 0, "experiences": 0})
    measures: list[Measure] = field(default_factory=list)

    def to_record(self) -> dict[str, object]:
        return {_SYNTHETIC_KEY if k == "synthetic" else k: v for k, v in asdict(self).items()}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> FeedbackState:
        fields = {"synthetic" if k == _SYNTHETIC_KEY else k: v for k, v in record.items()}
        return FeedbackState(**fields)


class Feedback:
    """The feedback of one training run, which all of its environments share."""

    def __init__(self, prover: Prover, env: Env, seed: int) -> None:
        self.task = task = prover.task
        self.settings = _OFF if task.train.plain else task.train.reintrainer
        self.rng = np.random.default_rng([seed, 2])
        # Under any other method the specs are the reward already.
        self.shapes_specs = (
            prover.closed_loop and task.reward.method == "env" and self.settings.penalty != "none"
        )
        self.specs = [r for r in task.requirements if r.kind != "encourage"]
        counted = [*task.properties, *(r.text for r in self.specs)]
        self.state = FeedbackState(dict.fromkeys(counted, 0))
        sizes = gym.spaces.flatdim(env.observation_space), output_count(env.action_space, task)
        claims = {
            name: sized(prop, *sizes, {})
            for name, prop in zip(task.properties, prover.properties, strict=True)
        }
        discrete = not isinstance(env.action_space, gym.spaces.Box)
        self.reintrainer = Reintrainer(claims, self.settings, _limits(env), discrete)

    def restore(self, state: FeedbackState) -> None:
        self.state = state
        self.reintrainer.restore(state.measures)

    def learn_from(self, policy: Policy, proof: Proof) -> None:
        """Revise the penalties, starts and synthetic episodes: the paper's interpretation stage."""
        state, starts = self.state, []
        if trace := proof.counterexample:
            starts.append([*trace.states[0], *(trace.parameters or {}).values()])
        for answer in proof.requirements:
            if answer.detail and (
                rule := self.reintrainer.learn_from(policy, answer.spec, answer.detail)
            ):
                first = answer.detail["counterexample"]["x"][0]
                starts += self._states_observed_as(first)
                seen = state.violations[answer.spec] - state.verified_at.get(answer.spec, 0)
                if self.settings.counterexamples and rule.query.depth == 1 and seen < _RARE:
                    queue = [*state.synthetic, *self._around(first, rule)]
                    state.synthetic = queue[-_MOST_SYNTHETIC:]
        if self.settings.counterexamples and self._can_set_starts():
            kept = [] if proof.verdict == "proven" else state.starts
            state.starts = [*kept, *starts][-_KEPT_STARTS:]
        state.verified_at = dict(state.violations)
        state.measures = self.reintrainer.measures()

    def _can_set_starts(self) -> bool:
        return runs_on_plant(self.task) or bool(self.task.plant and self.task.plant.env_state)

    def _states_observed_as(self, observation: list[float]) -> list[list[float]]:
        """Return the one state with this observation, or none unless it is fully observed."""
        plant = self.task.plant
        if not plant or any(named(name) not in plant.observe for name in plant.state):
            return []
        return [[observation[plant.observe.index(named(name))] for name in plant.state]]

    def _around(self, point: list[float], rule: Rule) -> list[list[float]]:
        """Return points p + u^2 (q - p), for a counterexample p, q uniform in the property's box
        and u uniform in [0, 1]."""
        low, high = np.where(np.isfinite(rule.box), rule.box, point)
        others = self.rng.uniform(low, high, (_SYNTHETIC, len(point)))
        return list((point + (others - point) * self.rng.random((_SYNTHETIC, 1)) ** 2).tolist())


def _limits(env: Env) -> Array:
    """Return the observations' range (low or high, input), rounded to the decimals that its author
    wrote. float32's 0.07 is above 0.07, so a property's box that ends there would seem to stop
    short of the limit."""
    space = env.observation_space
    assert isinstance(space, gym.spaces.Box)
    ends = np.array([space.low, space.high], np.result_type(space.dtype, np.float32))
    return np.where(np.abs(ends) < _NO_LIMIT, ends.astype(str).astype(float), [[-np.inf], [np.inf]])
