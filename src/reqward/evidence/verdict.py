"""Verdicts. Each carries its evidence, so one without evidence cannot be built."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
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
    """An episode that breaks a requirement. `states` has one more row than `actions`.

    If an ode breaks it between two samples, the last state is that at `time`, before `step` ends.
    """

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
    disturbances: dict[str, Rows] | None = None  # in each step; for an ode, on even parts of it
    seed: int | None = None  # of the episode, if there is no plant; `states` are then observations


@dataclass(frozen=True)
class RequirementVerdict:
    spec: str
    verdict: Verdict | Literal["measured"]
    holds_from: int | None = None  # the step from which a proven `conquer` holds
    detail: dict[str, Any] | None = None  # the verifier's answer, for a property file
    last_trigger: int | None = None  # the last step from which a response is proven, if bounded


@dataclass(frozen=True)
class Effort:
    """What a search asked of an environment. The `resets` include those of the `episodes`."""

    episodes: int
    resets: int
    steps: int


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
    beyond_horizon: str = ""  # why a proof for all time was tried and not found
    starts: dict[str, Any] | None = field(default=None, repr=False)  # see `start_map`
    ends_by: int | None = None  # the latest step at which an `achieve` ends an episode
    advice: str = ""  # what to do about the counterexample
    search: Effort | None = None  # for a failing episode, where there is no plant

    def __post_init__(self) -> None:
        evidence = {
            "proven": self.assumptions,
            "falsified": self.counterexample or any(r.detail for r in self.requirements),
            "unknown": self.reason,
        }
        assert evidence[self.verdict], f"a verdict of {self.verdict} lacks its evidence"

    def withdrawn(self, specs: Collection[str], reason: str) -> Proof:
        """Return the proof without its claim that these `specs` are proven, nor that all is."""
        verdicts = [
            RequirementVerdict(r.spec, "unknown")
            if r.spec in specs and r.verdict == "proven"
            else r
            for r in self.requirements
        ]
        if self.verdict != "proven":
            return replace(self, requirements=verdicts)
        nothing: dict[str, Any] = {"certificate": None, "starts": None, "proven_share": 0.0}
        return replace(
            self,
            verdict="unknown",
            scope="bounded",
            requirements=verdicts,
            reason=reason,
            **nothing,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the object that `prove --json` prints."""
        record = asdict(replace(self, tube=None, starts=None, certificate=None))
        return {k: v for k, v in record.items() if k not in ("tube", "starts", "certificate")}


@dataclass(frozen=True)
class Counterexample:
    """One flat vector per step. `y` is what onnxruntime gives for `x`."""

    x: Rows
    y: Rows


@dataclass(frozen=True)
class Answer:
    """The answer of `verify`."""

    verdict: Verdict
    depth: int  # at which it fails, or up to which it was checked; 0 if not at all
    scope: Scope = "bounded"
    reason: str = ""
    counterexample: Counterexample | None = None
    seconds: float = 0.0
    vacuous: bool = False  # nothing meets the precondition
    parameters: dict[str, Any] = field(default_factory=dict)
    combinations: list[dict[str, Any]] | None = None  # the answer for each choice of `_` variables
    ranges: list[dict[str, float | None]] | None = None  # of each output, by the method "reach"
    assumptions: dict[str, Any] = field(default_factory=dict)
    certificate: dict[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        evidence = {"proven": self.depth, "falsified": self.counterexample, "unknown": self.reason}
        assert evidence[self.verdict], f"a verdict of {self.verdict} lacks its evidence"

    def to_json(self) -> dict[str, Any]:
        """Return the object that `verify --json` prints."""
        record = asdict(replace(self, certificate=None))
        return {key: value for key, value in record.items() if key != "certificate"}
