"""Verdicts. Each carries its evidence, so one without evidence cannot be built."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from reqward.files import JsonObject

Verdict = Literal["proven", "falsified", "unknown"]
Scope = Literal["bounded", "unbounded"]  # up to the horizon or the depth, or for all time
Rows = list[list[float]]  # one vector for each step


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
    """The verdict on one spec, or on one property file, whose name is then the `spec`."""

    spec: str
    verdict: Verdict | Literal["measured"]
    holds_from: int | None = None  # the step from which a proven `conquer` holds
    detail: JsonObject | None = None  # the verifier's answer, for a property file
    last_trigger: int | None = None  # the last step from which a response is proven, if bounded


@dataclass(frozen=True)
class Effort:
    """What a search for a failing episode took. The `resets` include those of the `episodes`."""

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
    assumptions: JsonObject = field(default_factory=dict)
    tube: JsonObject | None = field(default=None, repr=False)  # the reachable ranges
    certificate: JsonObject | None = field(default=None, repr=False)
    beyond_horizon: str = ""  # why a proof for all time was tried and not found
    starts: JsonObject | None = field(default=None, repr=False)  # see `start_map`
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
        """Return the proof with "unknown" for "proven", in these `specs` and as a whole."""
        verdicts = [
            RequirementVerdict(r.spec, "unknown")
            if r.spec in specs and r.verdict == "proven"
            else r
            for r in self.requirements
        ]
        if self.verdict != "proven":
            return replace(self, requirements=verdicts)
        return replace(
            self,
            verdict="unknown",
            scope="bounded",
            requirements=verdicts,
            reason=reason,
            certificate=None,
            starts=None,
            proven_share=0.0,
        )

    def to_json(self) -> JsonObject:
        """Return the object that `prove --json` prints."""
        record = asdict(replace(self, tube=None, starts=None, certificate=None))
        return {k: v for k, v in record.items() if k not in ("tube", "starts", "certificate")}


@dataclass(frozen=True)
class Counterexample:
    """A network's inputs `x` that break a property, and the outputs `y` that onnxruntime gives."""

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
    parameters: JsonObject = field(default_factory=dict)
    combinations: list[JsonObject] | None = None  # the answer for each choice of `_` variables
    ranges: list[dict[str, float | None]] | None = None  # of each output, by the method "reach"
    assumptions: JsonObject = field(default_factory=dict)
    certificate: JsonObject | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        evidence = {"proven": self.depth, "falsified": self.counterexample, "unknown": self.reason}
        assert evidence[self.verdict], f"a verdict of {self.verdict} lacks its evidence"

    def to_json(self) -> JsonObject:
        """Return the object that `verify --json` prints."""
        record = asdict(replace(self, certificate=None))
        return {key: value for key, value in record.items() if key != "certificate"}
