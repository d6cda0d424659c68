"""Verdicts. Each carries its evidence, so one without evidence cannot be built."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["proven", "falsified", "unknown"]
Scope = Literal["bounded", "unbounded"]
Rows = list[list[float]]


def overall(verdicts: Iterable[str]) -> Verdict:
    """Return the verdict on a conjunction."""
    found = set(verdicts)
    return "falsified" if "falsified" in found else "unknown" if "unknown" in found else "proven"


@dataclass(frozen=True)
class Trace:
    """An episode that breaks a requirement. `states` has one more row than `actions`."""

    spec: str
    step: int
    time: float  # seconds if the plant has a period, else steps
    states: Rows
    actions: Rows
    variables: dict[str, list[float]]
    parameters: dict[str, float] | None
    noise: Rows | None  # added to the state after each step
    sensor_noise: Rows | None  # added to the observation before each action
    replayed_on: str = "plant"


@dataclass(frozen=True)
class RequirementVerdict:
    spec: str
    verdict: Verdict | Literal["measured"]
    holds_from: int | None = None  # the step from which a proven `conquer` holds
    detail: dict[str, Any] | None = None  # the verifier's answer, for a property file


@dataclass(frozen=True)
class Proof:
    """The answer of `prove`."""

    verdict: Verdict
    requirements: list[RequirementVerdict]
    reason: str = ""
    counterexample: Trace | None = None
    scope: Scope = "bounded"
    seconds: float = 0.0
    proven_share: float = 0.0  # of the start set's volume
    pieces: int = 0
    assumptions: dict[str, Any] = field(default_factory=dict)
    tube: dict[str, Any] | None = field(default=None, repr=False)
    certificate: dict[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        evidence = {
            "proven": self.assumptions,
            "falsified": self.counterexample or any(r.detail for r in self.requirements),
            "unknown": self.reason,
        }
        assert evidence[self.verdict], f"a verdict of {self.verdict} lacks its evidence"

    def to_json(self) -> dict[str, Any]:
        """Return the object that `prove --json` prints."""
        return {k: v for k, v in asdict(self).items() if k not in ("tube", "certificate")}
