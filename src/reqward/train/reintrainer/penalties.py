"""Penalties for violations of properties, revised after each verification. It needs no torch, and
knows nothing of the learner."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.query.drlp.claim import Claim
from reqward.query.query import Query
from reqward.task.schema import ReintrainerSection
from reqward.train.reintrainer.rules import Rows, Rule, failing

_CLAIMS = 16  # so many of a property's claims are watched from the start; others once they fail


class Measure(TypedDict):
    """What is known of one claim, as it stands under "measures" in training.json."""

    property: str
    claim: int  # its position among the property's
    depth: int
    gap: float
    density: list[list[float]]  # (lower or upper side, feature)
    falsified: bool


class Reintrainer:
    """`claims` has each property's, by name. `limits` (low or high, input) is the observations'
    range. Inputs `x` and outputs `y` have a row for each of the latest steps."""

    def __init__(
        self,
        claims: Mapping[str, Sequence[Claim | Query]],
        settings: ReintrainerSection,
        limits: Array,
        discrete: bool,
    ) -> None:
        self._claims, self._settings = claims, settings
        self._limits, self.discrete = limits, discrete
        self._rules = {
            (name, position): Rule(claim, limits)
            for name, group in claims.items()
            for position, claim in enumerate(group[:_CLAIMS])
        }

    @property
    def depth(self) -> int:
        """How many of the last steps the rules look at."""
        return max((rule.query.depth for rule in self._rules.values()), default=0)

    def falsified(self) -> list[Query]:
        """Return the queries to which the verifier has ever found a counterexample."""
        return [rule.query for rule in self._rules.values() if rule.falsified]

    def weight(self, name: str) -> float:
        """Return beta * w (Eq. 18), for a property or a spec."""
        settings = self._settings
        return settings.scale * settings.weights.get(name, 1.0) * (settings.penalty != "none")

    def applies(self, x: Rows, y: Rows) -> bool:
        """Whether the last steps meet the precondition of some rule."""
        return any(rule.meets(rule.query.pre, x, y) for rule in self._rules.values())

    def violations(self, x: Rows, *readings: Rows) -> Iterator[tuple[str, Rule]]:
        """Yield each rule that the last steps violate, in all `readings` of their outputs."""
        for (name, _), rule in self._rules.items():
            if all(rule.meets(rule.violation, x, y) for y in readings):
                yield name, rule

    def penalty(self, name: str, rule: Rule, observation: Sequence[float]) -> float:
        """Return what a violation there adds to the reward."""
        return -self.weight(name) * rule.magnitude(self._settings.penalty, observation)

    def learn_from(self, policy: Policy, name: str, answer: Mapping[str, Any]) -> Rule | None:
        """Revise a property's penalties by the verifier's answer. Return any rule that failed."""
        if answer["verdict"] == "proven":
            for (other, _), rule in self._rules.items():
                if other == name:
                    rule.gap = 0.0
        if not answer["counterexample"]:
            return None
        rule = self._rule(name, failing(self._claims[name], answer), answer["depth"])
        rule.falsified = True
        if self._settings.penalty in ("density", "gap"):
            rule.measure_density(policy)
        if self._settings.penalty == "gap":
            rule.measure_gap(policy, self.discrete)
        return rule

    def _rule(self, name: str, position: int, depth: int) -> Rule:
        if (name, position) not in self._rules:
            self._rules[name, position] = Rule(self._claims[name][position], self._limits)
        self._rules[name, position].set_depth(depth)
        return self._rules[name, position]

    def measures(self) -> list[Measure]:
        return [
            Measure(
                property=name,
                claim=position,
                depth=rule.query.depth,
                gap=rule.gap,
                density=rule.density.tolist(),
                falsified=rule.falsified,
            )
            for (name, position), rule in self._rules.items()
        ]

    def restore(self, measures: Sequence[Measure]) -> None:
        for entry in measures:
            rule = self._rule(entry["property"], entry["claim"], entry["depth"])
            rule.gap, rule.density = entry["gap"], np.array(entry["density"])
            rule.falsified = entry["falsified"]
